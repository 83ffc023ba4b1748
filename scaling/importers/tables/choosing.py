"""Chooses the column to read, where several of a timing table's columns could serve."""

from collections.abc import Sequence
from typing import NamedTuple

from scaling.errors import UsageError
from scaling.importers.tables import questions
from scaling.importers.tables.advice import choices, column_flags
from scaling.importers.tables.column import Column
from scaling.importers.tables.description import ROLE_PHRASES
from scaling.importers.tables.headers import MEASURES, PER_STEP, SAMPLE_RATES
from scaling.importers.tables.values import has_figure


class _Preference(NamedTuple):
    """A sort key for columns of measurements. Those with the lowest key are read."""

    lacks_exact_name: bool  # or is indirect, whatever its name
    is_indirect: bool  # a speedup or a figure for each step, which say less than a rate or a time
    has_guessed_variant: bool
    measure_index: int  # in MEASURES


def column_with_role(columns: Sequence[Column], *roles: str) -> Column | None:
    """Return the one column that has any of these roles and is not empty, or None.

    Of several, the user's choice wins, and then one that is named exactly as a role. If several remain, refuse.
    """
    candidates = [column for column in columns if column.role in roles and any(column.cells)]
    stated = [column for column in candidates if column.stated]
    if stated:
        candidates = stated
    exactly_named = [column for column in candidates if column.name.removeprefix("params.").casefold() in roles]
    if exactly_named:
        candidates = exactly_named
    if len(candidates) > 1:
        raise _same_role_error(candidates)
    return candidates[0] if candidates else None


def _same_role_error(candidates: Sequence[Column]) -> UsageError:
    """Return the error for several columns that could have the same meaning, with the flags that choose each."""
    answers = {}
    for column in candidates[: questions.MAX_OFFERED]:
        flags = column_flags([column.name], column.role)
        if column.stated:  # The user gave the others the role too, and must take that back.
            flags += " " + column_flags([other.name for other in candidates if other is not column], "ignore")
        answers[flags] = "that is the one"
    first, second = candidates[:2]
    cause = f"{first.name!r} and {second.name!r} could each be {ROLE_PHRASES[first.role]}"
    return UsageError(f"{first.sheet.path}: {cause}. Say {choices(answers)}.")


def has_exact_name(column: Column) -> bool:
    """Return whether the column is named `samples_per_s`, `seconds` or `speedup`, and has that very role."""
    name = column.name.removeprefix("metrics.").casefold()
    return name in ("samples_per_s", "seconds", "speedup") and name == column.role


def figure_columns(columns: Sequence[Column], comparing: bool) -> dict[str, Column]:
    """Choose the columns of measurements to read, and return them by variant: the "FP32" of "Throughput (FP32)".

    The most reliable kind of column wins. Several of that kind are all returned if their variants differ, and a single
    column is returned under "". Efficiencies are read only if the user names them and there is nothing else.
    `comparing` says that hardware is compared. Raise a UsageError if no column will do.
    """
    candidates = [column for column in columns if column.role in MEASURES and any(column.cells)]
    if comparing:  # A speedup cannot compare hardware.
        candidates = [column for column in candidates if column.role != "speedup"]
    best = _most_reliable(candidates)
    if best:
        return best

    efficiencies = [column for column in columns if column.role == "efficiency" and column.stated]
    if comparing or not efficiencies:
        raise questions.no_figure_error(columns, comparing)
    if len(efficiencies) == 1:
        return {"": efficiencies[0]}
    return {column.name: column for column in efficiencies}


def _most_reliable(candidates: Sequence[Column]) -> dict[str, Column]:
    """Return the most reliable columns of measurements, or an empty dict if none can be trusted.

    Several are keyed by their variant, which is the "FP32" of "Throughput (FP32)". A single one is keyed by "".
    """
    with_numbers = [column for column in candidates if any(map(has_figure, column.cells))]
    preferences_best_first = sorted({_preference(column) for column in with_numbers})
    for preference in preferences_best_first:
        tied = [column for column in candidates if _preference(column) == preference]
        first = tied[0]
        if len(tied) > 1:
            by_variant = _by_variant(tied)
            variants_are_distinct = len(by_variant) == len(tied)
            if variants_are_distinct:
                return by_variant
            chosen = column_with_role(tied, first.role)  # This picks one of them, or asks the user to.
            return {"": chosen or first}
        # A lone column with extra words, such as "queue time", may measure something else, unless it is a throughput.
        may_measure_something_else = preference.has_guessed_variant and first.role not in SAMPLE_RATES
        if not may_measure_something_else:
            return {"": first}
    return {}


def _preference(column: Column) -> _Preference:
    """Return a sort key for a column of measurements, which is lowest for the column that should be read.

    Exact names such as `seconds` come first. Speedups and per-step values come after rates and total times. A header
    with extra words, such as "queue time", comes after a plain one, unless the user chose it.
    """
    is_indirect = column.role in ("speedup", *PER_STEP)
    return _Preference(
        lacks_exact_name=is_indirect or not has_exact_name(column),
        is_indirect=is_indirect,
        has_guessed_variant=bool(column.meaning.variant) and not column.stated,
        measure_index=MEASURES.index(column.role),
    )


def _by_variant(columns: Sequence[Column]) -> dict[str, Column]:
    """Return the columns by variant, which is the extra words in a header: the "FP32" of "Throughput (FP32)".

    Two columns with the same variant collapse into one entry. A column that the user chose (`stated`) is keyed by its
    name if it has no variant. If the user chose them all and their variants clash, all are keyed by their names.
    """
    by_variant = {}
    for column in columns:
        variant = column.meaning.variant
        if not variant and column.stated:
            variant = column.name
        by_variant[variant] = column
    if len(by_variant) < len(columns) and all(column.stated for column in columns):
        return {column.name: column for column in columns}
    return by_variant
