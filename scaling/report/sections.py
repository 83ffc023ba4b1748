"""A result as sections of text and tables, which the terminal, Markdown and a notebook each show in their own way."""

import html
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from rich import box
from rich.console import Console
from rich.table import Table as RichTable


@dataclass(frozen=True)
class Table:
    header: list[str]
    rows: list[list[str]]
    text_columns: int = 0  # from the left. The others hold numbers


@dataclass(frozen=True)
class Section:
    heading: str = ""
    description: str = ""
    tables: Sequence[Table] = ()
    lines: Sequence[str] = ()
    findings: Sequence[str] = ()
    notes: Sequence[str] = ()

    def remarks(self) -> list[str]:
        return [*self.lines, *(f"Finding: {text}" for text in self.findings), *(f"Note: {text}" for text in self.notes)]


def print_sections(sections: Sequence[Section], console: Console) -> None:
    for section in sections:
        console.print(f"\n{section.heading}".rstrip(), style="bold")
        if section.description:
            console.print(section.description)
        for place, table in enumerate(table for table in section.tables if table.rows):
            grid = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
            for column, name in enumerate(table.header):
                grid.add_column(name, justify="left" if column < table.text_columns else "right", no_wrap=True)
            for row in table.rows:
                grid.add_row(*row)
            # At its full width: on a narrow terminal, rich would cut digits off.
            grid.width = console.measure(grid, options=console.options.update_width(1000)).maximum
            console.line(bool(place))
            console.print(grid, crop=False)
        for place, remark in enumerate(section.remarks(), start=-len(section.lines)):
            console.print(remark, style="yellow" if 0 <= place < len(section.findings) else None)
    console.line()


def as_markdown(sections: Sequence[Section]) -> str:
    blocks = []
    for section in sections:
        blocks += [section.heading and f"## {plain(section.heading)}", plain(section.description)]
        for table in (table for table in section.tables if table.rows):
            rule = ["---" if column < table.text_columns else "---:" for column in range(len(table.header))]
            lines = [table.header, rule, *(map(plain, row) for row in table.rows)]
            blocks.append("\n".join(f"| {' | '.join(line)} |" for line in lines))
        blocks.append("\n".join(f"- {plain(remark)}" for remark in section.remarks()))
    return "\n\n".join(filter(None, blocks)) + "\n"


def plain(text: str) -> str:
    """Text that Markdown shows as it is. An underscore inside a word needs no escape."""
    return re.sub(r"[\\`*\[\]<>|&$~#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))


def as_html(sections: Sequence[Section]) -> str:
    def parts(section: Section) -> Iterator[str]:
        yield _each("h4", filter(None, [section.heading])) + _each("p", filter(None, [section.description]))
        yield from (html_table(table) for table in section.tables if table.rows)
        yield f"<ul>{_each('li', section.remarks())}</ul>"

    return "\n".join(part for section in sections for part in parts(section))


def html_table(table: Table) -> str:
    rows = "".join(f"<tr>{_each('td', row)}</tr>\n" for row in table.rows)
    return f"<table>\n<thead><tr>{_each('th', table.header)}</tr></thead>\n<tbody>\n{rows}</tbody>\n</table>"


def _each(tag: str, texts: Iterable[str]) -> str:
    return "".join(f"<{tag}>{html.escape(text)}</{tag}>" for text in texts)
