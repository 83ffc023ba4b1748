"""The summary as JSON, CSV and Markdown."""

import csv
import dataclasses
import io
import json
import re
from typing import Any

from scaling.analysis.summary import Curve, Point, Summary
from scaling.report import cells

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
CSV_COLUMNS = ("label", "device", *CSV_POINT_COLUMNS, "speedup_ci_low", "speedup_ci_high", "notes", "mfu")


def as_json(summary: Summary) -> str:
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
        ". ".join(curve.notes),
        point.mfu,
    ]


def _inert(text: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def as_markdown(summary: Summary) -> str:
    blocks = []
    for curve in (*summary.curves, *summary.published):
        header, rows = cells.table(curve)
        remarks = [f"**Finding:** {_plain(finding.message)}" for finding in curve.findings]
        remarks += [_plain(note) for note in curve.notes]
        blocks += [
            f"## {_plain(cells.heading(curve))}",
            _plain(cells.description(curve)),
            "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---:"] * len(header), *rows)),
            "\n".join(f"- {remark}" for remark in remarks),
        ]
    if summary.excluded:
        lines = [f"- {_plain(f'{run.run} ({run.status}): {run.reason}')}" for run in summary.excluded]
        blocks += ["## Left out", "\n".join(lines)]
    return "\n\n".join(block for block in blocks if block) + "\n"


def _plain(text: str) -> str:
    """Text that Markdown shows as it is. An underscore inside a word needs no escape."""
    return re.sub(r"[\\`*\[\]<>|&$~#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))
