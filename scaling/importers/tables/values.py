"""The values in a timing table's column: counts, rates, times and prices, with their units."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from scaling.errors import UsageError
from scaling.importers.tables.headers import PRICES, SECONDS, Meaning, meaning_of, words_of
from scaling.sheets.numbers import NUMBER, Exact, decimal_mark, has_two_readings, readings

LEAST, MOST = 1e-15, 1e15  # which keep every ratio of two values finite
MOST_GPUS = 1_000_000
LONGEST_CELL = 100
TIMES = ("seconds", "step_seconds")

_CLOCK = re.compile(r"(?:(\d+)(?:-| days?,? ))?(\d+):([0-5]?\d)(?::([0-5]?\d))?([.,]\d+)?")
_AMOUNT = re.compile(rf"([x$€£¥]?) ?({NUMBER}) ?(\D.*)?", re.IGNORECASE)
_PART = rf"(\d+(?:\.\d+)?) ?({'|'.join(sorted(SECONDS, key=len, reverse=True))}) ?"


@dataclass(frozen=True)
class Column:
    path: Path
    name: str
    meaning: Meaning
    cells: list[tuple[int, str]]  # with their lines

    def refuse(self, line: int, cell: str, reason: str) -> NoReturn:
        raise UsageError(f"{self.path}, line {line}: {self.name:.40} is {cell!r:.40}. {reason}")


def read_counts(column: Column) -> list[int]:
    """As in "8", "8.0", "8 GPUs" and "8 x V100"."""
    counts, kinds = [], set()
    padded = all(re.fullmatch(r"\d+[.,]000", cell) for _, cell in column.cells)
    for line, cell in column.cells:
        found = _amount(cell)
        values = [value for value in readings(found[2]).values() if value.is_integer()] if found else []
        count = min(values) if padded else max(values, default=0)
        kind = re.sub(
            r"^x ?|\b(gpus?|gpu s|cards?|ranks?|devices?)\b", "", words_of(found[3] or "") if found else ""
        ).strip()
        kinds.add(kind)
        if (
            not 1 <= count <= MOST_GPUS
            or re.match(r"\d|k$|%", kind)
            or ("node" in kind) > (column.meaning.role == "nodes")
        ):
            column.refuse(line, cell, f"It must be a whole number from 1 to {MOST_GPUS:,}, such as 8 or 8 GPUs.")
        if len(kinds - {"node", "nodes"}) > 1:
            column.refuse(line, cell, "Other rows count something else. Name the hardware in a column of its own.")
        counts.append(int(count))
    return counts


def read_values(
    column: Column, mark: str | None, others: Sequence[dict[str, float]], delimiter: str | None
) -> list[float]:
    """In seconds, joules, or samples a second. `others` are the numbers of the table's other columns."""
    parsed = [_parse(column, line, cell) for line, cell in column.cells]
    units = {unit for _, unit in parsed}
    numbers = [values for values, _ in parsed]
    if column.meaning.role in PRICES and len({re.sub(r"[^$€£¥]", "", cell) for _, cell in column.cells} - {""}) > 1:
        raise UsageError(f"{column.path}: {column.name:.40} has prices in several currencies. Convert them to one.")
    stated, small = mark, column.meaning.role in ("speedup", *PRICES)
    if not mark and any(map(has_two_readings, numbers)):
        mark = decimal_mark(numbers, others, delimiter)
    result = []
    for (line, cell), (values, unit) in zip(column.cells, parsed, strict=True):
        if has_two_readings(values) and not (mark or small):
            low, high = sorted(values.values())
            column.refuse(line, cell, f"That is {low:g} or {high:g}: say which with --decimal point or comma.")
        if column.meaning.role in TIMES and unit is None and units - {None, 1.0}:
            column.refuse(line, cell, "Other rows have a unit, and this has none. Add it, or give --time-unit.")
        value = min(values.values()) if small and not stated else values.get(mark or "") or max(values.values())
        value = value / (unit or 1) if "per_s" in column.meaning.role else value * (unit or 1)
        if not LEAST <= value <= MOST:
            column.refuse(line, cell, f"It must lie between {LEAST:g} and {MOST:g}.")
        result.append(value)
    return result


def _parse(column: Column, line: int, cell: str) -> tuple[dict[str, float], float | None]:
    """The readings of its number, and its unit."""
    role, unit = column.meaning.role, column.meaning.unit
    if role in TIMES and len(cell) <= LONGEST_CELL and (seconds := _compound_s(column, line, cell)):
        return {".": seconds, ",": seconds}, 1.0
    found = _amount(cell)
    values = readings(cell if isinstance(cell, Exact) else found[2]) if found else {}
    if found and values and all(0 < value < float("inf") for value in values.values()):
        sign, suffix = found[1].lower(), words_of(found[3] or "")
        if isinstance(cell, Exact):
            return dict.fromkeys(".,", values["."]), unit
        if role == "speedup" and sign in ("", "x") and suffix in ("", "x", "times"):
            return values, None
        if role in PRICES and sign != "x" and re.fullmatch(r"(usd|eur|gbp)? ?(per (h|hr|hour))?", suffix):
            return values, None
        if not sign and not found[3]:
            return values, unit
        own = Meaning(role, SECONDS[suffix]) if role in TIMES and suffix in SECONDS else meaning_of(suffix)
        if not sign and own and own.unit and own.role in (role, role.removesuffix("_per_gpu")):
            return values, own.unit
        if not sign and own and own.unit:
            column.refuse(
                line, cell, f"Its unit is not its header's. Say which holds: --column '{column.name}={own.role}'."
            )
    example = {"speedup": "1.97", "seconds": "1544.5 or 00:25:44"}.get(role, "1544.5")
    column.refuse(line, cell, f"It must be a number above zero, such as {example}.")


def _compound_s(column: Column, line: int, cell: str) -> float | None:
    """Of "00:25:44", SLURM's "1-02:00:00" and "25m 44s"."""
    if found := _CLOCK.fullmatch(cell):
        days, first, second, third = (int(part or 0) for part in found.groups()[:4])
        fraction = float((found[5] or "0").replace(",", "."))
        if found[4]:
            return 86_400 * days + 3600 * first + 60 * second + third + fraction
        if not found[1] and (found[5] or column.meaning.unit == 60):
            return 60 * first + second + fraction
        if not found[5] and (found[1] or column.meaning.unit == 3600):
            return 86_400 * days + 3600 * first + 60 * second
        column.refuse(line, cell, "That may start with hours or with minutes: say which with --time-unit h or min.")
    if re.fullmatch(f"(?:{_PART}){{2,4}}", cell.lower()):
        return sum(float(number) * SECONDS[unit] for number, unit in re.findall(_PART, cell.lower()))
    return None


def _amount(cell: str) -> re.Match[str] | None:
    """A sign, a number and a unit. A spreadsheet marks a number that is kept as text with an apostrophe."""
    text = unicodedata.normalize("NFKC", cell.replace("\u00d7", "x")).removeprefix("'")
    return _AMOUNT.fullmatch(text) if len(cell) <= LONGEST_CELL and not re.search("[²³¹⁰-⁹]", cell) else None
