"""A curve's course from its speedups alone.

Overhead is what a count costs beyond the ideal: 1 / efficiency - 1. It grows with the logarithm of the count at best,
as in a tree, and in proportion to it under Amdahl's law. Both are drawn through the largest count that was measured,
and the law runs midway between them.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from scaling.analysis.curves.summary import Point

MARGIN_PER_DOUBLING = 0.06  # beyond the two bounds


class Range(NamedTuple):
    least: float
    likely: float
    most: float


def growth(gpus: int, largest: int, baseline: int) -> tuple[float, float]:
    """By how much the overhead at `largest` has grown at `gpus`: slowly, and by Amdahl's law."""
    return math.log(gpus / baseline) / math.log(largest / baseline), (gpus - baseline) / (largest - baseline)


def efficiency(points: Sequence[Point], gpus: int) -> Range:
    """For two points or more, and a count from the baseline on."""
    first, last = points[0], points[-1]
    if gpus <= last.gpus:
        logs = [math.log(point.gpus) for point in points], [math.log(point.efficiency) for point in points]
        best = worst = math.exp(np.interp(math.log(gpus), *logs))
        # Between two counts, the whole fall may come at either end.
        below, above = [p for p in points if p.gpus <= gpus][-1], next(p for p in points if p.gpus >= gpus)
        likely, (worst, best) = best, sorted((below.efficiency, above.efficiency))
    else:
        overhead = max(0.0, 1 / last.efficiency - 1)  # nobody should pay on the strength of a superlinear gain
        best, worst = (1 / (1 + overhead * more) for more in growth(gpus, last.gpus, first.gpus))
        likely, best = math.sqrt(best * worst), max(best, last.efficiency if last.efficiency > 1 else 0.0)
        peak = max(points, key=lambda point: point.speedup)
        if peak is not last:  # a curve that has turned down is not expected to recover
            flat = last.efficiency * last.gpus / gpus
            fall = math.log(last.speedup / peak.speedup) / math.log(last.gpus / peak.gpus)
            likely, worst = min(likely, flat), min(worst, flat * (gpus / last.gpus) ** max(fall, -3))
    nearest = min(points[1:], key=lambda point: abs(math.log(gpus / point.gpus)))
    doublings = min(abs(math.log2(gpus / point.gpus)) for point in points)
    margin = math.exp(math.hypot(MARGIN_PER_DOUBLING * doublings, noise(nearest)))
    return Range(worst / margin, likely, best * margin)


def noise(point: Point) -> float:
    """How far the point's speedup reaches, as a logarithm. 0 where that is not known."""
    return math.log(point.speedup_ci[1] / point.speedup) if point.speedup_ci else 0.0


def serial_fraction(points: Sequence[Point]) -> float | None:
    """Amdahl's, of the baseline's work, by least squares on the overheads."""
    more = np.array([point.gpus / points[0].gpus - 1 for point in points])
    overheads = np.array([1 / point.efficiency - 1 for point in points])
    return min(1.0, max(0.0, float(more @ overheads / (more @ more)))) if len(points) > 1 else None
