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


class _Rank(NamedTuple):
    """Orders the columns of figures. Those with the lowest rank are read."""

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
    """Return the refusal of columns that could each have the same role, with the flags that choose each of them."""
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
    """Return the columns whose figures make the curves, by variant. A single column has the variant "".

    Efficiencies are read only if the user names them and there is nothing else. Refuse a table with no figures.
    """
    candidates = [column for column in columns if column.role in MEASURES and any(column.cells)]
    if comparing:  # A speedup cannot compare hardware.
        candidates = [column for column in candidates if column.role != "speedup"]
    ranks = {_rank(column) for column in candidates if any(map(has_figure, column.cells))}
    for rank in sorted(ranks):
        peers = [column for column in candidates if _rank(column) == rank]
        first = peers[0]
        if len(peers) > 1:
            by_variant = _by_variant(peers)
            if len(by_variant) == len(peers):
                return by_variant
            return {"": column_with_role(peers, first.role) or first}
        if first.role in SAMPLE_RATES or not rank.has_guessed_variant:  # "queue time" alone is not the training's.
            return {"": first}

    efficiencies = [column for column in columns if column.role == "efficiency" and column.stated]
    if comparing or not efficiencies:
        raise questions.no_figure_error(columns, comparing)
    if len(efficiencies) == 1:
        return {"": efficiencies[0]}
    return {column.name: column for column in efficiencies}


def _rank(column: Column) -> _Rank:
    """Return a key that is lowest for the column of figures that is surest to be the right one."""
    is_indirect = column.role in ("speedup", *PER_STEP)
    return _Rank(
        lacks_exact_name=is_indirect or not has_exact_name(column),
        is_indirect=is_indirect,
        has_guessed_variant=bool(column.meaning.variant) and not column.stated,
        measure_index=MEASURES.index(column.role),
    )


def _by_variant(columns: Sequence[Column]) -> dict[str, Column]:
    """Return the columns by variant, so that two with the same variant collapse into one entry.

    A column that the user chose goes by its name if it has no variant. If the user chose them all and their variants
    clash, they all go by their names.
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
