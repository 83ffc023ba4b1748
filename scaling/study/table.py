"""Timings measured elsewhere: a CSV file with `gpus` and one of `samples_per_s`, `seconds` and `speedup`."""

import csv
import io
import re
from dataclasses import dataclass
from pathlib import Path

from scaling.errors import UsageError

MEASURES = ("samples_per_s", "seconds", "speedup")  # of several, the first with a value is used
REPEAT_COLUMNS = ("repeat", "run", "trial", "seed")
MAX_BYTES = 10_000_000
EXPECTED = "Save it as comma-separated UTF-8, with a header row of gpus and one of seconds, samples_per_s or speedup."


@dataclass(frozen=True)
class Row:
    label: str  # rows with the same label make a curve
    device: str | None
    gpus: int
    value: float


@dataclass(frozen=True)
class TimingTable:
    path: Path
    measure: str
    rows: list[Row]


def read_table(path: Path) -> TimingTable:
    lines = _read_lines(path)
    header = [cell.lower() for cell in lines[0][1]]
    present = [name for name in MEASURES if name in header]
    filled = [name for name in present if any(any(cells[header.index(name) :][:1]) for _, cells in lines[1:])]
    measure = next(iter(filled or present), None)
    if "gpus" not in header or measure is None:
        raise UsageError(f"{path}, line {lines[0][0]}: the header is {','.join(lines[0][1])!r:.100}. {EXPECTED}")
    read = ("gpus", measure, "label", "device")
    if twice := [name for name in read if header.count(name) > 1]:
        raise UsageError(f"{path} has two columns named {twice[0]}. Keep one.")
    if len(lines) == 1:
        raise UsageError(f"{path} has a header and no rows. Add a row for each GPU count.")

    rows = []
    first_at_point: dict[tuple[str, str | None, int], dict[str, str]] = {}
    for number, cells in lines[1:]:
        where = f"{path}, line {number}"
        if any(cells[len(header) :]) or any(
            cell and not name for name, cell in zip(header[1:], cells[1:], strict=False)
        ):
            raise UsageError(f"{where} has a cell with no header. Write numbers without commas, as in 1544.5.")
        cell = dict(zip(header, cells, strict=False))
        gpus = _positive(cell.get("gpus", ""), "gpus", where)
        if not gpus.is_integer():
            raise UsageError(f"{where}: gpus is {cell['gpus']!r}. It must be a whole number.")
        device = cell.get("device", "").lower()
        row = Row(
            cell.get("label") or path.stem,
            device if device in ("cpu", "cuda") else None,
            int(gpus),
            _positive(cell.get(measure, ""), measure, where),
        )
        # A second row for a count is a repeat, unless another column shows that it timed something else.
        first = first_at_point.setdefault((row.label, row.device, row.gpus), cell)
        for name in header:
            if name not in ("", "gpus", *MEASURES, *REPEAT_COLUMNS) and cell.get(name, "") != first.get(name, ""):
                raise UsageError(
                    f"{where} has gpus={row.gpus} again, with another {name!r}. Rename that column to label if it "
                    "tells curves apart, or remove it if the rows are repeats."
                )
        rows.append(row)
    return TimingTable(path, measure, rows)


def _read_lines(path: Path) -> list[tuple[int, list[str]]]:
    """The rows that are not empty, each with its line number."""
    if path.stat().st_size > MAX_BYTES:
        raise UsageError(f"{path} is over {MAX_BYTES // 10**6} MB, too large for a table of timings. {EXPECTED}")
    try:
        reader = csv.reader(io.StringIO(path.read_text(encoding="utf-8-sig")), skipinitialspace=True)
        lines = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader if "".join(cells).strip()]
    except (UnicodeError, csv.Error) as error:
        raise UsageError(f"{path} is not CSV text in UTF-8. {EXPECTED}") from error
    if not lines:
        raise UsageError(f"{path} is empty. {EXPECTED}")
    return lines


def _positive(text: str, column: str, where: str) -> float:
    # The bounds keep every ratio of two values finite.
    if re.fullmatch(r"\+?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", text) and 1e-15 <= float(text) <= 1e15:
        return float(text)
    raise UsageError(f"{where}: {column} is {text!r:.40}. It must be a plain number above zero, such as 8 or 1544.5.")
