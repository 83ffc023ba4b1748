"""The larger global batches that are worth a trial."""

from collections.abc import Callable, Iterator

from scaling.record.spec import Spec
from scaling.tune.search import WORTH, Candidate

Work = Callable[[float], float]  # that the target takes at a global batch: infinite if it is never reached

FACTORS = (2, 4, 8, 16)  # the last is the most, against the original
LEFT_OVER = 0.05  # the share of communication that a larger batch aims for


class Growth:
    def __init__(self, spec: Spec, original: Spec, work: Work | None) -> None:
        self._training, self.costs_work, batch = spec.training, work is not None, global_batch(spec)
        factors = [factor for factor in FACTORS if factor * batch <= FACTORS[-1] * global_batch(original)]
        self._more_work = {factor: work(factor * batch) / work(batch) if work else 1.0 for factor in factors}

    def by(self, factor: int, key: str) -> Iterator[Candidate]:
        """Or by as much as is left. Not if the target would take no fewer steps."""
        factor = min(factor, max(self._more_work, default=1))
        if factor >= WORTH * self._more_work.get(factor, 1.0):
            key = "global_batch_size" if self._training.global_batch_size and key == "accumulation" else key
            yield Candidate(key, factor * getattr(self._training, key), "batch")

    def to_hide(self, share: float, key: str) -> Iterator[Candidate]:
        """A share of the step that comes once a step. Where the work is known, so is the best factor."""
        steps = {factor: 1 - share + share / factor for factor in self._more_work}
        if self.costs_work:
            times = {factor: step * self._more_work[factor] for factor, step in steps.items()}
            factors = [factor for factor in sorted(times, key=times.__getitem__) if times[factor] * WORTH <= 1][:1]
        else:
            hiding = (factor for factor, step in steps.items() if share / factor <= LEFT_OVER * step)
            enough = next(hiding, max(steps, default=2))
            factors = [enough, max(2, enough // 4)]  # in case the larger does not fit
        for factor in factors:
            yield from self.by(factor, key)


def global_batch(spec: Spec) -> int:
    return spec.training.micro_batch * spec.training.accumulation * spec.gpus
