"""The values in a timing table's column: counts, rates, times and prices, with their units."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, NoReturn

from scaling.errors import UsageError
from scaling.importers.tables.advice import choices, column_flags
from scaling.importers.tables.headers import CHIPS, PRICES, RATIOS, SECONDS, TIMES, Meaning, meaning_of, words_of
from scaling.sheets.numbers import NUMBER, Exact, decimal_mark, has_two_readings, readings

LEAST, MOST = 1e-15, 1e15  # which keep every ratio of two values finite
MOST_GPUS, LONGEST_CELL = 1_000_000, 100
SAMPLED_ROWS = 100
FACTORS = {"k": 1e3, "K": 1e3, "M": 1e6, "G": 1e9, "B": 1e9}
FAILED = r"<?n/a>?|fail(ed|ure)?|error|crashed|killed|cancell?ed.*|oom|out.of.memory|time.?out|interrupted|lost|not run"
FAILED += "|node_fail|preempted|queued|pending|running|scheduled"
MISSING = re.compile(rf"(?i)[-\u2013\u2014/]*|na|nan|none|null|{FAILED}")

_CLOCK = re.compile(r"(?:(\d+)(?:-| days?,? ))?(\d+):([0-5]?\d)(?::([0-5]?\d))?([.,]\d+)?")
_AMOUNT = re.compile(rf"([x$€£¥]?) ?({NUMBER}) ?(\D.*)?", re.IGNORECASE)
_PART = rf"(\d+(?:\.\d+)?) ?({'|'.join(sorted(SECONDS, key=len, reverse=True))}) ?"
_ANNOTATION = re.compile(r"^[~≈] ?| ?(?:±|\+/?-) ?[\d.,]+ ?[%kM]?| ?[(\[][^a-z()]*\d[^a-wyz()]*[)\]]$|[*†‡]+$")
_EMOJI = re.compile("[\u2600-\u27bf\u2b50\ufe0f\U0001f300-\U0001faff]")
_STARTS_AS_FAILED = re.compile(rf"(?i)({FAILED})\b")


class BadCell(UsageError):
    """A cell makes no sense in its column's role."""

    def __init__(self, message: str, column: "Column", index: int) -> None:
        super().__init__(message)
        self.column = column
        self.index = index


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
        raise BadCell(f"{self._quote(place)} {reason}", self, place)

    def ask(self, place: int, reason: str, answers: Mapping[str, str]) -> NoReturn:
        """Refuse a cell that has several readings, given the condition for each flag that chooses one."""
        raise UsageError(f"{self._quote(place)} {reason} Say {choices(answers)}.")

    def _quote(self, place: int) -> str:
        return f"{self.sheet.path}, line {self.lines[place]}: {self.name:.40} is {self.cells[place]!r:.40}."


def read_counts(column: Column) -> list[int]:
    """As in "8", "8.0", "8 GPUs" and "8 x V100"."""
    counts, kinds = [], set()
    padded = all(re.fullmatch(r"\d+[.,]000", cell) for cell in column.cells)
    for place, found in enumerate(map(_amount, column.cells)):
        values = [value for value in readings(found[2]).values() if value.is_integer()] if found else []
        count, words = min(values) if padded else max(values, default=0), words_of((found and found[3]) or "")
        kinds.add(kind := re.sub(rf"^x ?|\b(gpu s|({CHIPS})s?)\b", "", words).strip())
        if not 1 <= count <= MOST_GPUS or re.match(r"\d|k$|%", kind) or ("node" in kind) > (column.role == "nodes"):
            column.refuse(place, f"It must be a whole number from 1 to {MOST_GPUS:,}, such as 8 or 8 GPUs.")
        if len(kinds - {"node", "nodes"}) > 1:
            column.refuse(place, "Other rows count something else.")
        counts.append(int(count))
    return counts


def has_figure(cell: str) -> bool:
    """Return False for what stands in place of a figure, such as "TBD" or "OOM at 77 GB"."""
    return bool(re.search(r"\d", cell)) and not _STARTS_AS_FAILED.match(cell)


def read_figures(column: Column) -> list[float | None]:
    """Return a column's rates, times or speedups, with None for each cell that has no figure."""
    return read_values(bare_figures(column))


def bare_figures(column: Column) -> Column:
    """Empty the cells that have no figure. If the user gave the role, drop a remark in brackets that all share."""
    cells = [cell if has_figure(cell) else "" for cell in column.cells]
    remarks = {cell.partition("(")[2] for cell in cells if cell}
    if column.stated and len(remarks) == 1 and remarks.pop().endswith(")"):
        cells = [cell.partition("(")[0].strip() for cell in cells]
    return column._replace(cells=cells)


def holds(column: Column, role: str) -> bool:
    """Return whether at least half of the column's figures could be read if the user gave it that role."""
    stated = bare_figures(column.taken_as(role)._replace(cells=column.cells[:SAMPLED_ROWS], stated=True))
    cells = [cell for cell in stated.cells if cell]
    readable = 0
    for cell in cells:
        try:
            read_values(stated._replace(cells=[cell]))
        except BadCell:
            continue
        except UsageError:  # a question about it, which a further flag answers
            pass
        readable += 1
    return readable > 0 and 2 * readable >= len(cells)


def read_values(column: Column) -> list[float | None]:
    """In seconds, joules, or samples a second. None for a run that failed or was not made."""
    # One GPU waits for nobody.
    result = [0.0 if column.role == "sync_seconds" and re.fullmatch(r"0[^1-9]*", c) else None for c in column.cells]
    given = (place for place, cell in enumerate(column.cells) if result[place] is None and not MISSING.fullmatch(cell))
    parsed = {place: _parse(column, place) for place in given}
    units, numbers = {unit for _, unit in parsed.values()}, [values for values, _ in parsed.values()]
    if column.role in PRICES and len(set(re.findall("[$€£¥]", "".join(column.cells)))) > 1:
        way_out = f"Convert them, or say {column_flags([column.name], 'ignore')} if prices are not needed"
        raise UsageError(f"{column.sheet.path}: {column.name:.40} has prices in several currencies. {way_out}.")
    mark, small = column.sheet.mark, column.role in (*RATIOS, *PRICES)
    if not (mark or small) and any(map(has_two_readings, numbers)):
        mark = decimal_mark(numbers, column.sheet.numbers, column.sheet.delimiter)
    for place, (values, unit) in parsed.items():
        low, high = min(values.values()), max(values.values())
        if low < high and not (mark or small):
            answers = {"--decimal point": f"it is {values['.']:g}", "--decimal comma": f"it is {values[',']:g}"}
            column.ask(place, "The decimal mark is unclear.", answers)
        if column.role in TIMES and unit is None and units - {None, 1.0}:
            answers = {f"--time-unit {name}": f"it is in {name}" for name in ("ms", "s", "min", "h")}
            column.ask(place, "Other rows have a unit, and this has none.", answers)
        value = values.get(mark, high) if mark else low
        result[place] = value = value / (unit or 1) if "per_s" in column.role else value * (unit or 1)
        if not LEAST <= value <= MOST:
            column.refuse(place, f"It must lie between {LEAST:g} and {MOST:g}.")
    return result


def _parse(column: Column, place: int) -> tuple[dict[str, float], float | None]:
    """The readings of its number, and its unit."""
    role, unit, cell = column.role, column.meaning.unit, column.cells[place]
    if isinstance(cell, Exact) and float(cell) > 0:
        return dict.fromkeys(".,", float(cell) * column.meaning.scale), unit
    cell = _ANNOTATION.sub("", _EMOJI.sub("", cell).strip()) if len(cell) <= LONGEST_CELL else ""
    if role in TIMES and (seconds := _compound_s(column, place, cell)):
        return dict.fromkeys(".,", seconds), 1.0
    values = readings(found[2]) if (found := _amount(cell)) else {}
    if found and values and all(0 < value < float("inf") for value in values.values()):
        sign, suffix = found[1].lower(), found[3] or ""
        if "per_s" in role and (factor := re.match(r"[kKMGB]\b|[kKM](?=tok|samp|im)", suffix)):
            if "," not in found[2]:  # nobody writes 1.234k for a million, but some write 1,234k
                values = dict.fromkeys(".,", min(values.values()))
            values = {mark: value * FACTORS[factor[0]] for mark, value in values.items()}
            suffix = suffix[1:]
        elif not suffix:
            values = {mark: value * column.meaning.scale for mark, value in values.items()}
        words = words_of(suffix)
        if role in RATIOS and sign in ("", "x") and words in ("", "x", "times", "%"):
            return values, 0.01 if words == "%" else None
        if role in PRICES and sign != "x" and re.fullmatch(r"(usd|eur|gbp)? ?(per (h|hr|hour))?", words):
            return values, None
        own = Meaning(role, SECONDS[words]) if role in TIMES and words in SECONDS else meaning_of(words)
        if "samples" in role and own.role == "unknown":  # in a column of rates, anything may be counted: "50 req/s"
            own = meaning_of(f"throughput {words}") if " per " in words else own
        if not sign and (not suffix or (own.unit and own.role in (role, role.removesuffix("_per_gpu")))):
            return values, own.unit or unit
        if not sign and own.unit:
            column.refuse(place, "Its unit is not its header's.")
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
        if found[1]:
            return None
        answers = {"--time-unit h": "it is hours and minutes", "--time-unit min": "it is minutes and seconds"}
        column.ask(place, "That may start with hours or with minutes.", answers)
    if re.fullmatch(f"(?:{_PART}){{2,4}}", cell.lower()):
        return sum(float(number) * SECONDS[unit] for number, unit in re.findall(_PART, cell.lower()))
    return None


def _amount(cell: str) -> re.Match[str] | None:
    """A sign, a number and a unit. A spreadsheet marks a number that is kept as text with an apostrophe."""
    text = unicodedata.normalize("NFKC", cell.replace("\u00d7", "x")).removeprefix("'")
    return _AMOUNT.fullmatch(text) if len(cell) <= LONGEST_CELL and not re.search("[²³¹⁰-⁹]", cell) else None
