"""The notes of a plan that goes by the time to reach a target."""

from dataclasses import dataclass

from scaling.analysis.forecast.options import MEASURED
from scaling.analysis.forecast.predictions import Prediction
from scaling.analysis.remarks import Remark
from scaling.record.spec import count_of


@dataclass(frozen=True)
class OtherModel(Remark):
    """The training runs and the timings are of different models."""

    trained: str
    timed: str

    def text(self) -> str:
        return f"the training runs are of {self.trained}, and the timings of {self.timed}"


@dataclass(frozen=True)
class BeyondTheRuns(Remark):
    """Some counts have a global batch outside the range of the training runs, `smallest` to `largest`."""

    smallest: int
    largest: int

    def text(self) -> str:
        return (
            f"the trained range is global batches of {self.smallest:,} to {self.largest:,}. Outside it the work is the "
            "law's estimate, and no count is recommended"
        )


@dataclass(frozen=True)
class WorkAtBatch(Remark):
    """The work that the user stated was taken to be that for this global batch."""

    batch: int

    def text(self) -> str:
        return f"the work that you gave was taken to be what a global batch of {self.batch:,} needs"


@dataclass(frozen=True)
class NoTimeToTarget(Remark):
    """The amount of work is not known, so the plan has no times or costs."""

    batch: int | None

    def text(self) -> str:
        text = "for times and costs, give --samples with the work"
        if self.batch:
            text += f" at a global batch of {self.batch:,}"
        return text


@dataclass(frozen=True)
class StopsPaying(Remark):
    """Past `count`, more GPUs raise the cost to the target faster than they shorten the time."""

    count: Prediction
    device: str | None
    largest_gpus: int
    fastest_gpus: int  # Of the larger counts, the one that reaches the target soonest.
    sooner: float  # Its speed to the target over that of `count`.

    def text(self) -> str:
        """Return the sentences that name the count, and say what the fastest larger count gains and costs."""
        count = self.count
        text = (
            f"More GPUs stop paying at {count_of(count.gpus, self.device)}, with {count.speedup:.1f} times the "
            f"baseline's throughput and {count.speedup_to_target:.1f} times its speed to the target."
        )
        if self.sooner <= 1:
            return f"{text} No larger count, up to {self.largest_gpus}, gets there sooner."
        cost_ratio = self.fastest_gpus / count.gpus / self.sooner
        return (
            f"{text} {self.fastest_gpus} get there {self.sooner:.2f} times sooner than that, at {cost_ratio:.1f} times "
            "the cost."
        )


@dataclass(frozen=True)
class StillPays(Remark):
    """More GPUs are still worth their cost at `count`, the largest that can be judged."""

    count: Prediction
    device: str | None

    def text(self) -> str:
        return (
            f"More GPUs still pay at {count_of(self.count.gpus, self.device)}, the largest count with a figure in the "
            f"trained range: it has {self.count.speedup:.1f} times the baseline's throughput, and "
            f"{self.count.speedup_to_target:.1f} times its speed to the target."
        )


@dataclass(frozen=True)
class PayingInContext(Remark):
    """Where more GPUs stop paying, with how sure that is, and why another count or none is recommended."""

    paying: StopsPaying | StillPays
    is_far: bool  # The count is far beyond those that were measured.
    recommended_gpus: int | None

    def text(self) -> str:
        count = self.paying.count
        text = self.paying.text()
        if self.is_far:
            text += " That is a prediction, and so far out little more than a guess."
        elif count.basis not in MEASURED:
            text += " That is a prediction."
        if self.recommended_gpus is None:
            text += " It weighs time against cost alone, and no count keeps the plan's limits."
        elif self.recommended_gpus != count.gpus:
            text += f" It weighs time against cost alone. Within the plan's limits, ask for {self.recommended_gpus}."
        return text


@dataclass(frozen=True)
class PayingWithheld(Remark):
    """What withholds the recommended count also leaves open where more GPUs stop being worth their cost."""

    def text(self) -> str:
        return "Where more GPUs stop paying is left open, for the same reason as the count to ask for."


@dataclass(frozen=True)
class PayingUnknown(Remark):
    """Too few counts can be judged to tell where more GPUs stop being worth their cost."""

    def text(self) -> str:
        return "Fewer than two counts lie in the trained range, so it is not known where more GPUs stop paying."


@dataclass(frozen=True)
class TrainInStudy(Remark):
    """How to add a training run at that global batch to a study of `converge`."""

    batch: int
    source: str

    def text(self) -> str:
        return f"repeat the scaling.converge command of the study {self.source} with converge.batches={self.batch}"


@dataclass(frozen=True)
class TrainForTable(Remark):
    """How to add a training run at that global batch to the user's table of runs."""

    batch: int
    source: str

    def text(self) -> str:
        return f"train to the target at a global batch of {self.batch:,}, and add that run to {self.source}"


@dataclass(frozen=True)
class BaselineUntrained(Remark):
    """The baseline's global batch lies outside the range of the training runs."""

    how: TrainInStudy | TrainForTable

    def text(self) -> str:
        return (
            "the baseline lies outside the trained range, so each efficiency and its interval rest on the law's "
            f"estimate of the baseline's work. To measure that, {self.how.text()}"
        )


@dataclass(frozen=True)
class UntrainedBatch(Remark):
    """The end of a sentence: a global batch lies outside the range of the training runs, and what to do."""

    smallest: int
    largest: int
    how: TrainInStudy | TrainForTable

    def text(self) -> str:
        return (
            f"that global batch lies outside the trained range of {self.smallest:,} to {self.largest:,}. To settle it, "
            f"{self.how.text()}."
        )


@dataclass(frozen=True)
class TrainFirst(Remark):
    """No count is recommended until there is a training run at the global batch of `gpus`."""

    gpus: int
    device: str | None
    untrained: UntrainedBatch

    def text(self) -> str:
        return (
            f"No count is recommended yet. The answer hangs on {count_of(self.gpus, self.device)}, but "
            f"{self.untrained.text()}"
        )


@dataclass(frozen=True)
class MayDoBetter(Remark):
    """The `advice` stands, but `gpus` might beat it if a training run confirmed the estimate for its batch."""

    advice: Remark
    gpus: int
    device: str | None
    untrained: UntrainedBatch

    def text(self) -> str:
        return (
            f"{self.advice.text()} By the law alone {count_of(self.gpus, self.device)} would do better, but "
            f"{self.untrained.text()}"
        )
