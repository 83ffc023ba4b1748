"""A result as JSON and as rows for a CSV file or a data frame."""

import csv
import dataclasses
import io
import itertools
import json
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from scaling.analysis.curves.summary import Summary
from scaling.analysis.remarks import Finding, Remark, texts_of
from scaling.record.keys import as_typed_value

Record = Mapping[str, Any]

# A program may read these columns of summary.csv by their place. Any other metric comes after them.
FIRST_COLUMNS = (
    *("label", "device", "gpus", "nodes", "launches", "samples_per_s", "audio_s_per_s", "step_s", "speedup"),
    *("efficiency", "epoch_s", "padding_share", "peak_memory_bytes", "joules_per_sample", "speedup_ci_low"),
    *("speedup_ci_high", "notes", "mfu"),
)


def worded(value: Any, record: Callable[..., Any] = dict) -> Any:
    """Return the value as its JSON has it: a note is its text, and a finding has a code, a message and remedies."""
    if isinstance(value, Finding):
        return record(code=value.code, message=value.text(), remedies=worded(value.remedies, record))
    if isinstance(value, Remark):
        return value.text()
    if dataclasses.is_dataclass(value):
        return record(**{name: worded(field, record) for name, field in vars(value).items()})
    if isinstance(value, dict):
        return {name: worded(item, record) for name, item in value.items()}
    return [worded(item, record) for item in value] if isinstance(value, list | tuple) else value


def as_json(result: Any) -> str:
    return json.dumps(worded(result), indent=1, allow_nan=False) + "\n"


def point_rows(summary: Summary) -> list[Record]:
    rows: list[Record] = []
    works = [curve.work for curve in summary.curves if curve.work]
    differing = [
        key
        for key in dict.fromkeys(itertools.chain(*works))
        if len({as_typed_value(one.get(key)) for one in works}) > 1
    ]
    for curve in summary.curves:
        about = {"label": curve.label, "device": curve.device, "notes": ". ".join(texts_of(curve.notes))}
        settings = {key: _plain(curve.work.get(key)) for key in differing if key not in about}
        for point in curve.points:
            counts = {"gpus": point.gpus, "nodes": point.nodes, "launches": point.launches}
            rows.append(
                dict.fromkeys(FIRST_COLUMNS) | about | counts | point.figures() | {"rate_unit": curve.unit} | settings
            )
    return rows


def _plain(value: Any) -> Any:
    return as_typed_value(value) if isinstance(value, list | dict) else value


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
