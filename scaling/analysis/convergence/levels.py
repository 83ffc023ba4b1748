"""From single training runs to the work at each batch size."""

import math
import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from scaling.importers.convergence import TrainingRun

OUTLIER_FACTOR = 2  # An outlier's work is at least that many times above or below the others'.
OUTLIER_DEVIATIONS = 6  # Among repeats, it also lies that many median absolute deviations from their median.
MIN_RUNS_TO_VOUCH = 3  # With that many runs, a batch size is believed however far it lies from its neighbours.


@dataclass(frozen=True, kw_only=True)
class Level:
    """The runs at one global batch size and learning rate."""

    batch: int
    lr: str
    work: float  # Their geometric mean. A lower bound, if they did not reach the target.
    reached: bool  # by most of them
    runs: int  # without the outliers
    outliers: int = 0
    sum_of_squares: float = 0.0  # of the logarithms of their work, about the mean


def levels_of(runs: Sequence[TrainingRun]) -> list[Level]:
    """Return a level for each batch size, at its best learning rate, from the smallest size to the largest.

    A level sums up the runs with one batch size and learning rate. The best rate is the one that reached the target
    with the least work or, if none did, the one that was tried for longest.
    """
    longest = max((run.work or 0.0 for run in runs if run.reached), default=0.0)
    repeats: dict[tuple[int, str], list[TrainingRun]] = defaultdict(list)
    for run in runs:
        repeats[run.batch, run.lr].append(run)
    levels = [_level(group, longest) for group in repeats.values()]
    best = {level.batch: level for level in sorted(levels, key=_preference)}  # The last of each size stays.
    return [best[batch] for batch in sorted(best)]


def outlying_levels(levels: Sequence[Level]) -> list[Level]:
    """Return the batch sizes whose work lies far above or far below both neighbours', and rests on few runs."""
    reached = [level for level in levels if level.reached]
    if len(reached) < 4:  # Three sizes must be left to show the trend.
        return []
    outliers = []
    for before, level, after in zip(reached, reached[1:], reached[2:], strict=False):
        is_far_above = level.work > max(before.work, after.work) * OUTLIER_FACTOR
        is_far_below = level.work < min(before.work, after.work) / OUTLIER_FACTOR
        if level.runs < MIN_RUNS_TO_VOUCH and (is_far_above or is_far_below):
            outliers.append(level)
    if len(reached) - len(outliers) < 3:  # In a zigzag, nothing tells which side is right.
        return []
    return outliers


def _preference(level: Level) -> tuple[bool, float]:
    """Return a sort key that puts the best learning rate of a batch size last.

    That is the one that reached the target with the least work or, if none did, the one that was tried for longest.
    """
    if level.reached:
        return True, -level.work
    return False, level.work


def _level(runs: Sequence[TrainingRun], longest: float) -> Level:
    """Return the typical work to the target of runs that share a batch size and learning rate.

    If most reached the target, it is their geometric mean without outliers. Otherwise it is a median, and only a lower
    bound. A run that stopped short after an unknown amount of work is taken to have done `longest`, the most work of
    any run that reached the target.
    """
    batch = runs[0].batch
    lr = runs[0].lr
    log_works = [math.log(run.work) for run in runs if run.reached and run.work]
    # A run that stopped short of the target gives only a lower bound on the work.
    bounds = [math.log(run.work or longest or 1.0) for run in runs if not run.reached]
    if len(log_works) <= len(bounds):  # No majority reached the target, so the work is only a lower bound.
        # A run that stopped short counts as no faster than any that reached the target.
        raised_bounds = [max([bound, *log_works]) for bound in bounds]
        lower_bound = math.exp(statistics.median(log_works + raised_bounds))
        return Level(batch=batch, lr=lr, work=lower_bound, reached=False, runs=len(runs))

    kept = _without_outliers(log_works)
    outliers = len(log_works) - len(kept)
    # A run that stopped short counts as no faster than the slowest that reached the target. Its work is capped, so that
    # it never weighs like an outlier.
    slowest = max(kept)
    ceiling = statistics.median(log_works) + math.log(OUTLIER_FACTOR)
    kept += [min(max(bound, slowest), ceiling) for bound in bounds]
    mean = statistics.fmean(kept)
    return Level(
        batch=batch,
        lr=lr,
        work=math.exp(mean),
        reached=True,
        runs=len(kept),
        outliers=outliers,
        sum_of_squares=sum((log - mean) ** 2 for log in kept),
    )


def _without_outliers(log_works: Sequence[float]) -> list[float]:
    """Return the logarithms that lie near their median. Of two, neither can be called the outlier."""
    if len(log_works) < 3:
        return list(log_works)
    median = statistics.median(log_works)
    deviation = statistics.median(abs(log - median) for log in log_works)
    limit = max(math.log(OUTLIER_FACTOR), OUTLIER_DEVIATIONS * deviation)
    return [log for log in log_works if abs(log - median) <= limit]
