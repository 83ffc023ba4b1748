"""What a table's other batch sizes say of a curve. With the same gradients, a count adds about the same time."""

import math
from collections.abc import Sequence

import numpy as np

from scaling.analysis.curves.summary import Curve, Point
from scaling.analysis.forecast.law import Seen, noise, seen_at

BORROWED_NOISE = 0.1  # for each doubling of the batch, since a longer backward pass hides more of the all-reduce
USUAL_SCATTER = 0.1  # of single runs about their trend, which the law's margins allow for already


def kin_of(curve: Curve, curves: Sequence[Curve]) -> list[Curve]:
    """By batch size, with the curve itself."""
    kin = [one for one in curves if _family(one) == _family(curve)] if _family(curve)[-1] else []
    return sorted(kin, key=lambda one: one.batch_size or 0)


def baseline_s(kin: Sequence[Curve], batch_size: int) -> float:
    """A step, between those of the nearest batch sizes."""
    return float(
        np.interp(batch_size, [one.batch_size or 0 for one in kin], [_step_s(one, one.points[0]) for one in kin])
    )


def seen_with(curve: Curve, kin: Sequence[Curve], batch_size: int | None = None) -> list[Seen]:
    """Each count that any batch size has. Neighbouring sizes even out a single run's noise."""
    if len(kin) < 2 or not (batch_size := batch_size or curve.batch_size):
        return list(map(seen_at, curve.points))
    first_s, seen = baseline_s(kin, batch_size), []
    for gpus in sorted({point.gpus for one in kin for point in one.points}):
        pairs = [(one, point) for one in kin for point in one.points if point.gpus == gpus]
        away = np.log2([(one.batch_size or 0) / batch_size for one, _ in pairs])
        added_s = [_step_s(one, point) - _step_s(one, one.points[0]) for one, point in pairs]
        step_s, scatter_s = _at_zero(away, added_s)
        step_s = max(0.5 * first_s, first_s + step_s)
        waits_s = [(seen_at(point).wait or math.nan) * _step_s(one, one.points[0]) for one, point in pairs]
        wait = None if np.isnan(waits_s).any() else min(0.99 * step_s, max(0.0, _at_zero(away, waits_s)[0])) / first_s
        nearest = pairs[int(abs(away).argmin())][1]
        unusual = max(0.0, scatter_s / step_s - USUAL_SCATTER)
        doubt = math.hypot(noise(nearest), unusual, BORROWED_NOISE * abs(away).min())
        seen.append(Seen(gpus, step_s / first_s, nearest.nodes, wait, doubt))
    return seen


def _at_zero(places: np.ndarray, values: Sequence[float]) -> tuple[float, float]:
    """A line through the nearer values, which is not carried past them. And their scatter about it."""
    places = places - np.clip(0, places.min(), places.max())
    if len(places) < 3:
        return float(np.interp(0, places, values)), 0.0
    weights = np.exp(-(places**2) / 2) + 1e-9
    slope, level = np.polyfit(places, values, 1, w=np.sqrt(weights))
    scatter = np.average((values - level - slope * places) ** 2, weights=weights) ** 0.5
    return float(np.clip(level, min(values), max(values))), float(scatter)


def _family(curve: Curve) -> tuple[object, ...]:
    rate = curve.points[0].samples_per_s
    return curve.series, curve.device, curve.baseline_gpus, bool(curve.series and curve.batch_size and rate)


def _step_s(curve: Curve, point: Point) -> float:
    return (curve.batch_size or 0) * point.gpus / (point.samples_per_s or math.nan)
