"""The findings for rates that drift or scatter, so that the curve cannot be trusted far."""

import itertools
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from scaling.analysis.curves.figures import samples_per_s
from scaling.analysis.curves.summary import Curve
from scaling.analysis.findings.remedies import EXCLUSIVE, ByCount, doubled_repeats, remedies
from scaling.analysis.phrases import either_of, with_remedies
from scaling.analysis.remarks import Finding
from scaling.record.spec import count_of
from scaling.record.store import Run

DRIFT = 1.1  # The ratio of two times or rates from which a change is a drift.
MAX_INTERVAL_WIDTH = 0.3  # As a share of the speedup.
MIN_STEPS_IN_A_THIRD = 5
MIN_STANDARD_ERRORS = 4  # By which the thirds of a window must differ.
MIN_LAUNCHES_FOR_A_TREND = 3


@dataclass(frozen=True)
class StepsDrift(Finding):
    """Within each launch of a count, the steps grow longer, or grow shorter."""

    code = "drift"

    gpus: int
    device: str | None
    change: float  # The share by which the steps grew longer. Negative if they grew shorter.

    def text(self) -> str:
        direction = "longer" if self.change > 0 else "less"
        text = (
            f"On {count_of(self.gpus, self.device)}, the last third of each launch's steps took {abs(self.change):.0%} "
            f"{direction} than the first, so the rate depends on how long it is timed."
        )
        return with_remedies(text, self.remedies)


@dataclass(frozen=True)
class LaunchesDrift(Finding):
    """From launch to launch, the rate keeps rising, or keeps falling."""

    code = "drift"

    rising: bool
    change: float

    def text(self) -> str:
        direction = "faster" if self.rising else "slower"
        text = (
            f"At every count, each launch was {direction} than the one before, by {self.change:.0%} or more in all. "
            "The machine was changing"
        )
        if self.remedies:
            text += f": try {either_of(self.remedies)}"
        return f"{text}."


@dataclass(frozen=True)
class Noisy(Finding):
    """A speedup's interval is too wide to plan by."""

    code = "noisy"

    gpus: int
    device: str | None
    low: float
    high: float

    def text(self) -> str:
        text = (
            f"The speedup on {count_of(self.gpus, self.device)} lies anywhere from {self.low:.2f} to {self.high:.2f}, "
            "which is too wide to plan by."
        )
        return with_remedies(text, self.remedies)


def find_drift(curve: Curve, by_count: ByCount) -> Finding | None:
    """Return a finding if the rate drifts within the launches of a count, or else from launch to launch."""
    return _drift_of_steps(curve, by_count) or _drift_of_launches(by_count)


def _drift_of_steps(curve: Curve, by_count: ByCount) -> Finding | None:
    """Return the finding for the smallest count whose steps grew longer in every launch, or shorter in every one."""
    for gpus, runs in sorted(by_count.items()):
        windows = [_step_times_s(run) for run in runs]
        ratios = [_last_third_over_first(step_s) for step_s in windows]
        all_grew_longer = min(ratios) > DRIFT
        all_grew_shorter = max(ratios) < 1 / DRIFT
        if not (all_grew_longer or all_grew_shorter):
            continue
        change = statistics.geometric_mean(ratios) - 1
        longer_warmup = []
        # A longer warm-up helps only if the steps got faster at first, and then became steady.
        if change < 0 and all(_has_stopped_falling(step_s) for step_s in windows):
            timing = runs[0].spec.timing
            longer_warmup = remedies(by_count, {"warmup": timing.warmup + timing.steps // 2})
        return StepsDrift(gpus, curve.device, change, remedies=longer_warmup)
    return None


def drift_of(run: Run) -> float:
    """Return the mean time of a launch's last steps over that of its first, or 1 if noise could explain the gap."""
    return _last_third_over_first(_step_times_s(run))


def _step_times_s(run: Run) -> list[float]:
    """Return the times of a launch's timed steps. Of a watched job, leave out its pauses, which would hide a drift."""
    step_s = run.result.ranks[0].window.step_s
    pause_rows = set(run.job.pause_rows) if run.job else set()
    return [seconds for index, seconds in enumerate(step_s) if index not in pause_rows]


def _has_stopped_falling(step_s: Sequence[float]) -> bool:
    """Return whether the step times no longer fall in the second half of the timed steps."""
    second_half = step_s[len(step_s) // 2 :]
    # A fall by a factor of DRIFT over all steps counts as a drift. Over half of them, that is its square root.
    min_steady_ratio = 1 / math.sqrt(DRIFT)
    return _last_third_over_first(second_half) > min_steady_ratio


def _last_third_over_first(step_s: Sequence[float]) -> float:
    """Return the mean step time in the last third of the steps, divided by that in the first third.

    Return 1, which means no drift, if there are too few steps to tell or if noise could explain the difference.
    """
    third = len(step_s) // 3
    if third < MIN_STEPS_IN_A_THIRD or min(step_s) <= 0:
        return 1.0
    first = statistics.fmean(step_s[:third])
    last = statistics.fmean(step_s[-third:])
    # The noise is taken from the differences between neighbours, which a slow drift hardly touches.
    squared_differences = [(before - after) ** 2 for before, after in itertools.pairwise(step_s)]
    standard_error = math.sqrt(statistics.fmean(squared_differences) / third)
    return last / first if abs(last - first) > MIN_STANDARD_ERRORS * standard_error else 1.0


def _drift_of_launches(by_count: ByCount) -> Finding | None:
    """Return a finding if, at every count, each launch was faster than the one before, or each was slower."""
    rates_by_count = [[samples_per_s(run.result) for run in runs] for runs in by_count.values()]
    has_enough_launches = all(len(rates) >= MIN_LAUNCHES_FOR_A_TREND for rates in rates_by_count)
    if len(rates_by_count) < 2 or not has_enough_launches:  # A few rates are often in order by chance.
        return None
    rising = all(rates == sorted(rates) for rates in rates_by_count)
    falling = all(rates == sorted(rates, reverse=True) for rates in rates_by_count)
    fastest_over_slowest = [max(rates) / min(rates) for rates in rates_by_count]
    change = min(fastest_over_slowest) - 1  # The fraction by which every count has changed, at least.
    if (rising or falling) and change > DRIFT - 1:
        return LaunchesDrift(rising, change, remedies=remedies(by_count, EXCLUSIVE))
    return None


def find_noise(curve: Curve, by_count: ByCount) -> Finding | None:
    """Return the finding for the largest count whose speedup has too wide an interval to plan by."""
    for point in reversed(curve.points[1:]):
        if not point.speedup_ci:
            continue
        low, high = point.speedup_ci
        if high - low > MAX_INTERVAL_WIDTH * point.speedup:
            more_launches = {"repeats": doubled_repeats(by_count), "resume": True}
            return Noisy(point.gpus, curve.device, low, high, remedies=remedies(by_count, more_launches, EXCLUSIVE))
    return None
