"""Fit work(B) = work_min x (1 + B / B_critical) by least squares on relative errors (McCandlish et al., 2018)."""

import math
from collections.abc import Sequence

import numpy as np

from scaling.analysis.convergence.levels import Level

MAX_FALL = 1.1  # The law never falls. A smallest batch with that many times a larger one's work does not follow it.
SEARCH_FACTOR = 1000  # A critical batch that many times outside the batch sizes cannot be told from 0 or infinity.
SEARCH_STEPS = 1201


def without_small_batches(levels: Sequence[Level]) -> Sequence[Level]:
    """Return the levels without the smallest batch sizes, where those need clearly more work than a larger one.

    A level is the runs at one batch size, and the smallest size comes first. The law that is fitted never falls as the
    batch grows, so it cannot describe such sizes. At least two levels always stay, since the fit needs two.
    """
    while len(levels) > 2 and levels[0].work > MAX_FALL * min(level.work for level in levels[1:]):
        levels = levels[1:]
    return levels


def fit_critical_batch(levels: Sequence[Level]) -> float:
    """Fit work(B) = work_min x (1 + B / B_critical) to the work at two or more batch sizes, and return B_critical.

    It is infinite if the work hardly rises with the batch, and 0 if a larger batch saves no steps.
    """
    largest = levels[-1]
    batches = np.array([level.batch / largest.batch for level in levels])
    works = np.array([level.work / largest.work for level in levels])
    # The law is a straight line. Dividing each equation by its work makes the errors relative.
    equations = np.column_stack([1 / works, batches / works])
    intercept, slope = np.linalg.lstsq(equations, np.ones(len(levels)), rcond=None)[0]
    if slope * SEARCH_FACTOR <= intercept:
        return math.inf
    return max(0.0, float(intercept / slope)) * largest.batch


def growth(critical_batch: float, batch: float, from_batch: float) -> float:
    """Return the work to the target at `batch` over that at `from_batch`, if work is proportional to B_critical + B."""
    if math.isinf(critical_batch):
        return 1.0
    return (critical_batch + batch) / (critical_batch + from_batch)


def squared_errors(levels: Sequence[Level], critical_batch: float) -> float:
    """Return the sum of the squared relative errors of work(B) = work_min x (1 + B / critical_batch) at the levels.

    A level is the measured work at one batch size. work_min is chosen to make the sum smallest.
    """
    # The law's work over the measured work at each level, up to a common factor that stands for work_min.
    ratios = [growth(critical_batch, level.batch, levels[0].batch) / level.work for level in levels]
    scale = sum(ratios) / sum(ratio**2 for ratio in ratios)  # The least-squares factor.
    return sum((scale * ratio - 1) ** 2 for ratio in ratios)


def critical_batch_limits(levels: Sequence[Level], half_width: float) -> tuple[float | None, float | None]:
    """Return the lowest and highest critical batch size that fit the measured work nearly as well as the best one.

    A level is the measured work at one batch size. A value fits nearly as well if its sum of squared errors is at most
    `half_width` squared above the best (a profile interval). An end is None where the levels set no limit.
    """
    best = fit_critical_batch(levels)
    limit = squared_errors(levels, best) + half_width**2
    grid = np.geomspace(levels[0].batch / SEARCH_FACTOR, levels[-1].batch * SEARCH_FACTOR, SEARCH_STEPS).tolist()
    inside = [value for value in [best, *grid] if squared_errors(levels, value) <= limit]

    def unless_at_edge(end: float) -> float | None:
        """Return an end of the interval, or None if it reaches the edge of the range that was searched."""
        return end if grid[0] < end < grid[-1] else None

    return unless_at_edge(min(inside)), unless_at_edge(max(inside))
