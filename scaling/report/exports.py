"""A result as JSON and as rows for a CSV file or a data frame."""

import csv
import dataclasses
import io
import itertools
import json
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from scaling.analysis.curves.summary import Curve, Summary
from scaling.analysis.remarks import Finding, Remark, texts_of
from scaling.record.keys import as_typed_value

Record = Mapping[str, Any]

# A program may read these columns of summary.csv by their place. Any other metric comes after them.
FIRST_COLUMNS = (
    *("label", "device", "gpus", "nodes", "launches", "samples_per_s", "audio_s_per_s", "step_s", "speedup"),
    *("efficiency", "epoch_s", "padding_share", "peak_memory_bytes", "joules_per_sample", "speedup_ci_low"),
    *("speedup_ci_high", "notes", "mfu"),
)


def to_plain_data(value: Any, record: Callable[..., Any] = dict) -> Any:
    """Return a nested value as plain data for JSON, with each Remark object in it replaced by its text.

    A Finding, which is a kind of Remark, becomes a record of its code, message and remedies. Any other dataclass
    becomes a record of its fields. `record` is the type of these records, and is called with the fields as keywords.
    """
    if isinstance(value, Finding):
        return record(code=value.code, message=value.text(), remedies=to_plain_data(value.remedies, record))
    if isinstance(value, Remark):
        return value.text()
    if dataclasses.is_dataclass(value):
        return record(**{name: to_plain_data(field, record) for name, field in vars(value).items()})
    if isinstance(value, dict):
        return {name: to_plain_data(item, record) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_plain_data(item, record) for item in value]
    return value


def as_json(result: Any) -> str:
    """Return a result as JSON text, with its notes and findings put into words."""
    return json.dumps(to_plain_data(result), indent=1, allow_nan=False) + "\n"


def point_rows(summary: Summary) -> list[Record]:
    """Return a row for each point of each curve: its figures, and the settings in which the curves differ."""
    differing_keys = _differing_settings(summary.curves)
    rows: list[Record] = []
    for curve in summary.curves:
        about = {"label": curve.label, "device": curve.device, "notes": ". ".join(texts_of(curve.notes))}
        settings = {key: _as_scalar(curve.work.get(key)) for key in differing_keys if key not in about}
        for point in curve.points:
            row: dict[str, Any] = dict.fromkeys(FIRST_COLUMNS)  # Fixes these columns' order, even if some are unknown.
            row |= about
            row |= {"gpus": point.gpus, "nodes": point.nodes, "launches": point.launches}
            row |= point.figures()
            row["rate_unit"] = curve.unit
            rows.append(row | settings)
    return rows


def _differing_settings(curves: Iterable[Curve]) -> list[str]:
    """Return the keys of the settings that are not the same in all curves. An imported table has no settings."""
    settings_by_curve = [curve.work for curve in curves if curve.work]
    differing_keys = []
    for key in dict.fromkeys(itertools.chain.from_iterable(settings_by_curve)):
        values = {as_typed_value(settings.get(key)) for settings in settings_by_curve}
        if len(values) > 1:
            differing_keys.append(key)
    return differing_keys


def _as_scalar(value: Any) -> Any:
    """Return a list or a dict as the text that would be typed for it, and any other value as it is."""
    return as_typed_value(value) if isinstance(value, list | dict) else value


def flat_row(record: Record) -> Record:
    """Return the record with each interval split into two columns, `NAME_low` and `NAME_high`."""
    row = {}
    for name, value in record.items():
        if name.endswith(("_ci", "_interval", "_interval_s")):
            row[f"{name}_low"], row[f"{name}_high"] = value or (None, None)
        else:
            row[name] = value
    return row


def as_csv(records: Iterable[Record], first: Iterable[str] = ()) -> str:
    """Return the records as CSV text. The columns named in `first` lead, and the others follow as they appear."""
    rows = [flat_row(record) for record in records]
    names_in_rows = [name for row in rows for name in row]
    columns = list(dict.fromkeys([*first, *names_in_rows]))
    text = io.StringIO()
    writer = csv.DictWriter(text, columns)
    writer.writeheader()
    for row in rows:
        writer.writerow({name: _escape_formula(value) for name, value in row.items()})
    return text.getvalue()


def _escape_formula(value: Any) -> Any:
    """Put an apostrophe before a text that starts like a formula, so that a spreadsheet does not run it."""
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
        return f"'{value}"
    return value
