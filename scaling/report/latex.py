"""Tables and sections as LaTeX."""

import re
from collections.abc import Mapping, Sequence

from scaling.analysis.curves.summary import Curve, Summary
from scaling.analysis.findings.caveats import MAIN_CAVEATS, caveats_of, is_void
from scaling.analysis.remarks import having, texts_of
from scaling.report import tables
from scaling.report.sections import Section, Table

ESCAPES = {
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "\N{MULTIPLICATION SIGN}": r"$\times$",
    "“": "``",
    "”": "''",
    "[": "{[}",  # At the start of a table's row, it would be taken for an argument of the line break before it.
}
PREAMBLE = r"""\documentclass[a4paper]{article}
\usepackage[margin=2cm]{geometry}
\usepackage{graphicx}
\setlength{\tabcolsep}{4pt}
\setlength{\parindent}{0pt}
\setlength{\parskip}{4pt}
\begin{document}
"""


def as_latex(summary: Summary) -> str:
    """Return a LaTeX table for each of the summary's curves. The tables need no extra LaTeX package."""
    return "\n".join(_curve_table(curve) for curve in summary.curves)


def _curve_table(curve: Curve) -> str:
    """Return the curve's figures as a floating table, with its description and its caveats in the caption."""
    remarks = [*having(curve.notes, *MAIN_CAVEATS), *caveats_of(curve)]
    caveats = [text.rstrip(".") for text in texts_of(remarks)]
    caption = ". ".join(part for part in [curve.label, tables.description(curve), *caveats] if part)
    # A curve is void if one of its caveats means that its rates cannot be trusted at all.
    table = tables.table(curve, with_speedup=not is_void(curve))
    lines = [
        r"\begin{table}[ht]",
        r"\centering\small",
        rf"\caption{{{_escaped(caption)}.}}",
        _tabular(table),
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def as_document(sections: Sequence[Section], figures: Mapping[str, str]) -> str:
    """Return a whole LaTeX document with the sections and then the figures. `figures` has captions by file name."""
    blocks = []
    for section in sections:
        if section.heading:
            blocks.append(rf"\subsection*{{{_escaped(section.heading)}}}")
        blocks.append(_escaped(section.description))
        for table in section.tables:
            blocks.append("\n".join([r"\begin{center}\small", _within_margins(_tabular(table)), r"\end{center}"]))
        blocks += [_escaped(remark) for remark in section.remarks()]
    blocks += [_figure(name, caption) for name, caption in figures.items()]
    body = "\n\n".join(block for block in blocks if block)
    return PREAMBLE + body + "\n\\end{document}\n"


def _within_margins(box: str) -> str:
    """Return LaTeX that shrinks the box to the width of the text, if it is wider."""
    return rf"\resizebox{{\ifdim\width>\linewidth\linewidth\else\width\fi}}{{!}}{{{box}}}"


def _figure(file_name: str, caption: str) -> str:
    """Return a floating LaTeX figure that shows that file."""
    lines = [
        r"\begin{figure}[ht]",
        r"\centering",
        rf"\includegraphics[width=0.7\linewidth]{{{file_name}}}",
        rf"\caption{{{_escaped(caption)}}}",
        r"\end{figure}",
    ]
    return "\n".join(lines)


def _tabular(table: Table) -> str:
    """Return the table as LaTeX's tabular environment, with its columns of numbers aligned to the right."""
    alignments = "l" * table.text_columns + "r" * (len(table.header) - table.text_columns)
    lines = [
        rf"\begin{{tabular}}{{{alignments}}}",
        r"\hline",
        _tabular_row(table.header),
        r"\hline",
        *(_tabular_row(row) for row in table.rows),
        r"\hline",
        r"\end{tabular}",
    ]
    return "\n".join(lines)


def _tabular_row(cells: Sequence[str]) -> str:
    return " & ".join(_escaped(cell) for cell in cells) + r" \\"


def _escaped(text: str) -> str:
    """Return the text on one line, with LaTeX's special characters escaped."""
    one_line = " ".join(text.split())
    escaped = "".join(ESCAPES.get(character, character) for character in one_line)
    return re.sub(r"-(?=-)", "-{}", escaped)  # LaTeX would join the two hyphens of a flag into a dash.
