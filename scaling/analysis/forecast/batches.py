"""What a table's other batch sizes say of a curve. With the same gradients, a count adds about the same time."""

import math
from collections.abc import Sequence

import numpy as np

from scaling.analysis.curves.summary import Curve, Point
from scaling.analysis.forecast.law import Observation, observe

BORROWED_NOISE = 0.1  # for each doubling of the batch, since a longer backward pass hides more of the all-reduce
MIN_POOLED_COST = 0.5  # A time that a long step saved must not take a short step to nothing.


def siblings_of(curve: Curve, curves: Sequence[Curve]) -> list[Curve]:
    """Return the curve and the others of its table that differ from it only in batch size, sorted by that size.

    The list is empty if the curve is not from a table that gives batch sizes and rates.
    """
    if not _has_step_times(curve):
        return []
    siblings = [other for other in curves if _has_step_times(other) and _is_same_workload(other, curve)]
    return sorted(siblings, key=_batch_size)


def baseline_step_s(siblings: Sequence[Curve], batch_size: int) -> float:
    """Return the baseline's step time at a batch size, interpolated between a table's curves at other sizes."""
    steps_s = [_step_s(curve, curve.points[0]) for curve in siblings]
    return float(np.interp(batch_size, [_batch_size(curve) for curve in siblings], steps_s))


def observations_of(curve: Curve, siblings: Sequence[Curve], batch_size: int | None = None) -> list[Observation]:
    """Return the cost (1 / efficiency) at each count, for that batch size or else the curve's own.

    `siblings` are the table's curves at all its batch sizes. If there are several, their figures are pooled, which
    evens out a single run's noise and adds the counts that only other sizes have.
    """
    batch_size = batch_size or curve.batch_size
    if len(siblings) < 2 or not batch_size:
        return [observe(point) for point in curve.points]
    counts = sorted({point.gpus for sibling in siblings for point in sibling.points})
    return [_pooled(siblings, batch_size, gpus) for gpus in counts]


def _pooled(siblings: Sequence[Curve], batch_size: int, gpus: int) -> Observation:
    """Return the cost (1 / efficiency) on `gpus` GPUs at that batch size, from a table's curves at several sizes.

    `siblings` are those curves. Each shows how much longer a step takes on `gpus` than on the smallest count. That
    added time is smoothed over the batch sizes, and added to the smallest count's step time at `batch_size`.
    """
    runs: list[tuple[Curve, Point]] = []
    for curve in siblings:
        runs += [(curve, point) for point in curve.points if point.gpus == gpus]
    # How many doublings each run's batch size lies above the wanted one. Negative if it is smaller.
    doublings = np.log2([_batch_size(curve) / batch_size for curve, _ in runs])
    added_s = [_step_s(curve, point) - _step_s(curve, curve.points[0]) for curve, point in runs]
    baseline_s = baseline_step_s(siblings, batch_size)
    step_s = max(MIN_POOLED_COST * baseline_s, baseline_s + _smoothed_at_zero(doublings, added_s))

    # The noise is that of the run with the nearest batch size, and grows with the distance to that size.
    distances = abs(doublings)
    _, nearest = runs[int(distances.argmin())]
    noise = math.hypot(observe(nearest).noise, BORROWED_NOISE * distances.min())
    return Observation(gpus, step_s / baseline_s, nearest.nodes, noise)


def _smoothed_at_zero(positions: np.ndarray, values: Sequence[float]) -> float:
    """Return the value at position 0 of a straight line that is fitted to the values, weighting those near 0 most.

    It never extrapolates: if 0 is outside the positions, the nearest end is used, and the result stays within the range
    of the values. Fewer than three values are simply interpolated.
    """
    nearest_to_zero = np.clip(0, positions.min(), positions.max())  # 0 itself, if that is within the positions' range.
    positions = positions - nearest_to_zero
    if len(positions) < 3:
        return float(np.interp(0, positions, values))
    weights = np.exp(-(positions**2) / 2) + 1e-9  # A Gaussian kernel, kept above 0 so that the fit has a solution.
    _slope, intercept = np.polyfit(positions, values, 1, w=np.sqrt(weights))
    return float(np.clip(intercept, min(values), max(values)))


def _has_step_times(curve: Curve) -> bool:
    """Return whether the curve is from a table that gives a batch size and a rate, from which step times follow."""
    return bool(curve.series and curve.batch_size and curve.points[0].samples_per_s)


def _is_same_workload(curve: Curve, other: Curve) -> bool:
    """Return whether two curves of an imported table differ in nothing but, perhaps, their batch size."""
    return curve.series == other.series and curve.device == other.device and curve.baseline_gpus == other.baseline_gpus


def _batch_size(curve: Curve) -> int:
    """Return the curve's batch size for each GPU, or 0 if it is unknown."""
    return curve.batch_size or 0


def _step_s(curve: Curve, point: Point) -> float:
    """Return the time of a step at that point, from its rate and the curve's batch size for each GPU."""
    return _batch_size(curve) * point.gpus / (point.samples_per_s or math.nan)
