"""Reading each output back as a stranger would: its running text, and its tables."""

import html
import re
from typing import NamedTuple


class Output(NamedTuple):
    text: str  # without markup, on one line
    rows: list[dict[str, str]]  # of all its tables, by the titles of their columns


def _output(text, tables):
    rows = [dict(zip(header, row, strict=True)) for header, *body in tables for row in body]
    return Output(" ".join(text.split()), rows)


def from_terminal(text):
    tables = []
    for header, body in re.findall(r"^(.*)\n─+\n((?:.*\S  +\S.*\n)+)", text, re.MULTILINE):
        tables.append([re.split(r"  +", line.strip()) for line in (header, *body.splitlines())])
    return _output(text, tables)


def from_markdown(text):
    text = re.sub(r"\\(.)", r"\1", text)
    tables = []
    for block in re.findall(r"(?:^\|.*\n)+", text, re.MULTILINE):
        header, _alignments, *body = ([cell.strip() for cell in line.split("|")[1:-1]] for line in block.splitlines())
        tables.append([header, *body])
    return _output(text, tables)


def from_html(page):
    def words(markup):
        without_inline_tags = re.sub(r'<span class="flag">(.*?)</span>', r"\1", markup)
        without_inline_tags = re.sub(r"</?code\b[^>]*>", "", without_inline_tags)
        return html.unescape(re.sub(r"<[^>]*>", " ", without_inline_tags)).strip()

    page = re.sub(r"<(style|details)\b.*?</\1>", "", page, flags=re.DOTALL)  # The details repeat two other files.
    tables = []
    for table in re.findall(r"<table.*?</table>", page, re.DOTALL):
        rows = re.findall(r"<tr.*?</tr>", table, re.DOTALL)
        tables.append([[words(cell) for cell in re.findall(r"<t[hd]\b.*?</t[hd]>", row, re.DOTALL)] for row in rows])
    return _output(words(page), tables)


def from_latex(text):
    for markup, sign in {r"$\times$": "\N{MULTIPLICATION SIGN}", "``": "“", "''": "”", "-{}": "-"}.items():
        text = text.replace(markup, sign)
    text = re.sub(r"\\([%$#_])", r"\1", text)
    tables = []
    for block in re.findall(r"\\begin\{tabular\}.*?\\end\{tabular\}", text, re.DOTALL):
        lines = [line.removesuffix(r"\\") for line in block.splitlines() if line.endswith(r"\\")]
        tables.append([[cell.strip() for cell in line.split(" & ")] for line in lines])
    return _output(text, tables)


def from_mlflow(description):
    return _output(html.unescape(description).replace("**", ""), [])
