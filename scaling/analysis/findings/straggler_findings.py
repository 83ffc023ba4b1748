"""The findings for ranks that wait for one another. `stragglers.py` decides which of them applies."""

from dataclasses import dataclass

from scaling.analysis.findings.losses import Loss
from scaling.analysis.phrases import either_of, up_to, with_remedies
from scaling.analysis.remarks import Cause
from scaling.analysis.units import duration


@dataclass(frozen=True)
class SlowRank(Cause):
    """The same rank is always the slowest, and its work does not explain that."""

    code = "slow_rank"

    loss: Loss
    rank: int
    host: str
    gpu: str | None
    slow_s: float
    fastest_s: float
    nearly_as_slow: int  # The number of other ranks that are nearly as slow.
    same_inputs: bool  # Whether the inputs' sizes were recorded, and so are known not to be the cause.

    def cause(self) -> str:
        where = f"{self.host}, {self.gpu}" if self.gpu else self.host
        text = (
            f"{self.loss.amount()} go to a slow rank: rank {self.rank} ({where}) computes for {duration(self.slow_s)} "
            f"a step, and the fastest for {duration(self.fastest_s)}"
        )
        if self.same_inputs:
            text += ", on inputs of the same size"
        text += "."
        if self.nearly_as_slow:
            verb = "is" if self.nearly_as_slow == 1 else "are"
            text += f" {self.nearly_as_slow} more {verb} nearly as slow."
        return text

    def remedy(self) -> str:
        text = "Check what else runs there, and try"
        if self.remedies:
            text += f" {either_of(self.remedies)} or"
        return f"{text} another node."


@dataclass(frozen=True)
class ExtraCalls(Cause):
    """The slow rank calls its model more often than the others."""

    code = "slow_rank"

    loss: Loss
    rank: int
    calls: int
    steps: int
    fastest_calls: int

    def cause(self) -> str:
        return (
            f"{self.loss.amount()} go to a rank with more work: rank {self.rank} calls its model more often than it "
            f"steps, {self.calls} times in {self.steps} steps against {self.fastest_calls} on the fastest rank. It may "
            "be skipping batches after their forward pass."
        )

    def remedy(self) -> str:
        return "If so, leave those batches out before their forward pass."


@dataclass(frozen=True)
class ValidatesAlone(Cause):
    """The slow rank evaluates the model while the others wait."""

    code = "slow_rank"

    loss: Loss
    rank: int
    extra_s: float
    gain: float

    def cause(self) -> str:
        return (
            f"{self.loss.amount()} go to a rank with more work: rank {self.rank} validates while the others wait, for "
            f"{duration(self.extra_s)} a step on average."
        )

    def remedy(self) -> str:
        return f"Divide the validation among the ranks ({up_to(self.gain)})."


@dataclass(frozen=True)
class LargerInputs(Cause):
    """The slow rank always has larger inputs than the others."""

    code = "slow_rank"

    loss: Loss
    rank: int
    size_ratio: float
    gain: float

    def cause(self) -> str:
        return (
            f"{self.loss.amount()} go to a rank with more work: rank {self.rank} has inputs {self.size_ratio:.2f} "
            "times the size of the fastest rank's."
        )

    def remedy(self) -> str:
        return f"Give every rank batches of the same size ({up_to(self.gain)})."


@dataclass(frozen=True)
class MovedWork(Cause):
    """The slow rank has work that the others were relieved of."""

    code = "slow_rank"

    loss: Loss
    rank: int
    slow_s: float
    fastest_s: float
    ideal_s: float
    gain: float

    def cause(self) -> str:
        return (
            f"{self.loss.amount()} go to a rank with more work: rank {self.rank} computes for {duration(self.slow_s)} "
            f"a step and the fastest for {duration(self.fastest_s)}, where an even share would be "
            f"{duration(self.ideal_s)}."
        )

    def remedy(self) -> str:
        return f"Divide that work evenly, as by balancing the load of experts ({up_to(self.gain)})."


@dataclass(frozen=True)
class PausesOutOfPhase(Cause):
    """The ranks pause in different steps, so each waits for the pauses of all."""

    code = "pauses"

    loss: Loss
    pause_s: float
    period: int | None
    gain: float

    def cause(self) -> str:
        text = f"{self.loss.amount()} go to pauses that are out of phase: each rank stops for {duration(self.pause_s)}"
        if self.period:
            text += f" every {self.period} steps"
        return f"{text}, and the others wait."

    def remedy(self) -> str:
        return (
            f"Make all ranks pause in the same step ({up_to(self.gain)}). For Python's garbage collector, call "
            "gc.disable(), and then gc.collect() on every rank together."
        )


@dataclass(frozen=True)
class UnevenInputs(Cause):
    """The ranks take turns at being slow, since the sizes of their inputs vary."""

    code = "uneven_steps"

    loss: Loss
    size_ratio: float
    gain: float

    def cause(self) -> str:
        return (
            f"{self.loss.amount()} go to batches of uneven size: in each step, the slowest rank's input is on average "
            f"{self.size_ratio:.2f} times the size of the fastest's."
        )

    def remedy(self) -> str:
        return f"Give all ranks batches of similar length in the same step ({up_to(self.gain)})."


@dataclass(frozen=True)
class UnevenSteps(Cause):
    """The ranks take turns at being slow, for no reason that was seen."""

    code = "uneven_steps"

    loss: Loss
    added_s: float
    same_inputs: bool  # Whether the inputs' sizes were recorded, and so are known not to be the cause.

    def cause(self) -> str:
        text = (
            f"{self.loss.amount()} go to waiting for whichever rank is slowest in each step, {duration(self.added_s)} "
            "on average. No rank is always the slow one"
        )
        if self.same_inputs:
            text += ", and the size of their inputs does not explain it"
        return f"{text}."

    def remedy(self) -> str:
        return with_remedies("Look for other work on the machine.", self.remedies)
