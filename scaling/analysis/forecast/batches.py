"""What a table's other batch sizes say of a curve. With the same gradients, a count adds about the same time."""

import math
from collections.abc import Sequence

import numpy as np

from scaling.analysis.curves.summary import Curve, Point
from scaling.analysis.forecast.law import Observation, observe

BORROWED_NOISE = 0.1  # for each doubling of the batch, since a longer backward pass hides more of the all-reduce


def siblings_of(curve: Curve, curves: Sequence[Curve]) -> list[Curve]:
    """Return the curves of a table that differ from this one in their batch size alone, and itself, by batch size."""
    if not _has_step_times(curve):
        return []
    siblings = [other for other in curves if _has_step_times(other) and _workload(other) == _workload(curve)]
    return sorted(siblings, key=_batch_size)


def baseline_step_s(siblings: Sequence[Curve], batch_size: int) -> float:
    """Return the baseline's step at a batch size, interpolated between the nearest two."""
    steps_s = [_step_s(curve, curve.points[0]) for curve in siblings]
    return float(np.interp(batch_size, [_batch_size(curve) for curve in siblings], steps_s))


def observations_of(curve: Curve, siblings: Sequence[Curve], batch_size: int | None = None) -> list[Observation]:
    """Return the cost at each count that any batch size has. Neighbouring sizes even out a single run's noise."""
    batch_size = batch_size or curve.batch_size
    if len(siblings) < 2 or not batch_size:
        return [observe(point) for point in curve.points]
    counts = sorted({point.gpus for sibling in siblings for point in sibling.points})
    return [_pooled(siblings, batch_size, gpus) for gpus in counts]


def _pooled(siblings: Sequence[Curve], batch_size: int, gpus: int) -> Observation:
    """Return the cost at one count, from the time that this count adds to the step of each batch size."""
    runs = [(curve, point) for curve in siblings for point in curve.points if point.gpus == gpus]
    doublings = np.log2([_batch_size(curve) / batch_size for curve, _ in runs])
    added_s = [_step_s(curve, point) - _step_s(curve, curve.points[0]) for curve, point in runs]
    baseline_s = baseline_step_s(siblings, batch_size)
    step_s = max(0.5 * baseline_s, baseline_s + _smoothed_at_zero(doublings, added_s))
    _, nearest = runs[int(abs(doublings).argmin())]
    noise = math.hypot(observe(nearest).noise, BORROWED_NOISE * abs(doublings).min())
    return Observation(gpus, step_s / baseline_s, nearest.nodes, noise)


def _smoothed_at_zero(positions: np.ndarray, values: Sequence[float]) -> float:
    """Return the value at position 0 by local linear regression, which is not carried past the outermost values."""
    positions = positions - np.clip(0, positions.min(), positions.max())
    if len(positions) < 3:
        return float(np.interp(0, positions, values))
    weights = np.exp(-(positions**2) / 2) + 1e-9
    _, level = np.polyfit(positions, values, 1, w=np.sqrt(weights))
    return float(np.clip(level, min(values), max(values)))


def _has_step_times(curve: Curve) -> bool:
    return bool(curve.series and curve.batch_size and curve.points[0].samples_per_s)


def _workload(curve: Curve) -> tuple[object, ...]:
    return curve.series, curve.device, curve.baseline_gpus


def _batch_size(curve: Curve) -> int:
    return curve.batch_size or 0


def _step_s(curve: Curve, point: Point) -> float:
    return _batch_size(curve) * point.gpus / (point.samples_per_s or math.nan)
