"""Numbers as people write them. `1,544` and `1.544` each have two readings, and the rest of the column decides."""

import re
from collections.abc import Sequence

MARKS = (".", ",")  # for decimals
# Anything that looks like a number, whatever its marks mean: "1,544.5", "1 544,5", ".5", "1e-3".
NUMBER = r"\+?(?:\d+(?:[.,'\u2019\s]\d+)*[.,]?|[.,]\d+)(?:[eE][-+]?\d{1,3})?"
CLEARLY_CLOSER = 10  # A reading is preferred if the other spreads a column this many times as wide.

Readings = dict[str, float]  # a number's value, by the decimal mark with which it is read


def _number_pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    """Return the pattern of a number with these marks: "1,544.5" or "1 544.5e3" for a point and a comma."""
    return re.compile(
        rf"\+?(?P<whole>\d*|[1-9]\d{{0,2}}(?:[{thousands}'\u2019\s]\d{{3}})+)"
        rf"(?:[{decimal}](?P<decimals>\d*))?(?P<exponent>[eE][-+]?\d{{1,3}})?"
    )


_PATTERN_BY_MARK = {".": _number_pattern(".", thousands=","), ",": _number_pattern(",", thousands=".")}
_NOT_A_DIGIT = re.compile(r"\D")


class Exact(str):
    """A workbook's number, whose point is a decimal point."""


def readings(text: str) -> Readings:
    """Return the number's value with each decimal mark that suits it, or an empty dict if the text is no number."""
    marks = (".",) if isinstance(text, Exact) else MARKS
    values = {}
    for mark in marks:
        match = _PATTERN_BY_MARK[mark].fullmatch(text)
        if match and (match["whole"] or match["decimals"]):
            whole = _NOT_A_DIGIT.sub("", match["whole"]) or "0"
            decimals = match["decimals"] or "0"
            exponent = match["exponent"] or ""
            values[mark] = float(f"{whole}.{decimals}{exponent}")
    return values


def has_two_readings(values: Readings) -> bool:
    """Return whether the number's value depends on the decimal mark, as that of "1,544" does."""
    return len(set(values.values())) > 1


def _shown_mark(numbers: Sequence[Readings]) -> str | None:
    """Return the decimal mark of the numbers that only one mark suits, or None if there are none or they disagree."""
    marks: set[str] = set()
    for values in numbers:
        if len(values) == 1:
            marks.update(values)
    return marks.pop() if len(marks) == 1 else None


def decimal_mark(column: Sequence[Readings], others: Sequence[Readings], delimiter: str | None) -> str | None:
    """Return the decimal mark of a column of positive numbers, or None if the signs are few or disagree.

    A number in the column that only one mark suits decides. Otherwise the signs are the table's `others` numbers, its
    delimiter, and which reading keeps the column's values closer together.
    """
    shown = _shown_mark(column)
    if shown:
        return shown
    # The mark that is written in "1,544" is the one that gives its smaller reading.
    written_marks = {_key_of_least(values) for values in column if has_two_readings(values)}
    if len(written_marks) > 1:
        return None
    likely = _shown_mark(others) or _customary_mark(written_marks, delimiter)

    spreads = {mark: _spread(column, mark) for mark in MARKS}  # Beside 934, 1,770 is not 1.77.
    closer = _key_of_least(spreads)
    if CLEARLY_CLOSER * spreads[closer] > max(spreads.values()):
        return likely
    return closer if likely in (None, closer) else None


def _customary_mark(written_marks: set[str], delimiter: str | None) -> str | None:
    """Return the decimal mark that is usual in a file with this delimiter and these marks in its numbers, or None."""
    if delimiter == ";":
        return "," if written_marks == {","} else None
    if delimiter == "," or written_marks == {"."}:
        return "."
    return None


def _key_of_least(by_mark: dict[str, float]) -> str:
    return min(by_mark, key=lambda mark: by_mark[mark])


def _spread(column: Sequence[Readings], mark: str) -> float:
    """Return the ratio of the column's largest number to its smallest, when read with this decimal mark."""
    values = [number.get(mark) or max(number.values()) for number in column]
    return max(values) / min(values)
