"""Whether a trial's change may be offered, and as which kind."""

from collections.abc import Collection
from dataclasses import dataclass

from scaling.analysis.remarks import Remark
from scaling.record.store import Run
from scaling.tune.effects import Samples, effect_on_samples, same_loss, workers_differ
from scaling.tune.notes import LossDiffers, WorkersRepeat, WorkersUnchecked
from scaling.tune.search import Candidate


@dataclass(frozen=True)
class Verdict:
    kind: str  # as its trial showed it, which may not be the candidate's
    same_loss: bool | None = None
    refusal: Remark | None = None  # why it is not offered


def judge(change: Candidate, run: Run, base: Run, allowed: Collection[str]) -> Verdict:
    """Return the verdict on `change`, which is all that `run` has over `base`."""
    samples = Samples.SAME
    if workers_differ(run, base) and (change.key == "loader_workers" or change.kind == "yours"):
        samples = effect_on_samples(run, base)
    if samples is Samples.REPEATED:
        return Verdict(change.kind, refusal=WorkersRepeat())
    if change.kind != "same":
        return Verdict(change.kind)

    loss = same_loss(run, base)
    if samples is Samples.UNKNOWN:
        return Verdict("order", loss, WorkersUnchecked())
    if samples is Samples.REDRAWN:
        return Verdict("order", loss)
    if loss is not False:
        return Verdict("same", loss)
    if "numerics" in allowed:
        return Verdict("numerics", loss)
    return Verdict("numerics", loss, LossDiffers(key=change.key))
