"""A table as a program prints it: in columns that are lined up with spaces, with or without a drawn frame."""

import itertools
import re
from collections.abc import Container, Iterator

from scaling.sheets.grid import MOST_TITLE_LINES, Grid, IsHeader, Line
from scaling.sheets.text import InputFile

# A cell may hold single spaces, as in "60.0 s", unless those are all that parts the columns.
_CELL_PATTERNS = (re.compile(r"\S+(?: \S+)*"), re.compile(r"\S+"))
_FRAME = re.compile("[\u2500-\u257f]")
_SEPARATOR = re.compile(r"[;|\t]|,(?!\d)|(?<!\d),")  # but no comma inside a number
_RULE = re.compile(r"[\s=+-]*")


def read_aligned_grid(file: InputFile, is_header: IsHeader, skipped: Container[int] = ()) -> Grid | None:
    """Return the grid under the first line that `is_header` knows and that a row with figures fits, or None."""
    start = list(itertools.islice(_filled_lines(file, skipped), MOST_TITLE_LINES))
    for (number, line), (_, next_line) in itertools.pairwise(start):
        if _SEPARATOR.search(re.sub(r"\(.*?\)", "", line + next_line)):
            continue
        for pattern in _CELL_PATTERNS:
            names = list(pattern.finditer(line))
            header = [name[0] for name in names]
            first_row = _cells(next_line, names, pattern)
            if len(names) < 2 or len(first_row) < len(names):
                continue
            if any(re.match(r"~?\d", cell) for cell in first_row) and is_header(header):
                return Grid(" ", (number, header), _rows(file, skipped, number, names, pattern), recognised=True)
            break  # the line is cut rightly, and a finer cut would only find words in its names
    return None


def _filled_lines(file: InputFile, skipped: Container[int]) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(file.lines(), start=1):
        unframed = _FRAME.sub(" ", line)
        if number not in skipped and not _RULE.fullmatch(unframed):
            yield number, unframed


def _rows(
    file: InputFile, skipped: Container[int], header_line: int, names: list[re.Match[str]], pattern: re.Pattern[str]
) -> Iterator[Line]:
    for number, line in _filled_lines(file, skipped):
        if number > header_line:
            yield number, _cells(line, names, pattern)


def _cells(line: str, names: list[re.Match[str]], pattern: re.Pattern[str]) -> list[str]:
    """Return a cell for each name, or the whole line as one cell where they cannot be matched.

    An empty cell leaves no separator, so in a line with too few, each must stand under exactly one name.
    """
    found = list(pattern.finditer(line))
    if len(found) > 1 and found[0].start() == 0 and found[0][0].isdecimal() and found[0].end() < names[0].start():
        is_index = len(found) > len(names) or _overlap(found[1], names[0])  # as pandas prints one
        if is_index:
            del found[0]
    if len(found) == len(names):
        return [cell[0] for cell in found]
    if len(found) > len(names):
        return [line.strip()]
    cells = [""] * len(names)
    for cell in found:
        above = [index for index, name in enumerate(names) if _overlap(cell, name)]
        if len(above) != 1 or cells[above[0]]:
            return [line.strip()]
        cells[above[0]] = cell[0]
    return cells


def _overlap(cell: re.Match[str], name: re.Match[str]) -> bool:
    return cell.start() < name.end() and name.start() < cell.end()
