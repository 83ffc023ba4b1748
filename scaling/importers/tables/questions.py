"""The refusals whose flags depend on what the cells hold. A flag is offered only if the cells suit it."""

import contextlib
import re
from collections.abc import Sequence

from scaling.errors import UsageError
from scaling.importers.tables.advice import WHEN_ROLE_HOLDS, choices, column_flags, counts_flag, skip_flag
from scaling.importers.tables.column import BadCell, Column
from scaling.importers.tables.headers import COUNTS, FIGURES, MEASURES, NAMING, RATIOS, meaning_of
from scaling.importers.tables.shape import DERIVED_NAMES
from scaling.importers.tables.values import bare_figures, read_counts, read_values, suits_role

MAX_OFFERED = 8  # columns that one message offers
MAX_CHECKED_ROWS = 1000
_LETTER_OR_DIGIT = re.compile(r"\w")


def no_count_error(columns: Sequence[Column]) -> UsageError:
    """Return the error for a table with no known column of GPU counts. It offers each column that could be one."""
    answers = {}
    available = [column for column in columns if column.role not in FIGURES]
    counting = [column for column in available if not _unreadable_rows(column.taken_as("gpus"))]
    for column in counting[:MAX_OFFERED]:
        answers[column_flags([column.name], "gpus")] = "that is the count"
    answers[counts_flag(len(columns[0].cells))] = "no column has it, with each row's count for N"
    names = ", ".join(column.name for column in columns)
    return UsageError(
        f"{columns[0].sheet.path} has no count of GPUs among its columns ({names:.200}). Say {choices(answers)}. "
        "To set hardware side by side, use python -m scaling.compare."
    )


def no_node_size_error(nodes: Column, columns: Sequence[Column]) -> UsageError:
    """Return the error for a table that counts nodes, but does not say how many GPUs they have.

    It offers --gpus-per-node, and any unread column that could be the total of GPUs: one whose values are all multiples
    of their rows' nodes.
    """
    answers = {"--gpus-per-node N": "each has N"}
    node_counts = read_counts(nodes)
    unknown = [column.taken_as("gpus") for column in columns if column.role in ("unknown", "setting")]
    counting = [column for column in unknown if not _unreadable_rows(column)]
    for column in counting[:MAX_OFFERED]:
        with contextlib.suppress(UsageError):
            if all(gpus % count == 0 for gpus, count in zip(read_counts(column), node_counts, strict=True)):
                answers[column_flags([column.name], "gpus")] = "that counts the GPUs of all nodes"
    return UsageError(f"{nodes.sheet.path} does not say how many GPUs a node has. Say {choices(answers)}.")


def no_figure_error(columns: Sequence[Column], comparing: bool) -> UsageError:
    """Return the error for a table in which no column is known to hold a rate, a time or a speedup.

    It offers a --column flag for each meaning (role) that the likeliest column's cells could have. If several unknown
    columns could have the same ones, the flag names them all with "*". `comparing` rules out speedups.
    """
    path = columns[0].sheet.path
    cause = f"{path} has no column that is surely a rate, a time or a speedup."
    roles: tuple[str, ...] = FIGURES
    if comparing:
        roles = tuple(role for role in FIGURES if role not in RATIOS)
        cause = f"{path} has no column that is surely a rate or a time, and speedups cannot compare hardware."
    available = [column for column in columns if column.role not in COUNTS and not column.stated]
    available.sort(key=lambda column: column.role != "unknown")  # Those of unknown meaning come first.
    suited_roles = {}
    for column in available:
        suited_roles[column.name] = [role for role in roles if suits_role(column, role)]
    candidates = [column for column in available if suited_roles[column.name]]
    if not candidates:
        return UsageError(f"{cause} Add one, under a header such as samples_per_s or seconds.")

    first = candidates[0]
    unknown = [column for column in candidates if column.role == "unknown"]
    suit_same_roles = all(suited_roles[column.name] == suited_roles[first.name] for column in unknown)
    if len(unknown) > 1 and suit_same_roles and all(map(_is_covered_by_wildcard, unknown)):
        name = "*"
        subject = f"For each of {_quoted_names(unknown)},"
    else:
        name = first.name
        subject = f"For {first.name!r},"
    answers = {column_flags([name], role): WHEN_ROLE_HOLDS[role] for role in suited_roles[first.name]}
    message = f"{cause} {subject} say {choices(answers)}."
    if len(candidates) > 1:
        message += (
            f" To read other columns, or only some, give the flag for each by its name: {_quoted_names(candidates)}."
        )
    return UsageError(message)


def _is_covered_by_wildcard(column: Column) -> bool:
    """Return whether `--column '*=ROLE'` applies to the column: its header is unknown, and was not made up by us."""
    return meaning_of(column.name).role == "unknown" and column.name not in DERIVED_NAMES


def bad_cell_error(error: BadCell) -> UsageError:
    """Return the error for an unreadable cell, extended with the flags that would let the rest of the table be read.

    It offers to skip the bad lines, if any data would be left. For a column of counts it offers --counts, and for any
    other to ignore the column. If no measurement in the column can be read, it also offers other meanings.
    """
    column = error.column
    bad_rows = {error.index, *_unreadable_rows(column)}
    bad_lines = {column.lines[index] for index in bad_rows}
    others = [cell for cell, line in zip(column.cells, column.lines, strict=True) if line not in bad_lines]
    leaves_rows = any(_LETTER_OR_DIGIT.search(cell) for cell in others)
    answers = {}
    if leaves_rows:
        answers[skip_flag(bad_lines)] = "the table can do without that"
    if column.role in COUNTS:
        answers[counts_flag(len(column.cells))] = "you know each row's count of GPUs, N"
    else:
        if column.role in MEASURES and not leaves_rows:
            for role in MEASURES:
                is_stated_already = column.stated and role == column.role
                if suits_role(column, role) and not is_stated_already:
                    answers[column_flags([column.name], role)] = WHEN_ROLE_HOLDS[role]
        answers[column_flags([column.name], "ignore")] = "the column is not needed"
    return UsageError(f"{error} Correct it, or say {choices(answers)}.")


def _unreadable_rows(column: Column) -> list[int]:
    """Return the indices of the cells that cannot be parsed as what the column holds, when each is tried alone.

    Any text is valid in a column of names, or of unknown meaning. Only the first MAX_CHECKED_ROWS cells are tried.
    """
    if column.role in (*NAMING, "unknown"):
        return []
    if column.role in FIGURES:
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
        except UsageError:  # The cell is only ambiguous, as "1,500" is, and another error asks about that.
            continue
    return rows


def _quoted_names(columns: Sequence[Column]) -> str:
    """Return the names of the first columns in quotes, and how many more there are."""
    names = ", ".join(repr(column.name) for column in columns[:MAX_OFFERED])
    if len(columns) > MAX_OFFERED:
        return f"{names} and {len(columns) - MAX_OFFERED} more"
    return names
