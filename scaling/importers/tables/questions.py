"""The refusals whose flags depend on what the cells hold. A flag is offered only if the cells suit it."""

import contextlib
import re
from collections.abc import Sequence

from scaling.errors import UsageError
from scaling.importers.tables.advice import WHEN_ROLE_HOLDS, choices, column_flags, counts_flag, skip_flag
from scaling.importers.tables.headers import COUNTS, MEASURES, NAMING, RATIOS, meaning_of
from scaling.importers.tables.shape import DERIVED_NAMES
from scaling.importers.tables.values import BadCell, Column, bare_figures, holds, read_counts, read_values

MAX_OFFERED, MAX_CHECKED_ROWS = 8, 1000
_FIGURES = (*MEASURES, "efficiency")


def no_count(columns: Sequence[Column]) -> UsageError:
    """Return the refusal of a table in which no column is known to count GPUs."""
    answers = {}
    free = [column for column in columns if column.role not in _FIGURES]
    counting = [column for column in free if not _unreadable_rows(column.taken_as("gpus"))]
    for column in counting[:MAX_OFFERED]:
        answers[column_flags([column.name], "gpus")] = "that is the count"
    answers[counts_flag(len(columns[0].cells))] = "no column has it, with each row's count for N"
    names = ", ".join(column.name for column in columns)
    return UsageError(
        f"{columns[0].sheet.path} has no count of GPUs among its columns ({names:.200}). Say {choices(answers)}. "
        "To set hardware side by side, use python -m scaling.compare."
    )


def no_node_size(nodes: Column, columns: Sequence[Column]) -> UsageError:
    """Return the refusal of a table that counts nodes, and not their GPUs."""
    answers = {"--gpus-per-node N": "each has N"}
    node_counts = read_counts(nodes)
    unknown = [column.taken_as("gpus") for column in columns if column.role in ("unknown", "setting")]
    for column in [column for column in unknown if not _unreadable_rows(column)][:MAX_OFFERED]:
        with contextlib.suppress(UsageError):
            if all(gpus % count == 0 for gpus, count in zip(read_counts(column), node_counts, strict=True)):
                answers[column_flags([column.name], "gpus")] = "that counts the GPUs of all nodes"
    return UsageError(f"{nodes.sheet.path} does not say how many GPUs a node has. Say {choices(answers)}.")


def no_figure(columns: Sequence[Column], comparing: bool) -> UsageError:
    """Return the refusal of a table in which no column is known to hold a rate, a time or a speedup."""
    path = columns[0].sheet.path
    cause = f"{path} has no column that is surely a rate, a time or a speedup."
    roles: tuple[str, ...] = _FIGURES
    if comparing:
        roles = tuple(role for role in _FIGURES if role not in RATIOS)
        cause = f"{path} has no column that is surely a rate or a time, and speedups cannot compare hardware."
    free = [column for column in columns if column.role not in COUNTS and not column.stated]
    free.sort(key=lambda column: column.role != "unknown")
    suited = {column.name: [role for role in roles if holds(column, role)] for column in free}
    candidates = [column for column in free if suited[column.name]]
    if not candidates:
        return UsageError(f"{cause} Add one, under a header such as samples_per_s or seconds.")

    first = candidates[0]
    starred = [column for column in candidates if column.role == "unknown"]
    are_own = all(meaning_of(column.name).role == "unknown" and column.name not in DERIVED_NAMES for column in starred)
    if len(starred) > 1 and are_own and all(suited[column.name] == suited[first.name] for column in starred):
        name = "*"
        subject = f"For each of {_quoted(starred)},"
    else:
        name = first.name
        subject = f"For {first.name!r},"
    answers = {column_flags([name], role): WHEN_ROLE_HOLDS[role] for role in suited[first.name]}
    message = f"{cause} {subject} say {choices(answers)}."
    if len(candidates) > 1:
        message += f" To read other columns, or only some, give the flag for each by its name: {_quoted(candidates)}."
    return UsageError(message)


def bad_cell(error: BadCell) -> UsageError:
    """Return the refusal of a cell, with the flags that let the rest of the table be read."""
    column = error.column
    rows = sorted({error.index, *_unreadable_rows(column)})
    lines = {column.lines[index] for index in rows}
    others = [cell for cell, line in zip(column.cells, column.lines, strict=True) if line not in lines]
    leaves_rows = any(re.search(r"\w", cell) for cell in others)
    answers = {}
    if leaves_rows:
        answers[skip_flag(lines)] = "the table can do without that"
    if column.role in COUNTS:
        answers[counts_flag(len(column.cells))] = "you know each row's count of GPUs, N"
    else:
        if column.role in MEASURES and not leaves_rows:
            for role in MEASURES:
                if holds(column, role) and not (column.stated and role == column.role):
                    answers[column_flags([column.name], role)] = WHEN_ROLE_HOLDS[role]
        answers[column_flags([column.name], "ignore")] = "the column is not needed"
    return UsageError(f"{error} Correct it, or say {choices(answers)}.")


def _unreadable_rows(column: Column) -> list[int]:
    """Return the indices of the cells that make no sense in the column's role, even on their own."""
    if column.role in (*NAMING, "unknown"):
        return []
    if column.role in _FIGURES:
        column = bare_figures(column)
    rows = []
    for index, cell in enumerate(column.cells[:MAX_CHECKED_ROWS]):
        alone = column._replace(cells=[cell])
        try:
            if column.role in COUNTS:
                read_counts(alone)
            else:
                read_values(alone)
        except BadCell:
            rows.append(index)
        except UsageError:  # a question about it, which has flags of its own
            continue
    return rows


def _quoted(columns: Sequence[Column]) -> str:
    names = ", ".join(repr(column.name) for column in columns[:MAX_OFFERED])
    if len(columns) > MAX_OFFERED:
        return f"{names} and {len(columns) - MAX_OFFERED} more"
    return names
