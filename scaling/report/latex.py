"""Tables and sections as LaTeX."""

import re
from collections.abc import Mapping, Sequence

from scaling.analysis.curves.summary import Summary
from scaling.analysis.findings.caveats import MAIN_CAVEATS, caveats_of, is_void
from scaling.analysis.remarks import having, texts_of
from scaling.report import tables
from scaling.report.sections import Section, Table

NAMED = {"\\": "backslash", "~": "asciitilde", "^": "asciicircum", "<": "less", ">": "greater", "|": "bar"}
SIGNS = {sign: rf"\text{name}{{}}" for sign, name in NAMED.items()} | {"\u00d7": r"$\times$", "“": "``", "”": "''"}
SIGNS |= {sign: f"\\{sign}" for sign in "&%$#_{}"} | {"-": "-{}", "[": "{[}"}  # a flag's two hyphens are not a dash
PREAMBLE = r"""\documentclass[a4paper]{article}
\usepackage[margin=2cm]{geometry}
\usepackage{graphicx}
\setlength{\tabcolsep}{4pt}
\setlength{\parindent}{0pt}
\setlength{\parskip}{4pt}
\begin{document}
"""


def as_latex(summary: Summary) -> str:
    """A float for each curve, which needs no package."""
    floats = []
    for curve in summary.curves:
        remarks = [*having(curve.notes, *MAIN_CAVEATS), *caveats_of(curve)]
        caveats = [text.rstrip(".") for text in texts_of(remarks)]
        table = tables.table(curve, with_speedup=not is_void(curve))
        caption = ". ".join(filter(None, [curve.label, tables.description(curve), *caveats]))
        lines = [r"\begin{table}[ht]", r"\centering\small", rf"\caption{{{_tex(caption)}.}}"]
        floats.append("\n".join([*lines, _tabular(table), r"\end{table}", ""]))
    return "\n".join(floats)


def as_document(sections: Sequence[Section], figures: Mapping[str, str]) -> str:
    """`figures` are captions, by file."""
    blocks = []
    for section in sections:
        blocks += [section.heading and rf"\subsection*{{{_tex(section.heading)}}}", _tex(section.description)]
        blocks += [f"\\begin{{center}}\\footnotesize\n{_tabular(table)}\n\\end{{center}}" for table in section.tables]
        blocks += map(_tex, section.remarks())
    for name, caption in figures.items():
        lines = [r"\begin{figure}[ht]", r"\centering", rf"\includegraphics[width=0.7\linewidth]{{{name}}}"]
        blocks.append("\n".join([*lines, rf"\caption{{{_tex(caption)}}}", r"\end{figure}"]))
    return PREAMBLE + "\n\n".join(filter(None, blocks)) + "\n\\end{document}\n"


def _tabular(table: Table) -> str:
    top, *body = (" & ".join(map(_tex, row)) + r" \\" for row in (table.header, *table.rows))
    columns = "r" * len(table.header)
    return "\n".join(
        [rf"\begin{{tabular}}{{{columns}}}", r"\hline", top, r"\hline", *body, r"\hline", r"\end{tabular}"]
    )


def _tex(text: str) -> str:
    return re.sub(r"-(?=-)|[^-]", lambda sign: SIGNS.get(sign[0], sign[0]), " ".join(text.split()))
