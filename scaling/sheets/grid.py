"""Rows of cells under a header, from commas, semicolons, tabs, a Markdown table or a workbook."""

import contextlib
import csv
import itertools
import re
import shlex
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from markdown_it import MarkdownIt

from scaling.errors import UsageError
from scaling.sheets.numbers import readings
from scaling.sheets.text import InputFile

DELIMITERS = (",", ";", "\t", "|")
MAX_TITLE_LINES = 200  # in which the header is looked for
MAX_COLUMNS = 256
MAX_MARKDOWN_CELL_LENGTH = 500  # A longer cell is not parsed.

_REMARK = re.compile(
    r"(#(?!\d+$|n/a$|[a-z/0]+[!?]$)|//|```).*"  # "# a comment", but not "#3", "#N/A" or "#DIV/0!"
    r"|(grand )?(totals?|sum|mean|average):?"  # "Total:"
    r"|(source|notes?):.*",  # "Source: our wiki"
    re.DOTALL | re.IGNORECASE,
)
_QUOTED_CELL = re.compile(r'"([^"]|"")*"')  # "a ""quoted"" word", with its quotes
_MARKDOWN = MarkdownIt()
_MARKDOWN_RULE = re.compile(r"[\s|:+=-]*|\s*```.*\s*")  # "|---|:-:|", or the fence of a code block
_UNESCAPED_BAR = re.compile(r"(?<!\\)\|")
_MARKUP_CHARACTER = re.compile(r"[*_`\[<&\\]")
_FOOTNOTE_MARK = re.compile(r"<sup>\D.*?</sup>")  # "<sup>[1]</sup>", but not the power in "10<sup>3</sup>"
_STYLE_TAG = re.compile(r"</?(b|i|em|strong|u|span|font|center|div|p)\b[^>]*>")  # "<b>", "</span>"

Line = tuple[int, list[str]]  # its number in the file, and its cells
IsHeader = Callable[[list[str]], bool]  # says whether a line with these cells is the header


@dataclass(frozen=True)
class Grid:
    """A header, and the lines of cells under it."""

    delimiter: str | None  # None in a workbook
    header: Line
    rows: Iterator[Line]  # without the empty ones
    recognised: bool  # if not, the header is only the likeliest line, for a message

    @property
    def names(self) -> list[str]:
        """The cells of the header."""
        _, cells = self.header
        return cells


@dataclass
class _HeaderCandidate:
    """A line that may be the header, if it is cut at this delimiter."""

    delimiter: str
    number: int
    cells: list[str]
    recognised: bool
    fits_next_line: bool = False


class _HeaderSortKey(NamedTuple):
    """Orders the candidates for the header. The lowest is the likeliest, and an earlier field weighs more."""

    is_unrecognised: bool
    has_one_cell: bool
    has_numbers: bool
    misfits_next_line: bool
    line_number: int
    minus_filled_cells: int


def read_grid(file: InputFile, is_header: IsHeader, sheet: str | None = None, skipped: Container[int] = ()) -> Grid:
    """Return a file's table: the first line that `is_header` accepts, and the rows of cells below it.

    Each usual delimiter is tried. If no line is accepted, the likeliest one is taken, and the grid's `recognised` is
    False. `sheet` chooses a workbook's sheet. The lines whose numbers are in `skipped` are taken to be empty.
    """
    if file.is_workbook:
        return _workbook_grid(file, is_header, sheet, skipped)
    first_lines = list(itertools.islice(_text_lines(file, skipped), MAX_TITLE_LINES))
    candidates = []
    for delimiter in DELIMITERS:
        candidates += _header_candidates(file, first_lines, delimiter, is_header)
    if not candidates:
        raise UsageError(f"{file.path} is empty.")
    header = min(candidates, key=_header_sort_key)
    below = itertools.islice(_text_lines(file, skipped), header.number, None)
    rows = _split_lines(file, below, header.delimiter, lines_above=header.number, strict=True)
    return Grid(header.delimiter, (header.number, header.cells), _without_empty_lines(rows), header.recognised)


def is_remark(first_cell: str) -> bool:
    """Return whether a row with this first cell is a comment, a total or a note on the source, and so holds no data.

    A spreadsheet's error, such as #DIV/0!, does not count as a comment.
    """
    return bool(_REMARK.fullmatch(first_cell))


def count_filled(cells: Sequence[str]) -> int:
    """Return how many of the cells are not empty."""
    return len(cells) - cells.count("")


def filled_width(cells: Sequence[str]) -> int:
    """Return how many cells there are, up to the last that is not empty."""
    return max((number for number, cell in enumerate(cells, start=1) if cell), default=0)


def _header_candidates(
    file: InputFile, lines: list[str], delimiter: str, is_header: IsHeader
) -> list[_HeaderCandidate]:
    """Cut the lines at the delimiter, and return each as a possible header, up to the first that `is_header` accepts.

    Each candidate also notes whether the line after it has as many cells.
    """
    candidates: list[_HeaderCandidate] = []
    with contextlib.suppress(UsageError):  # The delimiter split a line wrongly, or the file is damaged further down.
        for number, cells in _without_empty_lines(_split_lines(file, lines, delimiter, lines_above=0, strict=False)):
            if candidates:
                previous = candidates[-1]
                previous.fits_next_line = filled_width(previous.cells) == filled_width(cells)
            candidate = _HeaderCandidate(delimiter, number, cells, recognised=is_header(cells))
            candidates.append(candidate)
            if candidate.recognised:
                break
    return candidates


def _header_sort_key(candidate: _HeaderCandidate) -> _HeaderSortKey:
    """Return a sort key that is lowest for the line that is most likely the table's header.

    A line is recognised if its cells are column names that the caller knows. Such lines come first. Among the others, a
    line is less likely if it holds numbers, or if the next line has another number of cells.
    """
    filled = [cell for cell in candidate.cells if cell]
    is_unrecognised = not candidate.recognised
    all_start_with_digits = all(cell[0].isdigit() for cell in filled)
    has_numbers = all_start_with_digits or any(_is_number(cell) for cell in filled)
    return _HeaderSortKey(
        is_unrecognised=is_unrecognised,
        has_one_cell=len(filled) < 2,
        has_numbers=is_unrecognised and has_numbers,
        misfits_next_line=is_unrecognised and not candidate.fits_next_line,
        line_number=candidate.number,
        minus_filled_cells=-len(filled),
    )


def _is_number(cell: str) -> bool:
    """Return whether a cell can be read as a number, with either a point or a comma for its decimals."""
    return bool(readings(cell))


def _text_lines(file: InputFile, skipped: Container[int]) -> Iterator[str]:
    """Return the file's lines, with an empty line in place of each whose number is in `skipped`."""
    if not skipped:
        return file.lines()
    return ("\n" if number in skipped else line for number, line in enumerate(file.lines(), start=1))


def _workbook_grid(file: InputFile, is_header: IsHeader, sheet: str | None, skipped: Container[int]) -> Grid:
    """Return the table in a workbook's sheet named `sheet`.

    If none is named, take the sheet with a header that `is_header` accepts, and raise UsageError if several have one.
    If none has, take the first sheet that is not empty.
    """
    from scaling.sheets.workbook import read_sheets  # openpyxl takes a moment to import

    sheets = read_sheets(file, MAX_COLUMNS)
    if sheet is not None:
        if sheet not in sheets:
            raise UsageError(f"{file.path} has no sheet {sheet!r}. It has: {', '.join(sheets)}.")
        sheets = {sheet: sheets[sheet]}
    grids = {}
    for name, all_lines in sheets.items():
        lines = [(number, cells) for number, cells in all_lines if any(cells) and number not in skipped]
        if lines:
            grids[name] = _sheet_grid(lines, is_header)
    if not grids:
        raise UsageError(f"{file.path} is empty.")

    with_table = [name for name, grid in grids.items() if grid.recognised]
    if len(with_table) > 1:
        raise UsageError(
            f"{file.path} has a table in each of the sheets {', '.join(with_table)}. Save one on its own or, for "
            f"timings, choose it, as with --sheet {shlex.quote(with_table[0])}."
        )
    if with_table:
        return grids[with_table[0]]
    return next(iter(grids.values()))


def _sheet_grid(lines: list[Line], is_header: IsHeader) -> Grid:
    """Return the table in a worksheet's numbered lines: its header, and the rows below that.

    The header is the first line that `is_header` accepts. If none is accepted, it is the first with several cells.
    """
    for index, (_, cells) in enumerate(lines[:MAX_TITLE_LINES]):
        if is_header(cells):
            return Grid(delimiter=None, header=lines[index], rows=iter(lines[index + 1 :]), recognised=True)
    likeliest = next((index for index, (_, cells) in enumerate(lines) if count_filled(cells) > 1), 0)
    return Grid(delimiter=None, header=lines[likeliest], rows=iter(lines[likeliest + 1 :]), recognised=False)


def _without_empty_lines(lines: Iterable[Line]) -> Iterator[Line]:
    return ((number, cells) for number, cells in lines if any(cells))


def _split_lines(
    file: InputFile, lines: Iterable[str], delimiter: str, *, lines_above: int, strict: bool
) -> Iterator[Line]:
    """Cut each line into cells at the delimiter, and number it as if `lines_above` lines came before the first."""
    if delimiter == "|":
        return enumerate(map(_markdown_cells, lines), start=lines_above + 1)
    if delimiter == "\t":
        return enumerate(map(_tabbed_cells, lines), start=lines_above + 1)
    return _split_csv(file, lines, delimiter, lines_above, strict)


def _split_csv(file: InputFile, lines: Iterable[str], delimiter: str, lines_above: int, strict: bool) -> Iterator[Line]:
    """Yield each CSV record's cells with the number of its last line. With `strict`, refuse bad quotes."""
    spaces_after_quote = re.compile(rf'" +(?=[{delimiter}\n]|$)')  # as in `"a" ,b`, which csv would refuse
    tidy_lines = (spaces_after_quote.sub('"', line) if '" ' in line else line for line in lines)
    reader = csv.reader(tidy_lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    number = lines_above
    try:
        for cells in reader:
            number = lines_above + reader.line_num
            yield number, [cell.strip() for cell in cells]
    except csv.Error as error:
        message = f"{file.path}, line {number + 1} cannot be cut into cells ({error}). Check its quotes."
        raise UsageError(message) from error


def _tabbed_cells(line: str) -> list[str]:
    """Cut a line at its tabs, and take the quotes off any cell that is quoted as a whole.

    The csv module is not used: Common Voice and others leave quotes as they are, and an open one would swallow the
    next rows.
    """
    cells = [cell.strip() for cell in line.split("\t")]
    if '"' not in line:
        return cells
    return [_unquoted(cell) for cell in cells]


def _unquoted(cell: str) -> str:
    """Return what stands inside a cell's CSV quotes, or the cell itself if it is not quoted as a whole."""
    if _QUOTED_CELL.fullmatch(cell):
        return cell[1:-1].replace('""', '"').strip()
    return cell


def _markdown_cells(line: str) -> list[str]:
    """Return the cells of a line of a Markdown table as plain text. A rule or a code fence has none."""
    if _MARKDOWN_RULE.fullmatch(line):
        return []
    cells = _UNESCAPED_BAR.split(line.strip().removeprefix("|"))
    return [_without_markup(cell.strip()) for cell in cells]


def _without_markup(cell: str) -> str:
    """Return a Markdown cell's text, without emphasis, links, tags and footnote marks."""
    if len(cell) > MAX_MARKDOWN_CELL_LENGTH or not _MARKUP_CHARACTER.search(cell):
        return cell
    inline = _MARKDOWN.parseInline(_FOOTNOTE_MARK.sub("", cell))[0]
    pieces = []
    for token in inline.children or ():
        is_line_break = token.content.lower().startswith("<br")
        pieces.append(" " if is_line_break else token.content)
    text = _STYLE_TAG.sub("", "".join(pieces))
    return " ".join(text.split())
