"""A table as a program prints it: in columns that are lined up with spaces, with or without a drawn frame."""

import itertools
import re
from collections.abc import Container, Iterator

from scaling.sheets.grid import MAX_TITLE_LINES, Grid, IsHeader, Line
from scaling.sheets.text import InputFile

# A cell may hold single spaces, as in "60.0 s", unless those are all that parts the columns.
_CELL_PATTERNS = (re.compile(r"\S+(?: \S+)*"), re.compile(r"\S+"))
_FRAME = re.compile("[\u2500-\u257f]")  # the characters that draw boxes
_SEPARATOR = re.compile(r"[;|\t]|,(?!\d)|(?<!\d),")  # of another format; not the comma in "1,544"
_RULE = re.compile(r"[\s=+-]*")  # "+----+----+", or an empty line
_IN_BRACKETS = re.compile(r"\(.*?\)")  # "(FP16, AMP)"
_STARTS_WITH_NUMBER = re.compile(r"~?\d")  # "60.0 s", "~12"


def read_aligned_grid(file: InputFile, is_header: IsHeader, skipped: Container[int] = ()) -> Grid | None:
    """Return the table in a file whose columns are lined up with spaces, or None if it has no such table.

    The header is the first line that `is_header` accepts and that is followed by a row with a number in it. The lines
    whose numbers are in `skipped` are left out.
    """
    first_lines = list(itertools.islice(_filled_lines(file, skipped), MAX_TITLE_LINES))
    for (number, line), (_, next_line) in itertools.pairwise(first_lines):
        has_delimiter = _SEPARATOR.search(_IN_BRACKETS.sub("", line + next_line))
        if has_delimiter:  # These lines are in another format, such as CSV.
            continue
        # Cut at runs of two or more spaces first, and at single spaces only if that gives no columns.
        for pattern in _CELL_PATTERNS:
            names = list(pattern.finditer(line))
            header = [name[0] for name in names]
            first_row = _cut_line(next_line, names, pattern)
            has_matching_columns = len(names) >= 2 and len(first_row) >= len(names)
            if not has_matching_columns:
                continue
            row_has_number = any(_STARTS_WITH_NUMBER.match(cell) for cell in first_row)
            if row_has_number and is_header(header):
                rows = _rows_below(file, skipped, number, names, pattern)
                return Grid(" ", (number, header), rows, recognised=True)
            break  # The line has columns, but is no header. A finer cut would only split its cells into words.
    return None


def _filled_lines(file: InputFile, skipped: Container[int]) -> Iterator[tuple[int, str]]:
    """Yield each line with its number, with spaces in place of any box-drawing characters.

    Leave out empty lines, dividing lines such as `+---+`, and those whose numbers are in `skipped`.
    """
    for number, line in enumerate(file.lines(), start=1):
        unframed = _FRAME.sub(" ", line)
        if number not in skipped and not _RULE.fullmatch(unframed):
            yield number, unframed


def _rows_below(
    file: InputFile, skipped: Container[int], header_line: int, names: list[re.Match[str]], pattern: re.Pattern[str]
) -> Iterator[Line]:
    """Yield each line below the header with its number, cut into a cell for each of the header's `names`."""
    for number, line in _filled_lines(file, skipped):
        if number > header_line:
            yield number, _cut_line(line, names, pattern)


def _cut_line(line: str, names: list[re.Match[str]], pattern: re.Pattern[str]) -> list[str]:
    """Return the line's cell for each of the header's `names`, or the whole line as one cell if they do not match up.

    `names` are the header's cells with their positions, and `pattern` matches one cell. A line with too few cells has
    empty ones. Then each cell goes to the column that it stands under, which must be exactly one.
    """
    matches = list(pattern.finditer(line))
    if _starts_with_row_index(matches, names):
        del matches[0]
    if len(matches) == len(names):
        return [match.group() for match in matches]
    if len(matches) > len(names):
        return [line.strip()]
    cells = [""] * len(names)
    for match in matches:
        columns = [index for index, name in enumerate(names) if _overlap(match, name)]
        if len(columns) != 1:
            return [line.strip()]
        (column,) = columns
        if cells[column]:  # Two cells stand under one name.
            return [line.strip()]
        cells[column] = match.group()
    return cells


def _starts_with_row_index(cells: list[re.Match[str]], names: list[re.Match[str]]) -> bool:
    """Return whether the first cell only numbers the row, as pandas prints it: at the margin, left of every name."""
    if len(cells) < 2:
        return False
    first, second = cells[:2]
    is_number_at_margin = first.start() == 0 and first.group().isdecimal()
    is_left_of_header = first.end() < names[0].start()
    # It could still be the first column's value, unless the row has a cell too many or the next one is in that column.
    is_extra_cell = len(cells) > len(names) or _overlap(second, names[0])
    return is_number_at_margin and is_left_of_header and is_extra_cell


def _overlap(cell: re.Match[str], name: re.Match[str]) -> bool:
    """Return whether a cell stands at least partly under a name, by their positions in their lines."""
    return cell.start() < name.end() and name.start() < cell.end()
