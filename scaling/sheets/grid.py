"""Rows of cells under a header, from commas, semicolons, tabs, a Markdown table or a workbook."""

import contextlib
import csv
import itertools
import re
import shlex
from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import dataclass

from markdown_it import MarkdownIt

from scaling.errors import UsageError
from scaling.sheets.numbers import readings
from scaling.sheets.text import InputFile

DELIMITERS = (",", ";", "\t", "|")
MOST_TITLE_LINES, MOST_COLUMNS, LONGEST_MARKED_CELL = 200, 256, 500
_MARKDOWN = MarkdownIt()

Line = tuple[int, list[str]]  # its number in the file, and its cells
IsHeader = Callable[[list[str]], bool]


@dataclass(frozen=True)
class Grid:
    delimiter: str | None  # None in a workbook
    header: Line
    rows: Iterator[Line]  # without the empty ones
    recognised: bool  # if not, the header is only the likeliest line, for a message


def read_grid(file: InputFile, is_header: IsHeader, sheet: str | None = None, skipped: Container[int] = ()) -> Grid:
    """The header is the first line that `is_header` knows. What stands above it is a title.

    The lines whose numbers are in `skipped` are taken to be empty.
    """
    if file.is_workbook:
        return _from_workbook(file, is_header, sheet, skipped)
    start = list(itertools.islice(_lines(file, skipped), MOST_TITLE_LINES))
    candidates = [candidate for delimiter in DELIMITERS for candidate in _headers(file, start, delimiter, is_header)]
    if not candidates:
        raise UsageError(f"{file.path} is empty.")
    best = min(candidates, key=_Header.rank)
    number = best.line[0]
    rest = itertools.islice(_lines(file, skipped), number, None)
    return Grid(best.delimiter, best.line, _filled(_split(file, rest, best.delimiter, number, strict=True)), best.known)


@dataclass
class _Header:
    """A line that may be the header, if it is cut at this delimiter."""

    delimiter: str
    line: Line
    known: bool
    fits_next_line: bool = False

    def rank(self) -> tuple[bool, bool, bool, bool, int, int]:
        """Return a key that is least for the likeliest header."""
        number, cells = self.line
        filled = sum(map(bool, cells))
        if self.known:
            return False, filled < 2, False, False, number, -filled
        starts_with_digit = all(cell[0].isdigit() for cell in cells if cell)
        has_numbers = starts_with_digit or any(map(readings, cells))
        return True, filled < 2, has_numbers, not self.fits_next_line, number, -filled


def _headers(file: InputFile, start: list[str], delimiter: str, is_header: IsHeader) -> list[_Header]:
    """Return the lines up to the first that `is_header` knows."""
    headers: list[_Header] = []
    with contextlib.suppress(UsageError):  # it split a line wrongly, or the file is damaged further down
        for line in _filled(_split(file, start, delimiter, 0, strict=False)):
            if headers:
                headers[-1].fits_next_line = _width(headers[-1].line) == _width(line)
            headers.append(_Header(delimiter, line, is_header(line[1])))
            if headers[-1].known:
                break
    return headers


def _width(line: Line) -> int:
    return max(index for index, cell in enumerate(line[1]) if cell)


def _lines(file: InputFile, skipped: Container[int]) -> Iterator[str]:
    if not skipped:
        return file.lines()
    return ("\n" if number in skipped else line for number, line in enumerate(file.lines(), start=1))


def is_remark(first_cell: str) -> bool:
    """Whether its row is a comment, a total or a credit. A spreadsheet's error, such as #DIV/0!, is none."""
    pattern = r"(#(?!\d+$|n/a$|[a-z/0]+[!?]$)|//|```).*|(grand )?(totals?|sum|mean|average):?|(source|notes?):.*"
    return bool(re.fullmatch(pattern, first_cell, re.DOTALL | re.IGNORECASE))


def _from_workbook(file: InputFile, is_header: IsHeader, sheet: str | None, skipped: Container[int]) -> Grid:
    from scaling.sheets.workbook import read_sheets  # openpyxl takes a moment to import

    sheets = {}
    for name, lines in read_sheets(file).items():
        sheets[name] = [line for line in _filled(lines) if line[0] not in skipped]
    if sheet is not None and sheet not in sheets:
        raise UsageError(f"{file.path} has no sheet {sheet!r}. It has: {', '.join(sheets)}.")
    grids = {}
    for name, lines in sheets.items():
        if lines and sheet in (None, name):
            place = next((i for i, (_, cells) in enumerate(lines[:MOST_TITLE_LINES]) if is_header(cells)), None)
            likeliest = next((i for i, (_, cells) in enumerate(lines) if sum(map(bool, cells)) > 1), 0)
            start = likeliest if place is None else place
            grids[name] = Grid(None, lines[start], iter(lines[start + 1 :]), place is not None)
    known = [name for name, grid in grids.items() if grid.recognised]
    if len(known) > 1:
        raise UsageError(
            f"{file.path} has a table in each of the sheets {', '.join(known)}. Save one on its own or, for timings, "
            f"choose it, as with --sheet {shlex.quote(known[0])}."
        )
    if not grids:
        raise UsageError(f"{file.path} is empty.")
    return grids[next(iter(known or grids))]


def _filled(lines: Iterable[Line]) -> Iterator[Line]:
    return (line for line in lines if any(line[1]))


def _split(file: InputFile, lines: Iterable[str], delimiter: str, above: int, *, strict: bool) -> Iterator[Line]:
    if delimiter in "|\t":
        split = _markdown_cells if delimiter == "|" else _tabbed_cells
        yield from ((number, split(line)) for number, line in enumerate(lines, start=above + 1))
        return
    padding = re.compile(rf'" +(?=[{delimiter}\n]|$)')
    tidy = (padding.sub('"', line) if '" ' in line else line for line in lines)
    reader, start = csv.reader(tidy, delimiter=delimiter, skipinitialspace=True, strict=strict), above + 1
    try:
        for cells in reader:
            yield above + reader.line_num, [cell.strip() for cell in cells]
            start = above + reader.line_num + 1
    except csv.Error as error:
        raise UsageError(f"{file.path}, line {start} cannot be cut into cells ({error}). Check its quotes.") from error


def _tabbed_cells(line: str) -> list[str]:
    """Line by line: Common Voice and others leave quotes as they are, and an open one would swallow the next rows."""
    cells = [cell.strip() for cell in line.split("\t")]
    if '"' not in line:
        return cells
    return [c[1:-1].replace('""', '"').strip() if re.fullmatch(r'"([^"]|"")*"', c) else c for c in cells]


def _markdown_cells(line: str) -> list[str]:
    if re.fullmatch(r"[\s|:+=-]*|\s*```.*\s*", line):
        return []
    return [_unmarked(cell.strip()) for cell in re.split(r"(?<!\\)\|", line.strip().removeprefix("|"))]


def _unmarked(cell: str) -> str:
    """Without emphasis, links, tags and footnote marks."""
    if len(cell) > LONGEST_MARKED_CELL or not re.search(r"[*_`\[<&\\]", cell):
        return cell
    tokens = _MARKDOWN.parseInline(re.sub(r"<sup>\D.*?</sup>", "", cell))[0].children or ()
    texts = (" " if token.content.lower().startswith("<br") else token.content for token in tokens)
    return " ".join(re.sub(r"</?(b|i|em|strong|u|span|font|center|div|p)\b[^>]*>", "", "".join(texts)).split())
