"""Speedup and efficiency from rates, in any unit, and what is suspect about them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from scaling.analysis.curves.intervals import geometric_mean, ratio_interval, scaled
from scaling.analysis.curves.notes import LargeBaseline, OneCount
from scaling.analysis.curves.summary import Point
from scaling.analysis.remarks import Finding, Remark
from scaling.record.spec import count_of

SUPERLINEAR_EFFICIENCY = 1.05  # Above this, an efficiency is too good to be true.


@dataclass(frozen=True)
class Superlinear(Finding):
    """A speedup is clearly above the ideal one."""

    code = "superlinear"

    gpus: int
    device: str | None
    speedup: float
    ideal: float

    def text(self) -> str:
        return (
            f"The speedup on {count_of(self.gpus, self.device)} is {self.speedup:.2f}, above the ideal {self.ideal:g}. "
            "Often the baseline was slowed or did other work: measure it again."
        )


def speedup_points(rates: Mapping[int, Sequence[float]]) -> list[Point]:
    """Return a point with its speedup and efficiency for each count, relative to the smallest count.

    `rates` has the rate of each launch, by the number of ranks.
    """
    baseline_gpus = min(rates)
    baseline = rates[baseline_gpus]
    points = []
    for gpus, launches in sorted(rates.items()):
        speedup = geometric_mean(launches) / geometric_mean(baseline)
        interval = ratio_interval(launches, baseline)
        if interval and gpus == baseline_gpus:
            interval = (1.0, 1.0)  # By definition. The baseline's noise is in the other points' intervals.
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


def superlinear(points: Sequence[Point], device: str | None) -> list[Finding]:
    """Return the finding for the point whose efficiency is furthest above the ideal, if one clearly is."""
    too_good = [point for point in points if _is_superlinear(point)]
    if not too_good:
        return []
    best = max(too_good, key=lambda point: point.efficiency)
    return [Superlinear(best.gpus, device, best.speedup, ideal=best.gpus / points[0].gpus)]


def _is_superlinear(point: Point) -> bool:
    """Return whether the point's efficiency is well above 100%, and its interval, if it has one, is wholly above."""
    if point.efficiency_ci is None:
        return point.efficiency > SUPERLINEAR_EFFICIENCY
    low, _high = point.efficiency_ci
    return point.efficiency > SUPERLINEAR_EFFICIENCY and low > 1


def baseline_notes(points: Sequence[Point], device: str | None) -> list[Remark]:
    """Return a note if the baseline is the only count, or else if it has more than one rank."""
    baseline_gpus = points[0].gpus
    if len(points) == 1:
        return [OneCount(baseline_gpus, device)]
    if baseline_gpus > 1:
        return [LargeBaseline(baseline_gpus, device)]
    return []
