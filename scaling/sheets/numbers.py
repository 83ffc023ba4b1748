"""Numbers as people write them. `1,544` and `1.544` each have two readings, and the rest of the column decides."""

import re
from collections.abc import Sequence

MARKS = (".", ",")  # for decimals
NUMBER = r"\+?(?:\d+(?:[.,'\u2019\s]\d+)*[.,]?|[.,]\d+)(?:[eE][-+]?\d{1,3})?"
CLEARLY_CLOSER = 10  # times the spread of the other reading

_FORMS = {
    mark: re.compile(rf"\+?(\d*|[1-9]\d{{0,2}}(?:[{group}'\u2019\s]\d{{3}})+)(?:[{mark}](\d*))?([eE][-+]?\d{{1,3}})?")
    for mark, group in zip(MARKS, reversed(MARKS), strict=True)
}


class Exact(str):
    """A workbook's number, whose point is a decimal point."""


def readings(text: str) -> dict[str, float]:
    """The number's value with each decimal mark that suits it. Empty for what is no number."""
    values = {}
    for mark in MARKS[:1] if isinstance(text, Exact) else MARKS:
        if (found := _FORMS[mark].fullmatch(text)) and (found[1] or found[2]):
            whole = re.sub(r"\D", "", found[1])
            values[mark] = float(f"{whole or 0}.{found[2] or 0}{found[3] or ''}")
    return values


def has_two_readings(values: dict[str, float]) -> bool:
    return len(set(values.values())) > 1


def _shown_mark(numbers: Sequence[dict[str, float]]) -> str | None:
    """The one mark that the numbers with a single reading have."""
    marks = {mark for values in numbers if len(values) == 1 for mark in values}
    return marks.pop() if len(marks) == 1 else None


def decimal_mark(
    column: Sequence[dict[str, float]], others: Sequence[dict[str, float]], delimiter: str | None
) -> str | None:
    """For a column of positive numbers, some with two readings. None where the signs are few or disagree."""
    if mark := _shown_mark(column):
        return mark
    doubtful = [values for values in column if has_two_readings(values)]
    written = {min(values, key=values.__getitem__) for values in doubtful}
    if len(written) > 1:
        return None
    if delimiter == ";":
        usual = "," if written == {","} else None
    else:
        usual = "." if written == {"."} or delimiter == "," else None
    likely = _shown_mark(others) or usual
    # Beside 934, 1,770 is not 1.77.
    spreads = {mark: _spread([values.get(mark) or max(values.values()) for values in column]) for mark in MARKS}
    closer = min(spreads, key=spreads.__getitem__)
    if CLEARLY_CLOSER * spreads[closer] > max(spreads.values()):
        return likely
    return closer if likely in (None, closer) else None


def _spread(values: Sequence[float]) -> float:
    return max(values) / min(values)
