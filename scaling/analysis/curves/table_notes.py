"""The notes on how a table of timings was read."""

from collections.abc import Sequence
from dataclasses import dataclass

from scaling.analysis.phrases import joined
from scaling.analysis.remarks import Remark


@dataclass(frozen=True)
class ReadAsSeconds(Remark):
    def text(self) -> str:
        return "seconds were read as the time for the same work at every count"


@dataclass(frozen=True)
class ReadAsSteps(Remark):
    def text(self) -> str:
        return "a step was taken to hold the same global batch at every count: strong scaling"


@dataclass(frozen=True)
class ReadAsRates(Remark):
    def text(self) -> str:
        return "the rates are totals over all ranks"


@dataclass(frozen=True)
class ReadAsSpeedups(Remark):
    def text(self) -> str:
        return "speedup was read from the table, and divided by that of the smallest count"


@dataclass(frozen=True)
class ReadAsWeakScaling(Remark):
    def text(self) -> str:
        return "times were read as those of the same work on each GPU: weak scaling"


@dataclass(frozen=True)
class SuspectFigures(Remark):
    """The figures may not be what they were taken for. The table's reader has worded the reason."""

    reason: str

    def text(self) -> str:
        return self.reason


@dataclass(frozen=True)
class ColumnChanges(Remark):
    names: Sequence[str]
    advice: str

    def text(self) -> str:
        return f"a column that was not read changes with the count ({joined(self.names)}): {self.advice}"


@dataclass(frozen=True)
class RunsWithoutFigure(Remark):
    cells: Sequence[str]
    more: int  # Beyond those that are named.

    def text(self) -> str:
        text = f"runs with no figure were left out: {joined(self.cells)}"
        if self.more:
            text += f" and {self.more} more"
        return text


@dataclass(frozen=True)
class FlatRate(Remark):
    """The rate hardly rises with the count, so it may be each GPU's and not the total."""

    advice: str

    def text(self) -> str:
        if self.advice:
            return f"the rate does not rise: {self.advice}"
        return "the rate does not rise"


@dataclass(frozen=True)
class OneRow(Remark):
    def text(self) -> str:
        return "an interval needs two rows or more for a count and for the baseline"
