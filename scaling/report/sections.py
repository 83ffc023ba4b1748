"""A result as sections of text and tables, which the terminal, Markdown and a notebook each show in their own way."""

import html
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table as RichTable

from scaling.wrapping import width_of, wrapped

COLUMN_GAP = 2  # between two columns of a table in the terminal
MARKDOWN_SIGNS = re.compile(
    r"""
    [\\`*\[\]<>|&$~#]
    | (?<![^\W_])_    # an underscore with no letter or digit before it
    | _(?![^\W_])     # or with none after it. Inside a word, an underscore means nothing to Markdown
    """,
    re.VERBOSE,
)


@dataclass(frozen=True)
class Table:
    """A table whose cells are already text."""

    header: list[str]
    rows: list[list[str]]
    text_columns: int = 0  # from the left. The others hold numbers
    key_columns: int | None = None  # from the left, which a split repeats. By default up to the first of numbers


@dataclass(frozen=True)
class Section:
    """A part of a result: a heading and a description, then tables, then remarks."""

    heading: str = ""
    description: str = ""
    tables: Sequence[Table] = ()
    lines: Sequence[str] = ()
    findings: Sequence[str] = ()
    notes: Sequence[str] = ()

    def remarks(self) -> list[str]:
        """Return all that stands below the tables: the lines, the findings and the notes."""
        return [*self.lines, *self.finding_lines(), *self.note_lines()]

    def finding_lines(self) -> list[str]:
        return [f"Finding: {text}" for text in self.findings]

    def note_lines(self) -> list[str]:
        return [f"Note: {text}" for text in self.notes]

    def tables_with_rows(self) -> list[Table]:
        return [table for table in self.tables if table.rows]


def print_sections(sections: Sequence[Section], console: Console) -> None:
    """Print the sections within the terminal's width, with headings in bold and findings in yellow."""
    width = width_of(console)
    for section in sections:
        console.print(f"\n{wrapped(section.heading, width)}".rstrip(), style="bold")
        if section.description:
            console.print(wrapped(section.description, width))
        tables = [part for table in section.tables_with_rows() for part in _split(table, width)]
        for index, table in enumerate(tables):
            if index > 0:
                console.line()
            _print_table(table, console)
        for line in section.lines:
            console.print(wrapped(line, width))
        for line in section.finding_lines():
            console.print(wrapped(line, width), style="yellow")
        for line in section.note_lines():
            console.print(wrapped(line, width))
    console.line()


def _split(table: Table, width: int) -> list[Table]:
    """Return a table as one or more that fit the width, each with the key columns and some of the others.

    In a table that is too wide, a long text is wrapped within its cell. A number never is.
    """
    if _width(table) <= width:
        return [table]
    rows = [
        [wrapped(cell, width // 3) for cell in row[: table.text_columns]] + row[table.text_columns :]
        for row in table.rows
    ]

    def with_columns(columns: Sequence[int]) -> Table:
        cells = [[row[column] for column in columns] for row in rows]
        return Table([table.header[column] for column in columns], cells, table.text_columns)

    keys = range(min(table.key_columns or table.text_columns + 1, len(table.header)))
    groups = [list(keys)]
    for column in range(len(keys), len(table.header)):
        if len(groups[-1]) > len(keys) and _width(with_columns([*groups[-1], column])) > width:
            groups.append(list(keys))
        groups[-1].append(column)
    return [with_columns(columns) for columns in groups]


def _width(table: Table) -> int:
    """Return the number of a terminal's columns that the table takes."""
    widths = [
        max(cell_len(line) for cell in column for line in cell.split("\n"))
        for column in zip(table.header, *table.rows, strict=True)
    ]
    return sum(widths) + COLUMN_GAP * (len(widths) - 1)


def _print_table(table: Table, console: Console) -> None:
    """Print a table at its full width, even on a narrower terminal, where rich would otherwise cut digits off."""
    grid = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for column, name in enumerate(table.header):
        grid.add_column(name, justify="left" if column < table.text_columns else "right", no_wrap=True)
    for row in table.rows:
        grid.add_row(*row)
    # Measure the table as if the terminal were very wide, and fix it at that width.
    grid.width = console.measure(grid, options=console.options.update_width(1000)).maximum
    console.print(grid, crop=False)


def as_markdown(sections: Sequence[Section]) -> str:
    """Return the sections as Markdown, with each section's remarks as a bulleted list."""
    blocks = []
    for section in sections:
        if section.heading:
            blocks.append(f"## {plain(section.heading)}")
        blocks.append(plain(section.description))
        blocks += [_markdown_table(table) for table in section.tables_with_rows()]
        blocks.append("\n".join(f"- {plain(remark)}" for remark in section.remarks()))
    return "\n\n".join(block for block in blocks if block) + "\n"


def _markdown_table(table: Table) -> str:
    """Return a table as Markdown, with its columns of numbers aligned to the right."""
    alignments = ["---" if column < table.text_columns else "---:" for column in range(len(table.header))]
    rows = [[plain(cell) for cell in row] for row in table.rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [table.header, alignments, *rows])


def plain(text: str) -> str:
    """Return the text on one line, with a backslash before each character that Markdown would take for markup."""
    on_one_line = " ".join(text.split())
    return MARKDOWN_SIGNS.sub(r"\\\g<0>", on_one_line)


def as_html(sections: Sequence[Section]) -> str:
    """Return the sections as a fragment of HTML, for a notebook."""
    lines = []
    for section in sections:
        heading = _elements("h4", [section.heading]) if section.heading else ""
        description = _elements("p", [section.description]) if section.description else ""
        lines.append(heading + description)
        lines += [html_table(table) for table in section.tables_with_rows()]
        lines.append(f"<ul>{_elements('li', section.remarks())}</ul>")
    return "\n".join(lines)


def html_table(table: Table) -> str:
    """Return a table as HTML, with its texts escaped."""
    rows = "".join(f"<tr>{_elements('td', row)}</tr>\n" for row in table.rows)
    return f"<table>\n<thead><tr>{_elements('th', table.header)}</tr></thead>\n<tbody>\n{rows}</tbody>\n</table>"


def _elements(tag: str, texts: Iterable[str]) -> str:
    """Return HTML in which each text is escaped and wrapped in an element with this tag."""
    return "".join(f"<{tag}>{html.escape(text)}</{tag}>" for text in texts)
