"""The notes on how well a curve's timed steps stand for a long run: warm-up, the window and the data in it."""

from collections.abc import Sequence
from dataclasses import dataclass

from scaling.analysis.phrases import either_of, joined
from scaling.analysis.remarks import Remark, Remedy
from scaling.record.spec import count_of


@dataclass(frozen=True)
class Crowded(Remark):
    what: str  # "ranks" or "threads"
    gpus: int  # The smallest count that was short of cores.
    device: str | None

    def text(self) -> str:
        return f"{self.in_short()} from {count_of(self.gpus, self.device)} on: they took turns"

    def in_short(self) -> str:
        """Return the note without its count, for the legend of a plot."""
        return f"more {self.what} than cores"


@dataclass(frozen=True)
class LoaderRestarts(Remark):
    restarts: int
    workers_restart: bool

    def text(self) -> str:
        text = (
            f"training waited for a loader that restarted up to {self.restarts} times in the timed steps: use more data"
        )
        if self.workers_restart:
            text += ", or persistent_workers=True"
        return text


@dataclass(frozen=True)
class HeadStart(Remark):
    share: float

    def text(self) -> str:
        return (
            f"training waited for its input, and up to {self.share:.0%} of the timed batches were loaded beforehand, "
            "which flatters the rate: raise steps"
        )


@dataclass(frozen=True)
class WarmupCapped(Remark):
    capped: int
    launches: int

    def text(self) -> str:
        return (
            f"in {self.capped} of {self.launches} launches, warm-up reached its cap before step times were seen to "
            "settle: raise time_cap_s"
        )


@dataclass(frozen=True)
class WindowCapped(Remark):
    capped: int
    launches: int
    uncertainty: float

    def text(self) -> str:
        return (
            f"{self.capped} of {self.launches} launches reached their cap with the rate known only within "
            f"{self.uncertainty:.1%}, which widens the intervals: raise time_cap_s"
        )


@dataclass(frozen=True)
class NoPauseSeen(Remark):
    steps: int

    def text(self) -> str:
        return (
            f"no launch paused in its first {self.steps:,} steps: if a checkpoint or an evaluation comes later, give "
            "it to scaling.plan with --pause"
        )


@dataclass(frozen=True)
class UnlikeTheData(Remark):
    imbalance: float  # The share by which the batches were longer. Negative if they were shorter.

    def text(self) -> str:
        direction = "longer" if self.imbalance > 0 else "shorter"
        return (
            f"a launch's timed batches were {abs(self.imbalance):.0%} {direction} than the data's mean, which moves "
            "its samples a second: raise steps or time_cap_s"
        )


@dataclass(frozen=True)
class Recompiled(Remark):
    def text(self) -> str:
        return "torch.compile compiled again in the timed steps, which lowers the rate: raise warmup"


@dataclass(frozen=True)
class Overflowed(Remark):
    def text(self) -> str:
        return "fp16 overflowed, so some timed steps skipped the optimizer: raise warmup"


@dataclass(frozen=True)
class ShortWarmup(Remark):
    remedies: Sequence[Remedy]

    def text(self) -> str:
        text = "start-up costs fell into the timed steps"
        if self.remedies:
            text += f": use {either_of(self.remedies)} or more"
        return text


@dataclass(frozen=True)
class PassesFailed(Remark):
    failed: int
    launches: int
    reason: str

    def text(self) -> str:
        return (
            f"in {self.failed} of {self.launches} launches, the passes after the timed steps did not end, which leaves "
            f"the rate as it is ({self.reason})"
        )


@dataclass(frozen=True)
class TooFewSteps(Remark):
    counts: Sequence[int]

    def text(self) -> str:
        return f"too few steps were timed to explain the losses (gpus={joined(self.counts, ',')}): raise steps"


@dataclass(frozen=True)
class FilledUp(Remark):
    gpus: int
    device: str | None
    share: float

    def text(self) -> str:
        return (
            f"on {count_of(self.gpus, self.device)}, a pass held {self.share:.0%} more samples than the data set: the "
            "rates count those repeats, so the epoch times gain less than the speedups"
        )


@dataclass(frozen=True)
class SamplesRepeat(Remark):
    gpus: int
    device: str | None
    passes: float
    samples: int

    def text(self) -> str:
        return (
            f"samples repeat: the timed steps on {count_of(self.gpus, self.device)} made {self.passes:.1f} passes over "
            f"the {self.samples:,}"
        )
