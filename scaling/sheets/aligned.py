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
    """Return the grid under the first line that `is_header` accepts and that a row of figures follows, or None."""
    first_lines = list(itertools.islice(_filled_lines(file, skipped), MAX_TITLE_LINES))
    for (number, line), (_, next_line) in itertools.pairwise(first_lines):
        if _SEPARATOR.search(_IN_BRACKETS.sub("", line + next_line)):
            continue
        for pattern in _CELL_PATTERNS:
            names = list(pattern.finditer(line))
            header = [name[0] for name in names]
            first_row = _cut_line(next_line, names, pattern)
            if len(names) < 2 or len(first_row) < len(names):
                continue
            if any(_STARTS_WITH_NUMBER.match(cell) for cell in first_row) and is_header(header):
                rows = _rows_below(file, skipped, number, names, pattern)
                return Grid(" ", (number, header), rows, recognised=True)
            break  # the line is cut rightly, and a finer cut would only find words in its names
    return None


def _filled_lines(file: InputFile, skipped: Container[int]) -> Iterator[tuple[int, str]]:
    """Yield each line with its number and without a drawn frame. Leave out rules, empty lines and skipped lines."""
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

    `pattern` matches one cell. An empty cell leaves no separator, so in a line with too few cells, each must stand
    under exactly one name.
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
        above = [index for index, name in enumerate(names) if _overlap(match, name)]
        if len(above) != 1 or cells[above[0]]:
            return [line.strip()]
        cells[above[0]] = match.group()
    return cells


def _starts_with_row_index(cells: list[re.Match[str]], names: list[re.Match[str]]) -> bool:
    """Return whether the first cell only numbers the row, as pandas prints it: at the margin, left of every name."""
    if len(cells) < 2:
        return False
    first, second = cells[:2]
    if first.start() != 0 or not first.group().isdecimal() or first.end() >= names[0].start():
        return False
    return len(cells) > len(names) or _overlap(second, names[0])


def _overlap(cell: re.Match[str], name: re.Match[str]) -> bool:
    """Return whether a cell stands at least partly under a name, by their positions in their lines."""
    return cell.start() < name.end() and name.start() < cell.end()
