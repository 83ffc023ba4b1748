"""Finds a timing table in its file, and gives its columns their roles."""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from scaling.errors import UsageError
from scaling.importers.tables import roles, shape
from scaling.importers.tables.column import Column, Sheet
from scaling.importers.tables.headers import MEASURES, NAMING, SECONDS, TOTAL_COUNTS, meaning_of
from scaling.importers.tables.lines import data_lines
from scaling.importers.tables.roles import TableOptions
from scaling.sheets.aligned import read_aligned_grid
from scaling.sheets.grid import MAX_COLUMNS, Grid, IsHeader, Line, count_filled, read_grid
from scaling.sheets.numbers import NUMBER, Exact, Readings, readings
from scaling.sheets.text import InputFile, NotText

MAX_BYTES = 10_000_000
MAX_OTHER_NUMBERS = 1000  # that are looked at for the table's decimal mark
MAX_NUMBER_LENGTH = 30
_BETWEEN_WORDS = re.compile(r"[\s_()\[\]]")  # in "time_s" and "Time [s]"
_NUMBER_WITH_UNIT = re.compile(rf"(?P<number>{NUMBER})(?: ?[%x\u00d7]| [^\W\d]\D*)?")  # "93%", "1,5 h"; not "1.3B"


def read_columns(path: Path, options: TableOptions) -> tuple[list[Column], list[int]]:
    """Return the table's columns with their roles, and the numbers of the lines that were passed over."""
    try:
        grid = _find_grid(InputFile(path, MAX_BYTES, "a table of timings"), options)
        if count_filled(grid.names) < 2 and not options.counts:
            raise UsageError(f"{path} has no line of two cells or more. A table has a header such as gpus,seconds.")
        grid = _with_units_in_header(grid)
        lines, passed_over = data_lines(
            path,
            grid,
            is_header=lambda cells: is_full_header(cells, options),
            has_role=lambda name: options.role_of(name) is not None,
        )
    except NotText as error:
        raise UsageError(f"{error} A table is CSV, Markdown or xlsx, with a header such as gpus,seconds.") from error
    numbers = list(itertools.islice(_numbers_in(lines), MAX_OTHER_NUMBERS))
    sheet = Sheet(path, options.decimal_mark, numbers, grid.delimiter)
    columns = roles.assign_roles(shape.columns_of(sheet, grid.header, lines), options)
    roles.check_stated_names(columns, grid.names, options)
    return columns, passed_over


def _find_grid(file: InputFile, options: TableOptions) -> Grid:
    """Find the header of a timing table in the file, and return the grid of cells that starts there.

    Look first for a header that names both a number of GPUs and a measurement, and then for one that names either. A
    text file is tried with delimiters, and then as columns aligned by spaces. If no such header is found, return a best
    guess, so that the caller can name the columns in its error.
    """
    tests: list[IsHeader] = [
        lambda cells: is_full_header(cells, options),
        lambda cells: _is_partial_header(cells, options),
    ]
    for is_header in tests:
        grid = read_grid(file, is_header, options.sheet, options.skipped_lines)
        if grid.recognised:  # Some line passed `is_header`.
            return grid
        if not file.is_workbook:
            aligned = read_aligned_grid(file, is_header, options.skipped_lines)
            if aligned:
                return aligned
    if file.is_workbook:
        return grid
    return read_aligned_grid(file, _has_only_names, options.skipped_lines) or grid


def is_full_header(cells: list[str], options: TableOptions) -> bool:
    """Return whether a line names both a number of GPUs and a measurement, or is like "Model | 1 GPU | 8 GPUs"."""
    named_roles = _roles_in(cells, options)
    has_count = not named_roles.isdisjoint(TOTAL_COUNTS)
    if options.comparing and not named_roles.isdisjoint(NAMING):  # Hardware may stand in the place of a count.
        has_count = True
    has_figure = not named_roles.isdisjoint(MEASURES) or options.role_of("*") in MEASURES
    return (has_count and has_figure) or bool(shape.counts_in_header(cells[:MAX_COLUMNS]))


def _is_partial_header(cells: list[str], options: TableOptions) -> bool:
    """Return whether a line has several words and no numbers, and names a number of GPUs or a measurement."""
    if not _has_only_names(cells):
        return False
    # A cell such as "938 img/s" is a figure, and not the header of a rate.
    names = [cell for cell in cells if cell and (options.role_of(cell) or not cell[0].isdigit())]
    return not _roles_in(names, options).isdisjoint((*TOTAL_COUNTS, *MEASURES))


def _roles_in(header: list[str], options: TableOptions) -> set[str]:
    """Return the roles that these headers would give their columns, by the user's flags or by their words."""
    return {options.role_of(name) or meaning_of(name).role for name in header[:MAX_COLUMNS] if name}


def _with_units_in_header(grid: Grid) -> Grid:
    """If the first row holds units, such as "(min)", return the grid with that row merged into its header.

    Otherwise return the grid with the same rows. Just skipping a row of units would make minutes pass for seconds.
    """
    first_row = next(grid.rows, None)
    if first_row is None:
        return grid
    header_number, names = grid.header
    _, cells = first_row
    units = {}
    for index, cell in enumerate(cells[: len(names)]):
        unit = cell.strip("()[]")
        if names[index] and (unit.lower() in SECONDS or meaning_of(unit).role in MEASURES):
            units[index] = unit
    has_numbers = any(cell[:1].isdigit() for cell in cells)
    # Under a header such as "1 GPU | 8 GPUs", a unit in a row is that row's name.
    is_row_of_units = bool(units) and not has_numbers and not shape.counts_in_header(names)
    if not is_row_of_units:
        return replace(grid, rows=itertools.chain([first_row], grid.rows))  # It is an ordinary row: put it back.

    joined = list(names)
    for index, unit in units.items():
        header_has_unit = unit.casefold() in _BETWEEN_WORDS.split(names[index].casefold())
        if not header_has_unit:
            joined[index] = f"{names[index]} ({unit})"
    return replace(grid, header=(header_number, joined))


def _has_only_names(cells: list[str]) -> bool:
    """Return whether the line has two cells or more, and none of them is a number."""
    names = [cell for cell in cells if cell]
    return len(names) > 1 and not any(bool(readings(name)) for name in names)


def _numbers_in(lines: Sequence[Line]) -> Iterator[Readings]:
    """Yield the possible values, by decimal mark, of each cell that holds a number as text, with or without a unit.

    They may show which decimal mark the table uses. An `Exact` cell was stored as a number, and cannot show that.
    """
    for _, cells in lines:
        for cell in cells:
            if len(cell) >= MAX_NUMBER_LENGTH or isinstance(cell, Exact):
                continue
            match = _NUMBER_WITH_UNIT.fullmatch(cell)
            if match and readings(match["number"]):
                yield readings(match["number"])
