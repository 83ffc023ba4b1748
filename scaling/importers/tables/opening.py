"""Finds a timing table in its file, and gives its columns their roles."""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from scaling.errors import UsageError
from scaling.importers.tables import roles, shape
from scaling.importers.tables.headers import MEASURES, SECONDS, meaning_of
from scaling.importers.tables.roles import TableOptions
from scaling.importers.tables.values import Column, Sheet
from scaling.sheets.aligned import read_aligned_grid
from scaling.sheets.grid import Grid, IsHeader, Line, read_grid
from scaling.sheets.numbers import NUMBER, Exact, readings
from scaling.sheets.text import InputFile, NotText

MAX_BYTES = 10_000_000
MAX_OTHER_NUMBERS = 1000  # that are looked at for the table's decimal mark
_NUMBER_WITH_UNIT = re.compile(rf"({NUMBER})(?: ?[%x\u00d7]| [^\W\d]\D*)?")  # but no name, such as 1.3B


def read_columns(path: Path, options: TableOptions) -> tuple[list[Column], list[int]]:
    """Return the table's columns with their roles, and the numbers of the lines that were passed over."""
    try:
        grid = _find_grid(InputFile(path, MAX_BYTES, "a table of timings"), options)
        if sum(map(bool, grid.header[1])) < 2 and not options.counts:
            raise UsageError(f"{path} has no line of two cells or more. A table has a header such as gpus,seconds.")
        grid = _with_units_in_header(grid)
        lines, passed_over = shape.data_lines(
            path,
            grid,
            is_header=lambda cells: roles.is_header(cells, options),
            has_role=lambda name: options.role_of(name) is not None,
        )
    except NotText as error:
        raise UsageError(f"{error} A table is CSV, Markdown or xlsx, with a header such as gpus,seconds.") from error
    numbers = list(itertools.islice(_numbers_in(lines), MAX_OTHER_NUMBERS))
    sheet = Sheet(path, options.decimal_mark, numbers, grid.delimiter)
    columns = roles.with_roles(shape.columns_of(sheet, grid.header, lines), options)
    roles.check_names(columns, grid.header[1], options)
    return columns, passed_over


def _find_grid(file: InputFile, options: TableOptions) -> Grid:
    """Return the grid under a header with a count and a figure, or else with one of them, or else the likeliest."""
    tests: list[IsHeader] = [
        lambda cells: roles.is_header(cells, options),
        lambda cells: roles.is_partial_header(cells, options),
    ]
    for is_header in tests:
        grid = read_grid(file, is_header, options.sheet, options.skipped_lines)
        if grid.recognised:
            return grid
        aligned = None if file.is_workbook else read_aligned_grid(file, is_header, options.skipped_lines)
        if aligned:
            return aligned
    if file.is_workbook:
        return grid
    return read_aligned_grid(file, _has_only_names, options.skipped_lines) or grid


def _with_units_in_header(grid: Grid) -> Grid:
    """Join a row of units to the header above it. Leaving it out would turn minutes into seconds."""
    number, names = grid.header
    first_rows = list(itertools.islice(grid.rows, 1))
    cells = first_rows[0][1] if first_rows else []
    units = {}
    for index, cell in enumerate(cells[: len(names)]):
        unit = cell.strip("()[]")
        if names[index] and (unit.lower() in SECONDS or meaning_of(unit).role in MEASURES):
            units[index] = unit
    if not units or any(cell[:1].isdigit() for cell in cells) or shape.counts_in(names):
        return replace(grid, rows=itertools.chain(first_rows, grid.rows))
    joined = list(names)
    for index, unit in units.items():
        if unit.casefold() not in re.split(r"[\s_()\[\]]", names[index].casefold()):
            joined[index] = f"{names[index]} ({unit})"
    return replace(grid, header=(number, joined))


def _has_only_names(cells: list[str]) -> bool:
    names = [cell for cell in cells if cell]
    return len(names) > 1 and not any(readings(name) for name in names)


def _numbers_in(lines: Sequence[Line]) -> Iterator[dict[str, float]]:
    """Yield the readings of each number that was typed as text, since it may show the table's decimal mark."""
    for _, cells in lines:
        for cell in cells:
            if len(cell) >= 30 or isinstance(cell, Exact):
                continue
            found = _NUMBER_WITH_UNIT.fullmatch(cell)
            if found and readings(found[1]):
                yield readings(found[1])
