"""Tells the user how a timing table's columns were read."""

from collections import defaultdict
from collections.abc import Sequence

from scaling.importers.tables.column import Column, names_of
from scaling.importers.tables.headers import RATES, ROLES, SECONDS
from scaling.sheets.numbers import readings

MAX_LISTED = 10
ROLE_PHRASES = {role: f"the {role.replace('_', ' ')}" for role in ROLES} | {
    "gpus": "the count",
    "samples_per_s": "the rate of all GPUs together",
    "samples_per_s_per_gpu": "the rate of each GPU",
    "seconds": "the time",
    "efficiency": "a check on the speedups",
    "step_seconds": "the time of a step",
    "steps_per_s": "the rate of steps",
    "batch_size": "the batch of each GPU",
    "sync_seconds": "the part of a step spent waiting for the all-reduce",
}
_UNIT_NAMES = {seconds: name for name, seconds in SECONDS.items()}  # the last spelling of each, such as "minutes"


def describe_reading(
    read: Sequence[Column], unread: Sequence[Column], passed_over: Sequence[int], *, weak: bool, has_unit_column: bool
) -> list[str]:
    """Return phrases such as "'GPUs' is the count" for the columns that were read, and then what was left out."""
    names_by_phrase = defaultdict[str, list[str]](list)
    for column in sorted(read, key=lambda column: ROLES.index(column.role)):
        names = names_by_phrase[_role_phrase(column, weak, has_unit_column)]
        if repr(column.name) not in names:
            names.append(repr(column.name))

    phrases = []
    for phrase, names in names_by_phrase.items():
        verb = "are each" if len(names) > 1 else "is"
        phrases.append(f"{_short_list(names)} {verb} {phrase}")
    if unread:
        phrases.append(f"not read: {', '.join(names_of(unread)):.300}")
    if passed_over:
        phrases.append(f"passed over: line {_short_list(passed_over)}")
    return phrases


def _role_phrase(column: Column, weak: bool, has_unit_column: bool) -> str:
    """Return what the column was taken for, with its unit and scale: "the time of a step, in milliseconds"."""
    if column.role == "efficiency" and column.stated:
        return "the scaling efficiency"
    phrase = ROLE_PHRASES[column.role]
    if column.role == "seconds":
        phrase += " for the same work on each GPU" if weak else " for the same work at every count"

    unit = _UNIT_NAMES.get(column.meaning.unit or 1, "")
    if column.role in ("seconds", "step_seconds"):
        # The assumed unit is worth naming only if some cell is a plain number, with no unit of its own.
        has_bare_numbers = not has_unit_column and any(bool(readings(cell)) for cell in column.cells)
        if has_bare_numbers:
            phrase += f", in {unit}"
    elif column.role in RATES and unit != "seconds":
        phrase += f", per {unit.removesuffix('s')}"
    if column.meaning.scale != 1:
        phrase += f", times {column.meaning.scale:,.10g}"
    return phrase


def _short_list(items: Sequence[object]) -> str:
    """Join the first items with commas, and add "and more" if some were left out."""
    text = ", ".join(map(str, items[:MAX_LISTED]))
    if len(items) > MAX_LISTED:
        text += " and more"
    return text
