"""Speedup and efficiency from rates, in any unit, and what is suspect about them."""

from collections.abc import Mapping, Sequence

from scaling.analysis.curves.intervals import ratio_interval, scaled, typical
from scaling.analysis.curves.summary import Point
from scaling.analysis.findings.codes import Finding, Note, Remark

SUPERLINEAR_EFFICIENCY = 1.05


def speedup_points(rates: Mapping[int, Sequence[float]]) -> list[Point]:
    """`rates` holds each launch's rate, by count. The smallest count is the baseline."""
    baseline_gpus = min(rates)
    baseline = rates[baseline_gpus]
    points = []
    for gpus, launches in sorted(rates.items()):
        speedup, interval = typical(launches) / typical(baseline), ratio_interval(launches, baseline)
        if interval and gpus == baseline_gpus:
            interval = (1.0, 1.0)  # by definition; its noise is in the other points' intervals
        points.append(
            Point(
                gpus=gpus,
                launches=len(launches),
                launch_rates=list(launches),
                speedup=speedup,
                speedup_ci=interval,
                efficiency=speedup * baseline_gpus / gpus,
                efficiency_ci=scaled(interval, baseline_gpus / gpus),
            )
        )
    return points


def superlinear(points: Sequence[Point]) -> list[Remark]:
    too_good = [
        point
        for point in points
        if point.efficiency > SUPERLINEAR_EFFICIENCY and (point.efficiency_ci is None or point.efficiency_ci[0] > 1)
    ]
    if not (point := max(too_good, key=lambda point: point.efficiency, default=None)):
        return []
    return [Finding.SUPERLINEAR(gpus=point.gpus, speedup=point.speedup, ideal=point.gpus / points[0].gpus)]


def baseline_notes(points: Sequence[Point]) -> list[Remark]:
    if len(points) == 1:
        return [Note.ONE_COUNT(gpus=points[0].gpus)]
    return [Note.LARGE_BASELINE(gpus=points[0].gpus)] if points[0].gpus > 1 else []
