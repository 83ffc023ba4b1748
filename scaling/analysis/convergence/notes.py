"""The notes on training runs, and on the law that was fitted to them."""

from collections.abc import Sequence
from dataclasses import dataclass

from scaling.analysis.phrases import counted, joined
from scaling.analysis.remarks import Remark
from scaling.analysis.units import rounded
from scaling.record.first_loss import FirstLoss, describe_mismatch


@dataclass(frozen=True)
class CriticalBatch(Remark):
    batch: float
    low: float
    high: float

    def text(self) -> str:
        return (
            f"The critical batch, at which the target takes twice the least work, is {rounded(self.batch)} "
            f"({rounded(self.low)} to {rounded(self.high)})."
        )


@dataclass(frozen=True)
class CriticalBatchOpen(Remark):
    low: float | None
    high: float | None

    def text(self) -> str:
        text = "The runs leave the critical batch open."
        if self.low:
            text += f" It is above {rounded(self.low)}: run larger batches."
        if self.high:
            text += f" It is below {rounded(self.high)}: run smaller batches."
        if not (self.low or self.high):
            text += " Run more sizes, further apart, and more seeds."
        return text


@dataclass(frozen=True)
class TooFewSizes(Remark):
    def text(self) -> str:
        return "Fewer than two batch sizes reached the target, so there is no critical batch yet."


@dataclass(frozen=True)
class FirstLossesDiffer(Remark):
    first: FirstLoss
    other: FirstLoss

    def text(self) -> str:
        return describe_mismatch(self.first, self.other)


@dataclass(frozen=True)
class ScriptEnded(Remark):
    runs: int

    def text(self) -> str:
        return f"in {counted(self.runs, 'run')}, the script ended before the target: give it more steps or epochs"


@dataclass(frozen=True)
class NeverReached(Remark):
    runs: int
    batches: Sequence[int]

    def text(self) -> str:
        return (
            f"{counted(self.runs, 'run')} at a global batch of {joined(self.batches)} never reached the target, and so "
            "only set a lower bound on the work"
        )


@dataclass(frozen=True)
class OutlierRuns(Remark):
    batches: Sequence[int]

    def text(self) -> str:
        return f"a run that lies far from the others was left out, at a global batch of {joined(self.batches)}"


@dataclass(frozen=True)
class SmallBatchesOmitted(Remark):
    batch: int

    def text(self) -> str:
        return f"batches below {self.batch} do not follow the law, so it was fitted from there on"


@dataclass(frozen=True)
class LawMisfits(Remark):
    misfit: float

    def text(self) -> str:
        return (
            f"the runs lie about {self.misfit:.0%} from the law, so its critical batch and its work at other sizes are "
            "rough"
        )


@dataclass(frozen=True)
class LearningRateRule(Remark):
    rule: str
    base_batch: int
    warmup_steps: int
    untuned: bool

    def text(self) -> str:
        text = f"the learning rate was scaled by the rule {self.rule} from a global batch of {self.base_batch}"
        if self.warmup_steps:
            text += f", with {self.warmup_steps} steps of warm-up"
        if self.untuned:
            text += ". An untuned rate can make a batch size look worse than it is: try converge.lr_search"
        return text


@dataclass(frozen=True)
class EvaluatedOnTrainingData(Remark):
    def text(self) -> str:
        return "the model was evaluated on clips that it trains on, which only checks the pipeline"


@dataclass(frozen=True)
class RunsDiverged(Remark):
    runs: int

    def text(self) -> str:
        return f"{counted(self.runs, 'run')} diverged: try smaller factors in converge.lr_search"


@dataclass(frozen=True)
class OtherProblem(Remark):
    runs: int

    def text(self) -> str:
        return f"{self.runs} earlier launch(es) had another model, code, target or rule, and were left out"
