"""Speedup and efficiency from rates, in any unit, and what is suspect about them."""

from collections.abc import Mapping, Sequence

from scaling.analysis.curves.intervals import ratio_interval, scaled, typical
from scaling.analysis.curves.summary import Finding, Point
from scaling.record.spec import count_of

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
                speedup=speedup,
                speedup_ci=interval,
                efficiency=speedup * baseline_gpus / gpus,
                efficiency_ci=scaled(interval, baseline_gpus / gpus),
            )
        )
    return points


def findings(points: Sequence[Point], device: str | None) -> list[Finding]:
    too_good = [
        point
        for point in points
        if point.efficiency > SUPERLINEAR_EFFICIENCY and (point.efficiency_ci is None or point.efficiency_ci[0] > 1)
    ]
    if not too_good:
        return []
    point = max(too_good, key=lambda point: point.efficiency)
    message = (
        f"The speedup on {count_of(point.gpus, device)} is {point.speedup:.2f}, above the ideal "
        f"{point.gpus / points[0].gpus:g}. Often the baseline was slowed or did other work: measure it again."
    )
    return [Finding("superlinear", message)]


def baseline_notes(points: Sequence[Point], device: str | None) -> list[str]:
    baseline = count_of(points[0].gpus, device)
    if len(points) == 1:
        return [f"only one count ({baseline}), so there is no speedup yet"]
    return [f"speedup is relative to {baseline}, the smallest count"] if points[0].gpus > 1 else []
