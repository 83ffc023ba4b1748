"""Reads the values in a timing table's column: counts, rates, times and prices, with their units."""

import math
import re
import unicodedata
from typing import NamedTuple, NoReturn

from scaling.errors import UsageError
from scaling.importers.tables.advice import column_flags
from scaling.importers.tables.column import SAMPLED_ROWS, BadCell, Column
from scaling.importers.tables.headers import (
    PRICES,
    RATES,
    RATIOS,
    SAMPLE_RATES,
    SECONDS,
    TIMES,
    Meaning,
    meaning_of,
    words_of,
)
from scaling.importers.tables.patterns import CHIPS, CURRENCY_SIGN
from scaling.record.durations import HOUR_S, MINUTE_S, parse_clock
from scaling.sheets.numbers import MARKS, NUMBER, Exact, Readings, decimal_mark, has_two_readings, readings

# These limits keep every ratio of two values finite.
MIN_VALUE = 1e-15
MAX_VALUE = 1e15
MAX_GPUS = 1_000_000
MAX_CELL_LENGTH = 100
FACTORS = {"k": 1e3, "K": 1e3, "M": 1e6, "G": 1e9, "B": 1e9}

# What people write for a run that gave no figure: "OOM", "n/a", "timeout".
FAILED = re.compile(
    r"<?n/a>?|fail(ed|ure)?|error|crashed|killed|cancell?ed.*|oom|out.of.memory|time.?out|interrupted|lost|not run"
    r"|node_fail|preempted|queued|pending|running|scheduled",
    re.IGNORECASE,
)
MISSING = re.compile(rf"(?i)[-\u2013\u2014/]*|na|nan|none|null|{FAILED.pattern}")  # those, and "", "-" or "NaN"
_STARTS_AS_FAILED = re.compile(rf"(?i)({FAILED.pattern})\b")  # "OOM at 77 GB"

_AMOUNT = re.compile(rf"(?P<sign>[x$€£¥]?) ?(?P<number>{NUMBER}) ?(?P<suffix>\D.*)?", re.IGNORECASE)  # "$3.50 / h"
_SUPERSCRIPT = re.compile("[²³¹⁰-⁹]")  # "10³", which would be normalised to 103
# What may stand around a figure without changing it: the rest of "~12", "12 ± 0.3", "12 (+3.5%)" and "12*".
_ANNOTATION = re.compile(r"^[~≈] ?| ?(?:±|\+/?-) ?[\d.,]+ ?[%kM]?| ?[(\[][^a-z()]*\d[^a-wyz()]*[)\]]$|[*†‡]+$")
_EMOJI = re.compile("[\u2600-\u27bf\u2b50\ufe0f\U0001f300-\U0001faff]")  # a tick, a star, a rocket
_FACTOR = re.compile(r"[kKMGB]\b|[kKM](?=tok|samp|im)")  # the "k" of "3k img/s" and of "3ktok/s"
_PRICE_UNIT = re.compile(r"(usd|eur|gbp)? ?(per (h|hr|hour))?")  # "usd per h"
_ZERO = re.compile(r"0[^1-9]*")  # "0", "0.00 ms"

_CLOCK = re.compile(  # "25:44", "00:25:44.5", "1-02:00:00"
    r"(?:(?P<days>\d+)(?:-| days?,? ))?"
    r"(?P<fields>\d+:[0-5]?\d(?P<third>:[0-5]?\d)?)(?P<fraction>[.,]\d+)?"
)
_TIME_PART = re.compile(rf"(\d+(?:\.\d+)?) ?({'|'.join(sorted(SECONDS, key=len, reverse=True))}) ?")  # "25m "
_TIME_IN_PARTS = re.compile(f"(?:{_TIME_PART.pattern}){{2,4}}")  # "1h 25m 44s"

_ZERO_DECIMALS = re.compile(r"\d+[.,]000")  # "8.000"
_WORDS_FOR_GPUS = re.compile(rf"^x ?|\b(gpu s|({CHIPS})s?)\b")  # the "x" of "8 x V100", the "gpus" of "8 gpus"
_SUFFIX_OF_NO_COUNT = re.compile(r"\d|k$|%")  # what is left of "2x4090", "8k" and "8%"


class _Amount(NamedTuple):
    """The parts of a cell such as "$3.50 per hour"."""

    sign: str  # "x", a currency, or nothing
    readings: Readings
    suffix: str
    has_comma: bool  # in its number


class _Quantity(NamedTuple):
    """A cell's number, whose decimal mark may still be open, and its unit."""

    readings: Readings
    unit: float | None  # in seconds or joules; for a rate, the seconds that it is per; 0.01 for a percentage


def read_counts(column: Column) -> list[int]:
    """Return the whole number in each cell, as in "8", "8.0", "8 GPUs" and "8 x V100". Refuse any other cell."""
    # "8.000" may be 8 or 8000. The larger is usually meant, unless every cell ends in three zero decimals like that.
    has_zero_decimals = all(_ZERO_DECIMALS.fullmatch(cell) for cell in column.cells)
    counts = []
    things_counted = set()
    for index, cell in enumerate(column.cells):
        amount = _split_amount(cell)
        possible_counts = [int(value) for value in amount.readings.values() if value.is_integer()]
        count = min(possible_counts, default=0) if has_zero_decimals else max(possible_counts, default=0)
        # What the cell counts, other than plain GPUs: "v 100" for "8 x V100", and "" for "8 GPUs".
        thing = _WORDS_FOR_GPUS.sub("", words_of(amount.suffix)).strip()
        suffix_changes_number = bool(_SUFFIX_OF_NO_COUNT.match(thing))  # as in "8k" and "8%"
        has_nodes_in_wrong_column = "node" in thing and column.role != "nodes"
        if suffix_changes_number or has_nodes_in_wrong_column or not 1 <= count <= MAX_GPUS:
            column.refuse(index, f"It must be a whole number from 1 to {MAX_GPUS:,}, such as 8 or 8 GPUs.")
        if thing not in ("node", "nodes"):  # "1 node" and "2 nodes" do not count different things.
            things_counted.add(thing)
        if len(things_counted) > 1:
            column.refuse(index, "Other rows count something else.")
        counts.append(count)
    return counts


def has_figure(cell: str) -> bool:
    """Return whether the cell has a figure, and not words in place of one, such as "TBD" or "OOM at 77 GB"."""
    return any(map(str.isdecimal, cell)) and not _STARTS_AS_FAILED.match(cell)


def read_figures(column: Column) -> list[float | None]:
    """Return a column's rates, times or speedups, with None for each cell that has no figure."""
    return read_values(bare_figures(column))


def bare_figures(column: Column) -> Column:
    """Return the column with "" in place of each cell that holds no measurement, such as "OOM" or "TBD".

    If the user gave the column its role, and all cells end in the same remark in brackets, that remark is dropped too.
    """
    cells = [cell if has_figure(cell) else "" for cell in column.cells]
    texts_after_bracket = {cell.partition("(")[2] for cell in cells if cell}  # "mean)" for "938 (mean)"
    all_share_a_remark = len(texts_after_bracket) == 1 and all(text.endswith(")") for text in texts_after_bracket)
    if column.stated and all_share_a_remark:
        cells = [cell.partition("(")[0].strip() for cell in cells]
    return column._replace(cells=cells)


def suits_role(column: Column, role: str) -> bool:
    """Return whether at least half of the column's first numbers can be parsed as `role`, such as "seconds"."""
    sample = column.taken_as(role)._replace(cells=column.cells[:SAMPLED_ROWS], stated=True)
    cells = [cell for cell in bare_figures(sample).cells if cell]
    readable = 0
    for cell in cells:
        try:
            read_values(sample._replace(cells=[cell]))
        except BadCell:
            continue
        except UsageError:  # The cell is only ambiguous, as "1,500" is, and a further flag would settle that.
            pass
        readable += 1
    return readable > 0 and 2 * readable >= len(cells)


def read_values(column: Column) -> list[float | None]:
    """Return each cell's value: a time in seconds, an energy in joules, a rate for each second, a ratio or a price.

    The value is None for a run that failed or was not made. A cell that could be misread is refused.
    """
    values: list[float | None] = [None] * len(column.cells)
    quantities = {}
    for index, cell in enumerate(column.cells):
        if column.role == "sync_seconds" and _ZERO.fullmatch(cell):  # One GPU waits for nobody.
            values[index] = 0.0
        elif not MISSING.fullmatch(cell):
            quantities[index] = _parse_cell(column, index)
    if column.role in PRICES:
        _check_one_currency(column)

    mark = _column_decimal_mark(column, [quantity.readings for quantity in quantities.values()])
    has_other_units = any(quantity.unit not in (None, 1.0) for quantity in quantities.values())
    for index, quantity in quantities.items():
        number = _choose_reading(column, index, quantity.readings, mark)
        if column.role in TIMES and quantity.unit is None and has_other_units:
            answers = {f"--time-unit {name}": f"it is in {name}" for name in ("ms", "s", "min", "h")}
            column.ask(index, "Other rows have a unit, and this has none.", answers)
        unit = quantity.unit or 1
        value = number / unit if column.role in RATES else number * unit
        if not MIN_VALUE <= value <= MAX_VALUE:
            column.refuse(index, f"It must lie between {MIN_VALUE:g} and {MAX_VALUE:g}.")
        values[index] = value
    return values


def _check_one_currency(column: Column) -> None:
    """Refuse a column of prices whose cells have different currency signs."""
    currencies = set(CURRENCY_SIGN.findall("".join(column.cells)))
    if len(currencies) > 1:
        way_out = f"Convert them, or say {column_flags([column.name], 'ignore')} if prices are not needed"
        raise UsageError(f"{column.sheet.path}: {column.name:.40} has prices in several currencies. {way_out}.")


def _holds_small_numbers(column: Column) -> bool:
    """Return whether the column holds ratios or hourly prices, where "1,250" is 1.25 and never a thousand."""
    return column.role in (*RATIOS, *PRICES)


def _column_decimal_mark(column: Column, numbers: list[Readings]) -> str | None:
    """Return the decimal mark that the user gave or that the table shows, or None if it is unclear or not needed."""
    if column.sheet.decimal_mark:
        return column.sheet.decimal_mark
    if _holds_small_numbers(column) or not any(map(has_two_readings, numbers)):
        return None
    return decimal_mark(numbers, column.sheet.numbers, column.sheet.delimiter)


def _choose_reading(column: Column, index: int, by_mark: Readings, mark: str | None) -> float:
    """Return the value of the cell at `index`, given its possible values by decimal mark: "1,500" is 1.5 or 1500.

    `mark` is the table's decimal mark, if known. If it is unknown and matters, raise a UsageError that asks for it,
    except for ratios and prices, where the smaller value is meant.
    """
    if mark:
        return by_mark.get(mark, max(by_mark.values()))  # A number that is valid only with the other mark is kept.
    if has_two_readings(by_mark) and not _holds_small_numbers(column):
        answers = {"--decimal point": f"it is {by_mark['.']:g}", "--decimal comma": f"it is {by_mark[',']:g}"}
        column.ask(index, "The decimal mark is unclear.", answers)
    return min(by_mark.values())


def _parse_cell(column: Column, index: int) -> _Quantity:
    """Parse the cell at `index`, and return its possible values by decimal mark, with its unit.

    The header's scale is applied, and annotations such as "+/- 0.3" are dropped. Refuse a cell with no positive number.
    """
    cell = column.cells[index]
    if isinstance(cell, Exact) and float(cell) > 0:  # It was stored as a number, so it needs no parsing.
        return _Quantity(_one_reading(float(cell) * column.meaning.scale), column.meaning.unit)
    if len(cell) > MAX_CELL_LENGTH:
        _refuse_as_no_number(column, index)
    cell = _ANNOTATION.sub("", _EMOJI.sub("", cell).strip())

    if column.role in TIMES:
        seconds = _compound_time_s(column, index, cell)
        if seconds:
            return _Quantity(_one_reading(seconds), 1.0)
    amount = _split_amount(cell)
    if not amount.readings or not all(0 < value < math.inf for value in amount.readings.values()):
        _refuse_as_no_number(column, index)
    amount = _apply_scale(column, amount)
    return _Quantity(amount.readings, _unit_of_cell(column, index, amount))


def _apply_scale(column: Column, amount: _Amount) -> _Amount:
    """Return a cell's number multiplied by its scale.

    A number with nothing after it gets the header's scale, such as "in thousands". A rate such as "3k img/s" gets the
    factor of its letter, which is then removed from the suffix. Any other is returned as it is.
    """
    if not amount.suffix:
        return amount._replace(readings=_multiplied(amount.readings, column.meaning.scale))
    factor = _FACTOR.match(amount.suffix)
    if not factor or column.role not in RATES:
        return amount
    by_mark = amount.readings
    if not amount.has_comma:  # The point in "1.234k" is surely a decimal mark. The comma in "1,234k" may not be.
        by_mark = _one_reading(min(by_mark.values()))
    return amount._replace(readings=_multiplied(by_mark, FACTORS[factor[0]]), suffix=amount.suffix[1:])


def _unit_of_cell(column: Column, index: int, amount: _Amount) -> float | None:
    """Return the size of a cell's unit, such as 0.001 for "ms" or 0.01 for "%", or None if it has none.

    A bare number has its header's unit. `amount.sign` is an "x" or a currency before the number, and `amount.suffix` is
    the text after it. Refuse the cell if either does not suit what the column holds.
    """
    role = column.role
    words = words_of(amount.suffix)
    is_written_as_ratio = amount.sign in ("", "x") and words in ("", "x", "times", "%")  # "x1.9", "1.9x", "95%"
    if role in RATIOS and is_written_as_ratio:
        return 0.01 if words == "%" else None
    is_written_as_price = amount.sign != "x" and _PRICE_UNIT.fullmatch(words)  # "$3.50", "3.50 USD/h"
    if role in PRICES and is_written_as_price:
        return None
    if amount.sign:  # Only a ratio or a price may have one.
        _refuse_as_no_number(column, index)
    if not amount.suffix:
        return column.meaning.unit

    meaning = _meaning_of_suffix(words, role)
    if not meaning.unit:
        _refuse_as_no_number(column, index)
    # A cell under "img/s per GPU" may say just "img/s".
    if meaning.role not in (role, role.removesuffix("_per_gpu")):
        column.refuse(index, "Its unit is not its header's.")
    return meaning.unit


def _meaning_of_suffix(words: str, role: str) -> Meaning:
    """Return what the words after a number, such as "ms" or "img per s", mean in a column with this role."""
    if role in TIMES and words in SECONDS:
        return Meaning(role, SECONDS[words])
    meaning = meaning_of(words)
    if role in SAMPLE_RATES and meaning.role == "unknown" and " per " in words:
        return meaning_of(f"throughput {words}")  # In a column of rates, anything may be counted: "50 req/s".
    return meaning


def _refuse_as_no_number(column: Column, index: int) -> NoReturn:
    """Raise BadCell for the cell at `index`, with an example of a number that its column accepts."""
    example = {"speedup": "1.97", "seconds": "1544.5 or 00:25:44"}.get(column.role, "1544.5")
    column.refuse(index, f"It must be a number above zero, such as {example}, or failed.")


def _compound_time_s(column: Column, index: int, text: str) -> float | None:
    """Return the seconds in a time such as "00:25:44", SLURM's "1-02:00:00" or "25m 44s", or None for other text."""
    clock = _CLOCK.fullmatch(text)
    if clock:
        return _clock_time_s(column, index, clock)
    if _TIME_IN_PARTS.fullmatch(text.lower()):
        return sum(float(number) * SECONDS[unit] for number, unit in _TIME_PART.findall(text.lower()))
    return None


def _clock_time_s(column: Column, index: int, clock: re.Match[str]) -> float | None:
    """Return the seconds in a time that is written with colons, or None if its parts contradict each other.

    "25:44" may be hours and minutes, or minutes and seconds. Days before it, a fraction after it or the column's unit
    decide which. Without those, the user is asked.
    """
    # With only two fields, days make them hours and minutes, but a fraction makes them minutes and seconds.
    has_two_fields = not clock["third"]
    if has_two_fields and clock["days"] and clock["fraction"]:
        return None
    is_ambiguous = has_two_fields and not clock["days"] and not clock["fraction"]
    if is_ambiguous and column.meaning.unit not in (HOUR_S, MINUTE_S):
        answers = {"--time-unit h": "it is hours and minutes", "--time-unit min": "it is minutes and seconds"}
        column.ask(index, "That may start with hours or with minutes.", answers)
    slurm_time = f"{clock['days']}-{clock['fields']}" if clock["days"] else clock["fields"]
    whole_s = parse_clock(slurm_time, short_starts_with_hours=is_ambiguous and column.meaning.unit == HOUR_S)
    if whole_s is None:
        return None
    fraction_s = float((clock["fraction"] or "0").replace(",", "."))
    return whole_s + fraction_s


def _split_amount(cell: str) -> _Amount:
    """Split a cell such as "$3.50 / h" into a leading "x" or currency, a number, and the text after it.

    The number is given as its possible values by decimal mark (`readings`), which are empty if the cell has another
    form. A superscript is not accepted, since normalising it would join it to the number's digits.
    """
    text = unicodedata.normalize("NFKC", cell.replace("\u00d7", "x"))
    text = text.removeprefix("'")  # A spreadsheet marks a number that is kept as text with an apostrophe.
    if len(cell) <= MAX_CELL_LENGTH and not _SUPERSCRIPT.search(cell):
        match = _AMOUNT.fullmatch(text)
        if match:
            number = match["number"]
            return _Amount(match["sign"].lower(), readings(number), match["suffix"] or "", has_comma="," in number)
    return _Amount(sign="", readings={}, suffix="", has_comma=False)


def _one_reading(value: float) -> Readings:
    """Return a mapping from each decimal mark to `value`, for a number that does not depend on the mark."""
    return dict.fromkeys(MARKS, value)


def _multiplied(by_mark: Readings, factor: float) -> Readings:
    return {mark: value * factor for mark, value in by_mark.items()}
