"""The values in a timing table's column: counts, rates, times and prices, with their units."""

import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, NoReturn

from scaling.errors import UsageError
from scaling.importers.tables.headers import PRICES, RATIOS, SECONDS, TIMES, Meaning, meaning_of, words_of
from scaling.sheets.numbers import NUMBER, Exact, decimal_mark, has_two_readings, readings

LEAST, MOST = 1e-15, 1e15  # which keep every ratio of two values finite
MOST_GPUS, LONGEST_CELL = 1_000_000, 100
FACTORS = {"k": 1e3, "K": 1e3, "M": 1e6, "G": 1e9, "B": 1e9}
FAILED = r"<?n/a>?|fail(ed|ure)?|error|crashed|killed|cancell?ed.*|oom|out.of.memory|time.?out|interrupted|lost|not run"
FAILED += "|node_fail|preempted|queued|pending|running|scheduled"
MISSING = re.compile(rf"(?i)[-\u2013\u2014/]*|na|nan|none|null|{FAILED}")

_CLOCK = re.compile(r"(?:(\d+)(?:-| days?,? ))?(\d+):([0-5]?\d)(?::([0-5]?\d))?([.,]\d+)?")
_AMOUNT = re.compile(rf"([x$€£¥]?) ?({NUMBER}) ?(\D.*)?", re.IGNORECASE)
_PART = rf"(\d+(?:\.\d+)?) ?({'|'.join(sorted(SECONDS, key=len, reverse=True))}) ?"
_ANNOTATION = re.compile(r"^[~≈] ?| ?(?:±|\+/?-) ?[\d.,]+ ?[%kM]?| ?[(\[][^a-z()]*\d[^a-wyz()]*[)\]]$|[*†‡]+$")


class Sheet(NamedTuple):
    path: Path
    mark: str | None  # for decimals, as the user gave it
    numbers: Sequence[dict[str, float]]  # some from every column
    delimiter: str | None
    variants_are: str = "label"  # or another naming role


class Column(NamedTuple):
    sheet: Sheet
    name: str
    cells: list[str]
    lines: list[int]  # of the cells
    meaning: Meaning = Meaning()
    stated: bool = False  # its role is the user's word

    @property
    def role(self) -> str:
        return self.meaning.role

    def taken_as(self, role: str) -> "Column":
        return self._replace(meaning=Meaning(role))

    def refuse(self, place: int, reason: str) -> NoReturn:
        cell = self.cells[place]
        raise UsageError(f"{self.sheet.path}, line {self.lines[place]}: {self.name:.40} is {cell!r:.40}. {reason}")


def read_counts(column: Column) -> list[int]:
    """As in "8", "8.0", "8 GPUs" and "8 x V100"."""
    counts, kinds = [], set()
    padded = all(re.fullmatch(r"\d+[.,]000", cell) for cell in column.cells)
    for place, found in enumerate(map(_amount, column.cells)):
        values = [value for value in readings(found[2]).values() if value.is_integer()] if found else []
        count, words = min(values) if padded else max(values, default=0), words_of((found and found[3]) or "")
        kinds.add(kind := re.sub(r"^x ?|\b(gpus?|gpu s|cards?|ranks?|devices?)\b", "", words).strip())
        if not 1 <= count <= MOST_GPUS or re.match(r"\d|k$|%", kind) or ("node" in kind) > (column.role == "nodes"):
            column.refuse(place, f"It must be a whole number from 1 to {MOST_GPUS:,}, such as 8 or 8 GPUs.")
        if len(kinds - {"node", "nodes"}) > 1:
            column.refuse(place, "Other rows count something else. Name the hardware in a column of its own.")
        counts.append(int(count))
    return counts


def read_values(column: Column) -> list[float | None]:
    """In seconds, joules, or samples a second. None for a run that failed or was not made."""
    # One GPU waits for nobody.
    result = [0.0 if column.role == "sync_seconds" and re.fullmatch(r"0[^1-9]*", c) else None for c in column.cells]
    given = (place for place, cell in enumerate(column.cells) if result[place] is None and not MISSING.fullmatch(cell))
    parsed = {place: _parse(column, place) for place in given}
    units, numbers = {unit for _, unit in parsed.values()}, [values for values, _ in parsed.values()]
    if column.role in PRICES and len(set(re.findall("[$€£¥]", "".join(column.cells)))) > 1:
        raise UsageError(f"{column.sheet.path}: {column.name:.40} has prices in several currencies. Convert them.")
    mark, small = column.sheet.mark, column.role in (*RATIOS, *PRICES)
    if not (mark or small) and any(map(has_two_readings, numbers)):
        mark = decimal_mark(numbers, column.sheet.numbers, column.sheet.delimiter)
    for place, (values, unit) in parsed.items():
        low, high = min(values.values()), max(values.values())
        if low < high and not (mark or small):
            column.refuse(place, f"That is {low:g} or {high:g}: say which with --decimal point or comma.")
        if column.role in TIMES and unit is None and units - {None, 1.0}:
            column.refuse(place, "Other rows have a unit, and this has none. Add it, or give --time-unit.")
        value = values.get(mark, high) if mark else low
        result[place] = value = value / (unit or 1) if "per_s" in column.role else value * (unit or 1)
        if not LEAST <= value <= MOST:
            column.refuse(place, f"It must lie between {LEAST:g} and {MOST:g}.")
    return result


def _parse(column: Column, place: int) -> tuple[dict[str, float], float | None]:
    """The readings of its number, and its unit."""
    role, unit, cell = column.role, column.meaning.unit, column.cells[place]
    if isinstance(cell, Exact) and float(cell) > 0:
        return dict.fromkeys(".,", float(cell)), unit
    cell = _ANNOTATION.sub("", cell) if len(cell) <= LONGEST_CELL else ""
    if role in TIMES and (seconds := _compound_s(column, place, cell)):
        return dict.fromkeys(".,", seconds), 1.0
    values = readings(found[2]) if (found := _amount(cell)) else {}
    if found and values and all(0 < value < float("inf") for value in values.values()):
        sign, suffix = found[1].lower(), found[3] or ""
        if "per_s" in role and (factor := re.match(r"[kKMGB]\b|[kKM](?=tok|samp|im)", suffix)):
            values, suffix = dict.fromkeys(".,", min(values.values()) * FACTORS[factor[0]]), suffix[1:]
        words = words_of(suffix)
        if role in RATIOS and sign in ("", "x") and words in ("", "x", "times", "%"):
            return values, 0.01 if words == "%" else None
        if role in PRICES and sign != "x" and re.fullmatch(r"(usd|eur|gbp)? ?(per (h|hr|hour))?", words):
            return values, None
        own = Meaning(role, SECONDS[words]) if role in TIMES and words in SECONDS else meaning_of(words)
        if not sign and (not suffix or (own.unit and own.role in (role, role.removesuffix("_per_gpu")))):
            return values, own.unit or unit
        if not sign and own.unit:
            column.refuse(place, f"Its unit is not its header's. Say which holds: --column '{column.name}={own.role}'.")
    example = {"speedup": "1.97", "seconds": "1544.5 or 00:25:44"}.get(role, "1544.5")
    column.refuse(place, f"It must be a number above zero, such as {example}, or failed.")


def _compound_s(column: Column, place: int, cell: str) -> float | None:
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
        column.refuse(place, "That may start with hours or with minutes: say which with --time-unit h or min.")
    if re.fullmatch(f"(?:{_PART}){{2,4}}", cell.lower()):
        return sum(float(number) * SECONDS[unit] for number, unit in re.findall(_PART, cell.lower()))
    return None


def _amount(cell: str) -> re.Match[str] | None:
    """A sign, a number and a unit. A spreadsheet marks a number that is kept as text with an apostrophe."""
    text = unicodedata.normalize("NFKC", cell.replace("\u00d7", "x")).removeprefix("'")
    return _AMOUNT.fullmatch(text) if len(cell) <= LONGEST_CELL and not re.search("[²³¹⁰-⁹]", cell) else None
