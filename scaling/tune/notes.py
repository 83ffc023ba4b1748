"""What a search for faster settings came to, and the notes on it."""

from collections.abc import Sequence
from dataclasses import dataclass

from scaling.analysis.phrases import counted, joined
from scaling.analysis.remarks import Remark


@dataclass(frozen=True)
class GainProved(Remark):
    """The proof showed a gain, whose interval from `low` to `high` lies above 1."""

    gain: float
    low: float
    high: float
    pairs: int
    to_target: bool

    def text(self) -> str:
        subject = "training reach the target" if self.to_target else "training"
        return (
            f"These changes make {subject} {self.gain:.2f} times as fast ({self.low:.2f} to {self.high:.2f}), on "
            f"{self.pairs} fresh pairs of launches."
        )


@dataclass(frozen=True)
class GainNotProved(Remark):
    """The proof was finished, and the gain's interval from `low` to `high` does not lie above 1."""

    best: Sequence[str]
    low: float
    high: float

    def text(self) -> str:
        return (
            f"Nothing was shown to help. {joined(self.best, ' and ')} did best in the search, but on fresh launches "
            f"the gain lies anywhere from {self.low:.2f} to {self.high:.2f}."
        )


@dataclass(frozen=True)
class ProofUnfinished(Remark):
    """The search has a winner, with the overrides `best`, but too few pairs of launches to prove it."""

    best: Sequence[str]
    cut_short: bool

    def text(self) -> str:
        text = (
            f"{joined(self.best, ' and ')} did best in the search, but too few launches of the proof ended well or in "
            "time. To finish it, add resume=true"
        )
        if self.cut_short:
            text += " and raise --budget"
        return f"{text}."


@dataclass(frozen=True)
class WinnerFails(Remark):
    """The winner, with the overrides `best`, ran out of memory or failed twice in its proof."""

    best: Sequence[str]
    reason: str

    def text(self) -> str:
        return (
            f"{joined(self.best, ' and ')} did best in the search, but is not offered, since it failed in the proof: "
            f"{self.reason:.300} If it was not to blame, add resume=true."
        )


@dataclass(frozen=True)
class NothingHelped(Remark):
    """That many changes were measured, and none was kept."""

    changes: int

    def text(self) -> str:
        return f"Nothing was shown to help, of {counted(self.changes, 'change')} that could be measured."


@dataclass(frozen=True)
class NothingTried(Remark):
    """Only the original was launched."""

    cut_short: bool

    def text(self) -> str:
        if self.cut_short:
            return "No change was tried, since the budget left no room for a trial and its proof."
        return (
            "No change was tried, since the diagnosis suggests none that is allowed. Name your own with --try NAME=A,B."
        )


@dataclass(frozen=True)
class NothingMeasured(Remark):
    """Changes were launched, but none gave a score."""

    def text(self) -> str:
        return "No change can be offered: every trial failed, was cut short or altered the training."


@dataclass(frozen=True)
class NotStarted(Remark):
    """The search was a dry run, or waits in the queue as that job."""

    job: str | None = None

    def text(self) -> str:
        if self.job:
            return f"The search has not run yet: it is job {self.job}."
        return "The search has not run yet."


@dataclass(frozen=True)
class WorkersRepeat(Remark):
    """A trial's loader workers each gave the same samples."""

    def text(self) -> str:
        return (
            "other numbers of loader workers are not offered, since each worker gives the same samples: divide the "
            "data among them with torch.utils.data.get_worker_info(), and tune again"
        )


@dataclass(frozen=True)
class WorkersUnchecked(Remark):
    """A trial's batches differed, and its loader workers may be repeating samples."""

    def text(self) -> str:
        return (
            "other numbers of loader workers are not offered, since nothing shows that the workers divide the data "
            "among them: do that with torch.utils.data.get_worker_info(), or if they need not, use --try "
            "loader_workers=A,B"
        )


@dataclass(frozen=True)
class LossDiffers(Remark):
    """A change of that key was expected to keep the first losses, and did not."""

    key: str

    def text(self) -> str:
        return f"a change of {self.key} is not offered, since it altered the first losses"


@dataclass(frozen=True)
class FlagIgnored(Remark):
    """A script was given those words, and did not train as they say."""

    words: Sequence[str]

    def text(self) -> str:
        return (
            f"{joined(self.words, ' ')} is not offered, since the script ignores or overrides it: set it in the script"
        )


@dataclass(frozen=True)
class SpoiltTrials(Remark):
    """A setting has no score because each attempt at it was disturbed from outside."""

    def text(self) -> str:
        return (
            "some settings went unmeasured, since their launches were killed or shared their devices: to do those "
            "again, add resume=true"
        )


@dataclass(frozen=True)
class OutOfBudget(Remark):
    """The budget left a trial or a part of the proof undone."""

    def text(self) -> str:
        return "the budget ended the search: to go on, raise --budget and add resume=true"


@dataclass(frozen=True)
class LargerGlobalBatch(Remark):
    """The winner has a larger global batch, and no --convergence says what that costs."""

    def text(self) -> str:
        return (
            "a larger global batch may need more epochs, which this gain leaves out: measure that with python -m "
            "scaling.converge, and give --convergence"
        )


@dataclass(frozen=True)
class OtherNumerics(Remark):
    """The winner has another precision or compression, or other first losses."""

    def text(self) -> str:
        return "the numerics have changed, so check that the model still converges"


@dataclass(frozen=True)
class KindsNotAllowed(Remark):
    """These kinds of change were not tried, since --allow does not name them."""

    kinds: Sequence[str]

    def text(self) -> str:
        return f"--allow {joined(self.kinds, ',')} would also try changes that alter the mathematics"
