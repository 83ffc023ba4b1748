"""The notes on a comparison."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from scaling.analysis.phrases import against, joined
from scaling.analysis.remarks import Remark


@dataclass(frozen=True)
class UnnamedWork(Remark):
    workload: str | None  # That of the other sources, if they name just one.

    def text(self) -> str:
        return f"a table that names no workload was taken to time {self.workload or 'the same work'}"


@dataclass(frozen=True)
class NoReference(Remark):
    reference: str
    workload: str

    def text(self) -> str:
        return f"{self.reference} did not run {self.workload}, which therefore has no ratios"


@dataclass(frozen=True)
class SourcesDiffer(Remark):
    source: str
    other: str
    differences: Mapping[str, tuple[object, object]]

    def text(self) -> str:
        return f"{self.source} differs from {self.other} in {against(self.differences)}"


@dataclass(frozen=True)
class Unpriced(Remark):
    names: Sequence[str]

    def text(self) -> str:
        return f"there is no price for {joined(self.names, '; ')}, which therefore cannot be named cheapest"


@dataclass(frozen=True)
class OneSided(Remark):
    """Some entry has only one launch or row, so its ratios have no interval."""

    def text(self) -> str:
        return "an interval needs two launches or rows on each side"
