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
    """Return the values that a number's text may have, by decimal mark, or an empty dict if it is no number.

    "1,544" gives {".": 1544.0, ",": 1.544}, and "1.5" gives only {".": 1.5}. An `Exact` text comes from a workbook's
    number, so its point is a decimal point.
    """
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
    """Return whether the number's value depends on the decimal mark, as that of "1,544" does.

    `values` maps each decimal mark to the value that the number has with it.
    """
    return len(set(values.values())) > 1


def _unambiguous_mark(numbers: Sequence[Readings]) -> str | None:
    """Return the decimal mark that is proved by the numbers which can be read in only one way, such as "1.5".

    Each number is given as its possible values by decimal mark. Return None if no number proves a mark, or if they
    disagree.
    """
    marks: set[str] = set()
    for value_by_mark in numbers:
        if len(value_by_mark) == 1:
            marks.update(value_by_mark.keys())
    return marks.pop() if len(marks) == 1 else None


def decimal_mark(column: Sequence[Readings], others: Sequence[Readings], delimiter: str | None) -> str | None:
    """Return the decimal mark, "." or ",", of a column of positive numbers, or None if it cannot be told.

    Each number is given as its possible values by decimal mark, of which "1,544" has two. A number in the column that
    has only one decides. Otherwise the evidence is the table's other numbers (`others`), its delimiter, and which mark
    keeps the column's values closer together.
    """
    proven = _unambiguous_mark(column)
    if proven:
        return proven
    # The mark that is written in "1,544" is the one that gives its smaller reading.
    written_marks = {_mark_of_smallest(values) for values in column if has_two_readings(values)}
    if len(written_marks) > 1:  # The column has both "1,544" and "1.544".
        return None
    likely = _unambiguous_mark(others) or _customary_mark(written_marks, delimiter)

    # A spread is the largest value over the smallest. Next to 934, "1,770" is more likely 1770 than 1.77.
    spreads = {mark: _spread(column, mark) for mark in MARKS}
    closer = _mark_of_smallest(spreads)
    spreads_are_alike = max(spreads.values()) < CLEARLY_CLOSER * spreads[closer]
    if spreads_are_alike:
        return likely
    evidence_disagrees = likely is not None and likely != closer
    return None if evidence_disagrees else closer


def _customary_mark(written_marks: set[str], delimiter: str | None) -> str | None:
    """Return the decimal mark that is usual in a file with this delimiter and these marks in its numbers, or None."""
    if delimiter == ";":  # Spreadsheets write semicolons where the decimal mark is a comma.
        return "," if written_marks == {","} else None
    if delimiter == "," or written_marks == {"."}:
        return "."
    return None


def _mark_of_smallest(by_mark: dict[str, float]) -> str:
    """Return the decimal mark that has the smallest value in this dict."""
    return min(by_mark, key=lambda mark: by_mark[mark])


def _spread(column: Sequence[Readings], mark: str) -> float:
    """Return the ratio of the column's largest number to its smallest, when read with this decimal mark.

    Each number is given as its possible values by decimal mark. One that this mark does not suit keeps its other value.
    """
    values = [number.get(mark) or max(number.values()) for number in column]
    return max(values) / min(values)
