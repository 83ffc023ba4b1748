"""The notes that the `compare` command adds to a comparison: on prices, and on the pairs of `--fail-below`."""

from dataclasses import dataclass

from scaling.analysis.curves.summary import Interval
from scaling.analysis.remarks import Remark


@dataclass(frozen=True)
class NoPrices(Remark):
    """No cost can be given, since no hardware has a price."""

    example: str

    def text(self) -> str:
        return f"a cost needs your prices for an hour, as with --price {self.example}"


@dataclass(frozen=True)
class PairRatio(Remark):
    """The throughput after a change, relative to the throughput before it."""

    after: str
    before: str
    workload: str
    ratio: float
    interval: Interval | None

    def text(self) -> str:
        text = f"{self.after} runs {self.workload} at {self.ratio:.3f} times the throughput of {self.before}"
        if self.interval is None:
            return f"{text} (no interval: add launches)"
        low, high = self.interval
        return f"{text} ({low:.3f} to {high:.3f})"


@dataclass(frozen=True)
class WithheldPair(Remark):
    """A pair gets no verdict, since a caveat could change it."""

    after: str
    before: str
    workload: str
    caveat: Remark

    def text(self) -> str:
        return (
            f"{self.after} against {self.before} on {self.workload}, since a caveat could change it: "
            f"{self.caveat.text()}"
        )


@dataclass(frozen=True)
class SpoiltPairs(Remark):
    """Some pairs may lack a verdict only because launches that shared their devices were left out."""

    source: str

    def text(self) -> str:
        return (
            f"what is undecided or unpaired, since launches of {self.source} shared their devices and were left out. "
            "Run it again with resume=true"
        )


@dataclass(frozen=True)
class Unpaired(Remark):
    """An entry has no counterpart with which to form a before-and-after pair."""

    workload: str
    hardware: str

    def text(self) -> str:
        return f"{self.workload} on {self.hardware} has no counterpart"
