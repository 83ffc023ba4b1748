"""The summary as JSON, CSV, Markdown and LaTeX."""

import csv
import dataclasses
import io
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from scaling.analysis.compare.comparison import Comparison
from scaling.analysis.curves.summary import LOST_PHASES, Curve, Point, Summary
from scaling.report import prose, tables

CSV_POINT_COLUMNS = (
    "gpus",
    "nodes",
    "launches",
    "samples_per_s",
    "audio_s_per_s",
    "step_s",
    "speedup",
    "efficiency",
    "epoch_s",
    "padding_share",
    "peak_memory_bytes",
    "joules_per_sample",
)
CSV_COLUMNS = (
    "label",
    "device",
    *CSV_POINT_COLUMNS,
    "speedup_ci_low",
    "speedup_ci_high",
    "notes",
    "mfu",
    *(f"lost_{part}" for part in LOST_PHASES),
)
TEX_WORDS = {
    sign: rf"\text{name}{{}}"
    for sign, name in zip("\\~^<>|", ("backslash", "asciitilde", "asciicircum", "less", "greater", "bar"), strict=True)
}


def as_json(summary: Summary | Comparison) -> str:
    return json.dumps(dataclasses.asdict(summary), indent=1, allow_nan=False) + "\n"


def as_csv(summary: Summary) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(CSV_COLUMNS)
    writer.writerows(_csv_row(curve, point) for curve in summary.curves for point in curve.points)
    return text.getvalue()


def _csv_row(curve: Curve, point: Point) -> list[Any]:
    figures = [getattr(point, name) for name in CSV_POINT_COLUMNS]
    return [
        _inert(curve.label),
        curve.device,
        *figures,
        *(point.speedup_ci or (None, None)),
        _inert(". ".join(curve.notes)),
        point.mfu,
        *point.lost.values(),
    ]


def records_as_csv(records: Sequence[Mapping[str, Any]]) -> str:
    """An interval takes two columns."""
    rows = []
    for record in records:
        rows.append(row := dict[str, Any]())
        for name, value in record.items():
            if name.endswith("_ci"):
                row[f"{name}_low"], row[f"{name}_high"] = value or (None, None)
            else:
                row[name] = _inert(value) if isinstance(value, str) else value
    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(name for row in rows for name in row)))
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def _inert(text: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def as_markdown(summary: Summary) -> str:
    blocks = []
    for curve in (*summary.curves, *summary.published):
        remarks = [f"**Finding:** {plain(finding.message)}" for finding in curve.findings]
        remarks += [plain(note) for note in curve.notes]
        blocks += [
            f"## {plain(tables.heading(curve))}",
            plain(tables.description(curve)),
            markdown_table(*tables.table(curve)),
            markdown_table(*tables.lost_table(curve)),
            "\n".join(f"- {remark}" for remark in remarks),
        ]
    if summary.excluded:
        lines = [f"- {plain(f'{run.run} ({run.status}): {run.reason}')}" for run in summary.excluded]
        blocks += ["## Left out", "\n".join(lines)]
    return "\n\n".join(block for block in blocks if block) + "\n"


def as_latex(summary: Summary) -> str:
    """A float for each curve, which needs no package."""
    floats = []
    for curve in summary.curves:
        header, rows = tables.table(curve)
        caveats = [note for note in curve.notes if note in tables.MAIN_CAVEATS]
        caption = ". ".join(filter(None, [curve.label, tables.description(curve), *caveats]))
        top, *body = (" & ".join(map(_tex, row)) + r" \\" for row in (header, *rows))
        lines = [r"\begin{table}[ht]", r"\centering\small", rf"\caption{{{_tex(caption)}.}}"]
        lines += [rf"\begin{{tabular}}{{{'r' * len(header)}}}", r"\hline", top, r"\hline", *body, r"\hline"]
        floats.append("\n".join([*lines, r"\end{tabular}", r"\end{table}", ""]))
    return "\n".join(floats)


def as_methods(summary: Summary) -> str:
    return "".join(f"{plain(prose.methods(curve))}\n\n" for curve in summary.curves)


def markdown_table(header: list[str], rows: list[list[str]], text_columns: int = 0) -> str:
    rule = ["---"] * text_columns + ["---:"] * (len(header) - text_columns)
    lines = [header, rule, *([plain(cell) for cell in row] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines) if rows else ""


def _tex(text: str) -> str:
    return re.sub(r"[\\~^<>|]|[&%$#_{}]", lambda sign: TEX_WORDS.get(sign[0], "\\" + sign[0]), " ".join(text.split()))


def plain(text: str) -> str:
    """Text that Markdown shows as it is. An underscore inside a word needs no escape."""
    return re.sub(r"[\\`*\[\]<>|&$~#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))
