"""Rows of cells under a header, from commas, semicolons, tabs, a Markdown table or a workbook."""

import contextlib
import csv
import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from markdown_it import MarkdownIt

from scaling.errors import UsageError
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


def read_grid(file: InputFile, is_header: IsHeader, sheet: str | None = None) -> Grid:
    """The header is the first line that `is_header` knows. What stands above it is a title."""
    if file.is_workbook:
        return _from_workbook(file, is_header, sheet)
    start = list(itertools.islice(file.lines(), MOST_TITLE_LINES))
    choices = []
    for delimiter in DELIMITERS:
        with contextlib.suppress(UsageError):  # it split a line wrongly, or the file is damaged further down
            for line in _filled(_split(file, start, delimiter, 0, strict=False)):
                known, cells = is_header(line[1]), sum(map(bool, line[1]))
                choices.append((not known, cells < 2, line[0], -cells, delimiter, line, known))  # the least is best
                if known:
                    break
    if not choices:
        raise UsageError(f"{file.path} is empty.")
    *_, delimiter, header, known = min(choices, key=lambda choice: choice[:4])
    rest = itertools.islice(file.lines(), header[0], None)
    return Grid(delimiter, header, _filled(_split(file, rest, delimiter, header[0], strict=True)), known)


def is_remark(first_cell: str) -> bool:
    """Whether its row is a comment, a total or a credit. A spreadsheet's error, such as #DIV/0!, is none."""
    pattern = r"(#(?!\d+$|n/a$|[a-z/0]+[!?]$)|//|```).*|(grand )?(totals?|sum|mean|average):?|(source|notes?):.*"
    return bool(re.fullmatch(pattern, first_cell, re.DOTALL | re.IGNORECASE))


def _from_workbook(file: InputFile, is_header: IsHeader, sheet: str | None) -> Grid:
    from scaling.sheets.workbook import read_sheets  # openpyxl takes a moment to import

    sheets = {name: list(_filled(lines)) for name, lines in read_sheets(file).items()}
    if sheet is not None and sheet not in sheets:
        raise UsageError(f"{file.path} has no sheet {sheet!r}. It has: {', '.join(sheets)}.")
    grids = {}
    for name, lines in sheets.items():
        if lines and sheet in (None, name):
            place = next((i for i, (_, cells) in enumerate(lines[:MOST_TITLE_LINES]) if is_header(cells)), None)
            grids[name] = Grid(None, lines[place or 0], iter(lines[(place or 0) + 1 :]), place is not None)
    known = [name for name, grid in grids.items() if grid.recognised]
    if len(known) > 1:
        raise UsageError(
            f"{file.path} has a table in each of the sheets {', '.join(known)}. Save one on its own or, for timings, "
            "choose it with --sheet NAME."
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
