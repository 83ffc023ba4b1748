"""A result as JSON and as rows for a CSV file or a data frame, and a summary as LaTeX."""

import csv
import dataclasses
import io
import json
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from scaling.analysis.curves.summary import Summary
from scaling.analysis.findings.codes import MAIN_CAVEATS, Finding, Remark, having
from scaling.report import tables
from scaling.report.templates import text_of, texts_of

Record = Mapping[str, Any]

# A program may read these columns of summary.csv by their place. Any other metric comes after them.
FIRST_COLUMNS = (
    *("label", "device", "gpus", "nodes", "launches", "samples_per_s", "audio_s_per_s", "step_s", "speedup"),
    *("efficiency", "epoch_s", "padding_share", "peak_memory_bytes", "joules_per_sample", "speedup_ci_low"),
    *("speedup_ci_high", "notes", "mfu"),
)
TEX_WORDS = {
    sign: rf"\text{name}{{}}"
    for sign, name in zip("\\~^<>|", ("backslash", "asciitilde", "asciicircum", "less", "greater", "bar"), strict=True)
}


def worded(value: Any, record: Callable[..., Any] = dict) -> Any:
    """As its JSON has it: a note is its text, and a finding has a code, a message and remedies."""
    if isinstance(value, Remark):
        if not isinstance(value.code, Finding):
            return text_of(value)
        return record(code=value.code.kind, message=text_of(value), remedies=worded(value.remedies, record))
    if dataclasses.is_dataclass(value):
        return record(**{name: worded(field, record) for name, field in vars(value).items()})
    if isinstance(value, dict):
        return {name: worded(item, record) for name, item in value.items()}
    return [worded(item, record) for item in value] if isinstance(value, list | tuple) else value


def as_json(result: Any) -> str:
    return json.dumps(worded(result), indent=1, allow_nan=False) + "\n"


def point_rows(summary: Summary) -> list[Record]:
    rows: list[Record] = []
    for curve in summary.curves:
        about = {"label": curve.label, "device": curve.device, "notes": ". ".join(texts_of(curve.notes))}
        for point in curve.points:
            counts = {"gpus": point.gpus, "nodes": point.nodes, "launches": point.launches}
            rows.append(dict.fromkeys(FIRST_COLUMNS) | about | counts | point.figures())
    return rows


def flat_row(record: Record) -> Record:
    """An interval takes two columns."""
    row = {}
    for name, value in record.items():
        if name.endswith(("_ci", "_interval", "_interval_s")):
            row[f"{name}_low"], row[f"{name}_high"] = value or (None, None)
        else:
            row[name] = value
    return row


def as_csv(records: Iterable[Record], first: Iterable[str] = ()) -> str:
    rows, text = list(map(flat_row, records)), io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys([*first, *(name for row in rows for name in row)])))
    writer.writeheader()
    writer.writerows({name: _inert(value) for name, value in row.items()} for row in rows)
    return text.getvalue()


def _inert(value: Any) -> Any:
    """A spreadsheet would run a cell that starts like a formula."""
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value


def as_latex(summary: Summary) -> str:
    """A float for each curve, which needs no package."""
    floats = []
    for curve in summary.curves:
        table, caveats = tables.table(curve), texts_of(having(curve.notes, *MAIN_CAVEATS))
        caption = ". ".join(filter(None, [curve.label, tables.description(curve), *caveats]))
        top, *body = (" & ".join(map(_tex, row)) + r" \\" for row in (table.header, *table.rows))
        lines = [r"\begin{table}[ht]", r"\centering\small", rf"\caption{{{_tex(caption)}.}}"]
        lines += [rf"\begin{{tabular}}{{{'r' * len(table.header)}}}", r"\hline", top, r"\hline", *body, r"\hline"]
        floats.append("\n".join([*lines, r"\end{tabular}", r"\end{table}", ""]))
    return "\n".join(floats)


def _tex(text: str) -> str:
    return re.sub(r"[\\~^<>|]|[&%$#_{}]", lambda sign: TEX_WORDS.get(sign[0], "\\" + sign[0]), " ".join(text.split()))
