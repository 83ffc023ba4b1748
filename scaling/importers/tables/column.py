"""A column of a table: its cells, what they mean, and the way to refuse one of them."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, NoReturn

from scaling.errors import UsageError
from scaling.importers.tables.advice import choices
from scaling.importers.tables.headers import Meaning
from scaling.sheets.numbers import Readings

SAMPLED_ROWS = 100  # that are looked at to guess what a column holds


class BadCell(UsageError):
    """A cell makes no sense in its column's role."""

    def __init__(self, message: str, column: "Column", index: int) -> None:
        super().__init__(message)
        self.column = column
        self.index = index


class Sheet(NamedTuple):
    """What all the columns of one table share."""

    path: Path
    decimal_mark: str | None  # as the user gave it
    numbers: Sequence[Readings]  # some from every column, which may show the decimal mark
    delimiter: str | None
    variant_role: str = "label"  # what tells the columns of figures apart: "label", "workload" or "hardware"


class Column(NamedTuple):
    """A header with the cells under it, as text."""

    sheet: Sheet
    name: str
    cells: list[str]
    lines: list[int]  # the number of each cell's line in the file
    meaning: Meaning = Meaning()
    stated: bool = False  # the user gave its role, with a flag

    @property
    def role(self) -> str:
        return self.meaning.role

    def taken_as(self, role: str) -> "Column":
        """Return a copy with this role, and without the unit, variant and scale that the header gave."""
        return self._replace(meaning=Meaning(role))

    def refuse(self, index: int, reason: str) -> NoReturn:
        """Raise `BadCell`, with a message that quotes the cell at `index`."""
        raise BadCell(f"{self._quote(index)} {reason}", self, index)

    def ask(self, index: int, reason: str, answers: Mapping[str, str]) -> NoReturn:
        """Raise a UsageError about the ambiguous cell at `index`, which tells the user the flags that settle it.

        `answers` maps each flag to the condition under which it is right.
        """
        raise UsageError(f"{self._quote(index)} {reason} Say {choices(answers)}.")

    def _quote(self, index: int) -> str:
        """Return the start of an error message: the file, line, column and text of the cell at `index`."""
        return f"{self.sheet.path}, line {self.lines[index]}: {self.name:.40} is {self.cells[index]!r:.40}."


def names_of(columns: Sequence[Column]) -> list[str]:
    return [column.name for column in columns]
