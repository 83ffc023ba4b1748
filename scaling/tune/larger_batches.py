"""The larger global batches that are worth a trial."""

from collections.abc import Callable, Iterator

from scaling.record.spec import Spec
from scaling.tune.search import MIN_GAIN, Candidate

# Gives the work that training to the target takes at a global batch. It is infinite if the target is never reached.
WorkToTarget = Callable[[float], float]

FACTORS = (2, 4, 8, 16)  # by which one trial may raise the global batch
MAX_GROWTH = 16  # of the global batch, over the original's
AIMED_SHARE = 0.05  # of the step, to which a larger batch should bring communication down


class LargerBatches:
    """Makes the candidates that raise the global batch of `spec`, to at most MAX_GROWTH times that of `original`.

    Without `work_to_target`, which comes from --convergence, every batch is taken to need the same work.
    """

    def __init__(self, spec: Spec, original: Spec, work_to_target: WorkToTarget | None) -> None:
        """Find the factors by which the global batch may still grow, and how much more training each would need."""
        self._training = spec.training
        self.work_is_known = work_to_target is not None
        # For each factor that stays within the limit: how many times the present work its batch needs.
        self._work_ratios: dict[int, float] = {}
        batch = _global_batch(spec)
        for factor in FACTORS:
            if factor * batch > MAX_GROWTH * _global_batch(original):
                break
            if work_to_target:
                self._work_ratios[factor] = work_to_target(factor * batch) / work_to_target(batch)
            else:
                self._work_ratios[factor] = 1.0

    def multiplied(self, key: str, factor: int) -> Iterator[Candidate]:
        """Yield a candidate that multiplies `key` by `factor`, or by the largest factor that is still allowed.

        `key` is "batch_size" or "accumulation". Yield nothing if the batch may not grow any more, or if the larger
        batch needs so much more training that reaching the target would take about as many steps as now.
        """
        largest_allowed = max(self._work_ratios, default=1)
        factor = min(factor, largest_allowed)
        work_ratio = self._work_ratios.get(factor, 1.0)  # The larger batch needs this many times the samples.
        saves_steps = factor >= MIN_GAIN * work_ratio  # It takes work_ratio / factor times the present steps.
        if not saves_steps:
            return
        # If the user set global_batch_size, the accumulation is derived from it, so raise that key instead.
        if key == "accumulation" and self._training.global_batch_size:
            key = "global_batch_size"
        yield Candidate(key, factor * getattr(self._training, key), "batch")

    def to_spread_cost(self, share: float, key: str) -> Iterator[Candidate]:
        """Yield candidates that raise `key`, to spread a cost that comes once a step over more samples.

        `share` is the share of the step that the cost takes now, and `key` is "batch_size" or "accumulation".
        """
        # The time for a sample, relative to now, for each allowed factor: only the cost's share is divided by it.
        sample_times = {factor: 1 - share + share / factor for factor in self._work_ratios}
        # If it is known how much more training a larger batch needs, weigh that against the time that it saves.
        if self.work_is_known:
            factors = self._fastest_to_target(sample_times)
        else:
            factors = _factors_to_shrink_cost(share, sample_times)
        for factor in factors:
            yield from self.multiplied(key, factor)

    def _fastest_to_target(self, sample_times: dict[int, float]) -> list[int]:
        """Return a list with the one factor of the batch that reaches the training target soonest.

        The list is empty if no factor is at least MIN_GAIN times as fast as the present batch. `sample_times` holds the
        time for a sample under each factor, and `_work_ratios` the samples needed, both relative to now.
        """
        times_to_target = {factor: time * self._work_ratios[factor] for factor, time in sample_times.items()}
        gaining = [factor for factor, time in times_to_target.items() if time * MIN_GAIN <= 1]
        if not gaining:
            return []
        return [min(gaining, key=lambda factor: times_to_target[factor])]


def _factors_to_shrink_cost(share: float, sample_times: dict[int, float]) -> list[int]:
    """Return two factors by which to raise the batch, to shrink a once-a-step cost that takes `share` of the step.

    The first is the smallest that brings the share down to AIMED_SHARE, or the largest if none does. The second is a
    quarter of that but at least 2, in case the first does not fit in memory. `sample_times` maps each allowed factor to
    the time for a sample under it, relative to now.
    """
    sufficient = []
    for factor, sample_time in sample_times.items():
        cost_per_sample = share / factor
        if cost_per_sample <= AIMED_SHARE * sample_time:
            sufficient.append(factor)
    factor = min(sufficient) if sufficient else max(sample_times, default=2)
    return [factor, max(2, factor // 4)]


def _global_batch(spec: Spec) -> int:
    return spec.training.micro_batch * spec.training.accumulation * spec.replicas
