"""What every note and finding has in common.

A remark is a frozen dataclass that holds the facts, and whose `text` puts them into words. Logic goes by a remark's
class and fields, and never by its text. The classes stand with the analysis or the command that raises them.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import ClassVar


class Remark(ABC):
    """Something that we tell the user. One that is not a `Finding` is a note, and the JSON has only its text."""

    @abstractmethod
    def text(self) -> str:
        """Return the remark in words."""


@dataclass(frozen=True)
class Remedy:
    """A change of the config, or of a script's flags, that is worth trying."""

    overrides: tuple[str, ...]  # To be given together. A watched job has none, since no config describes it.
    gain: float | None  # The most that it can multiply the rate by. None for a remedy that only serves to measure.
    flags: tuple[str, ...] = ()  # The same change as words for the script's own command line, if it has such flags.


@dataclass(frozen=True)
class Finding(Remark):
    """A problem with a curve. The JSON has its code, its text and its remedies."""

    code: ClassVar[str]  # The kind of problem. Several classes may share one.
    remedies: Sequence[Remedy] = field(default=(), kw_only=True)


@dataclass(frozen=True)
class Cause(Finding):
    """A finding that says where time goes. A study's answer shows the cause and the remedy of its main one apart."""

    @abstractmethod
    def cause(self) -> str:
        """Return the sentences that say what is lost, and to what."""

    @abstractmethod
    def remedy(self) -> str | None:
        """Return the sentences that say what to do about it, or None if nothing is known to help."""

    def text(self) -> str:
        remedy = self.remedy()
        return f"{self.cause()} {remedy}" if remedy else self.cause()


def texts_of(remarks: Iterable[Remark]) -> list[str]:
    """Return the texts of the remarks in their order, each text once."""
    return list(dict.fromkeys(remark.text() for remark in remarks))


def having(remarks: Iterable[Remark], *classes: type[Remark]) -> list[Remark]:
    """Return the notes and findings that are instances of one of those classes."""
    return [remark for remark in remarks if isinstance(remark, classes)]


@dataclass(frozen=True)
class OfSource(Remark):
    """A remark, with the name of the study or table that it is about."""

    source: str
    note: Remark

    def text(self) -> str:
        return f"{self.source}: {self.note.text()}"
