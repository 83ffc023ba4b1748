"""Picks the lines of a grid that hold data, and refuses lines that would be misread."""

import itertools
import re
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

from scaling.errors import UsageError
from scaling.importers.tables.advice import choices, column_flags, skip_flag
from scaling.importers.tables.headers import NAMING, is_mlflow_export, meaning_of
from scaling.importers.tables.shape import counts_in_header
from scaling.importers.tables.values import FAILED
from scaling.sheets.grid import Grid, IsHeader, Line, count_filled, filled_width, is_remark

MAX_ROWS = 100_000
# The status of a run that succeeded: "ok", "FINISHED", the exit code "0", or an empty cell.
_SUCCEEDED = re.compile(r"(?i)|ok|done|success(ful)?|succeeded|finished|completed?|passed|pass|true|0")


def data_lines(
    path: Path, grid: Grid, *, is_header: IsHeader | None = None, has_role: Callable[[str], bool] | None = None
) -> tuple[list[Line], list[int]]:
    """Return the grid's lines of data, and the numbers of the lines passed over, such as comments and failed runs.

    Raise a UsageError for too many rows or none, a second table, an unclear status, or a cell with no header.

    Only a command that has the flags --skip-lines and --column passes the two functions, and the errors then suggest
    those flags. `is_header` tests whether a line is a header. `has_role` tests whether --column names a column.
    """
    _, header = grid.header
    lines = list(itertools.islice(grid.rows, MAX_ROWS + 1))
    if len(lines) > MAX_ROWS:
        raise UsageError(f"{path} has over {MAX_ROWS:,} rows, too many for a table of timings.")
    footers = _footer_numbers(lines, header)
    body = lines[: len(lines) - len(footers)]
    kept, passed_over = _separate_data_lines(path, header, body, offers_flags=bool(is_header))
    if not kept:
        raise UsageError(f"{path} has a header and no rows. Add a row for each GPU count.")

    if is_header:
        _check_one_table(path, grid.header, kept, is_header)
    for index in _status_indices(header):
        user_gave_role = has_role is not None and has_role(header[index])  # Then it is not read as a status.
        if not user_gave_role:
            _check_statuses(path, header[index], index, kept, offers_flags=bool(has_role))
    _check_widths(path, header, kept, offers_flags=bool(is_header))
    return kept, sorted(passed_over + footers)


def _footer_numbers(lines: Sequence[Line], header: list[str]) -> list[int]:
    """Return the line numbers of the footnotes at the end of a table, from the last line upwards."""
    numbers = []
    for number, cells in reversed(lines):
        if not _is_footer(cells, header):
            break
        numbers.append(number)
    return numbers


def _is_footer(cells: list[str], header: list[str]) -> bool:
    """Return whether a line is a footnote: it has just one filled cell, which does not start with a digit."""
    text, *others = [cell for cell in cells if cell]
    if others or text[0].isdigit():
        return False
    # A single word in a line with as many cells as the header is no footnote, but a row whose numbers are missing.
    return len(cells) != len(header) or len(text.split()) > 1


def _separate_data_lines(
    path: Path, header: list[str], lines: Sequence[Line], *, offers_flags: bool
) -> tuple[list[Line], list[int]]:
    """Return the lines that hold data, padded to the header's width, and the numbers of the other lines.

    Those others are repeats of the header, comments and totals, rules such as "-----", failed runs, and MLflow's parent
    runs. Raise a UsageError if a second table starts. Its message names command-line flags if `offers_flags`.
    """
    first_cell_uses = Counter(cells[0] for _, cells in lines)
    starts_with_names = meaning_of(header[0]).role in NAMING
    status_indices = _status_indices(header)
    count_indices = []
    if is_mlflow_export(header):  # There a sweep's parent run has a line too, with no count.
        count_indices = [index for index, name in enumerate(header) if meaning_of(name).role == "gpus"]

    kept: list[Line] = []
    passed_over = []
    last_kept = None
    for number, written in lines:
        if written == header:
            # Right under a row, the header only shows that files were joined. After a gap, it starts another table.
            if last_kept is not None and last_kept < number - 1:
                raise _second_table_error(path, number, range(1, number), offers_flags=offers_flags)
            passed_over.append(number)
            continue
        cells = written + [""] * (len(header) - len(written))
        filled = [cell for cell in cells if cell]
        # A name that several rows of data share is a curve's, even if it is "mean" or starts with "#".
        has_shared_name = starts_with_names and cells[0] != "" and first_cell_uses[cells[0]] > 1
        is_curve_name = has_shared_name and len(filled) > 2  # A row of data has a name, a count and a measurement.
        is_comment = is_remark(filled[0]) and not is_curve_name
        is_rule = not "".join(cells).strip("-=")
        has_failed = any(FAILED.fullmatch(cells[index]) for index in status_indices)  # Its time would mislead.
        lacks_count = bool(count_indices) and not any(cells[index] for index in count_indices)
        if is_comment or is_rule or has_failed or lacks_count:
            passed_over.append(number)
        else:
            kept.append((number, cells))
            last_kept = number
    return kept, passed_over


def _status_indices(header: list[str]) -> list[int]:
    """Return the indices of the columns that say how each run ended."""
    return [index for index, name in enumerate(header) if name.lower() in ("status", "state")]


def _second_table_error(path: Path, line: int, first_table: range, *, offers_flags: bool) -> UsageError:
    """Return the refusal of a file in which a second table starts at `line`, after the lines in `first_table`."""
    way_out = "Join the two, with a label column"
    if offers_flags:
        answers = {f"--skip-lines {line}-": "you want the first", skip_flag(first_table): "the second"}
        way_out += f", or say {choices(answers)}"
    return UsageError(f"{path}, line {line} starts a second table. {way_out}.")


def _check_one_table(path: Path, header: Line, rows: Sequence[Line], is_header: IsHeader) -> None:
    """Raise a UsageError if a second table starts among the rows, either with a header or with a one-cell heading.

    Its rows would otherwise be taken for repeated measurements of the first table's.
    """
    header_number, names = header
    # In a table such as "Model | 1 GPU | 8 GPUs", digits do not mark a row as data, and one cell is not a heading.
    has_row_per_count = not counts_in_header(names)
    for number, cells in rows[1:]:
        filled = [cell for cell in cells if cell]
        is_data = has_row_per_count and any(cell[0].isdigit() for cell in filled)
        if is_data:
            continue
        is_heading = has_row_per_count and len(filled) == 1 and count_filled(names) > 1
        if is_heading:  # The rows under a heading still need the first header, so the advice must not skip it.
            rows_and_heading = range(header_number + 1, number + 1)
            raise _second_table_error(path, number, first_table=rows_and_heading, offers_flags=True)
        if len(filled) > 1 and is_header(cells):
            raise _second_table_error(path, number, first_table=range(1, number), offers_flags=True)


def _check_statuses(path: Path, name: str, index: int, rows: Sequence[Line], *, offers_flags: bool) -> None:
    """Refuse the first row whose status, in the column at `index`, is not a known word for success."""
    unclear = {number: cells[index] for number, cells in rows if not _SUCCEEDED.fullmatch(cells[index])}
    if not unclear:
        return
    line, status = next(iter(unclear.items()))
    way_out = "Write ok or failed"
    if offers_flags:
        answers = {column_flags([name], "ignore"): "all such runs succeeded"}
        alike = [number for number in unclear if unclear[number] == status]
        if len(alike) < len(rows):
            answers[skip_flag(alike)] = "that is a failure"
        way_out += f", or say {choices(answers)}"
    raise UsageError(f"{path}, line {line}: {name} is {status!r:.40}. {way_out}.")


def _check_widths(path: Path, header: list[str], rows: Sequence[Line], *, offers_flags: bool) -> None:
    """Refuse a row that has a cell to the right of the last header, unless that cell is a comment."""
    width = filled_width(header)
    too_wide = []
    for number, cells in rows:
        if any(cell and not cell.startswith("#") for cell in cells[width:]):
            too_wide.append(number)
    if not too_wide:
        return
    way_out = "Name its column, or put quotes around a number like 1,544"
    if offers_flags and len(too_wide) < len(rows):
        way_out += f", or say {skip_flag(too_wide)} if the table can do without that"
    raise UsageError(f"{path}, line {too_wide[0]} has a cell with no header. {way_out}.")
