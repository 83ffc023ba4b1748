"""The pauses that a point's launches met, and whether their windows were long enough to weigh them."""

import math
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from scaling.analysis.curves.summary import Point
from scaling.analysis.findings.codes import Finding, Remark
from scaling.analysis.findings.remedies import ByCount, remedies
from scaling.record.pauses import IRREGULARITY, find_pauses
from scaling.record.store import Run

LEAST_DOUBT, MOST_DOUBT = 0.02, 0.06  # of a rate. Between the two, it matters only beyond the rate's interval
ENOUGH_PAUSES, ENOUGH_PERIODS = 20, 2  # in a window


@dataclass(frozen=True)
class Pausing:
    count: int
    steps: int  # that were seen, warm-up's included
    pause_s: float
    period: int | None  # on which the launches agree
    per_step_s: float  # what the pauses added to a timed step
    doubt: float  # by how much the rate may be off for their sake


def pausing(runs: Sequence[Run]) -> Pausing | None:
    windows = [run.result.ranks[0].window for run in runs]  # ranks wait for one another, so each sees all pauses
    found = [find_pauses(window.earlier_step_s, window.step_s) for window in windows]
    longest_s = max(one.longest_s for one in found)
    found = [one if one.longest_s > longest_s / 3 else find_pauses([]) for one in found]
    if not (excess_s := [seconds for one in found for seconds in one.excess_s.values()]):
        return None
    timed_s = [[seconds for step, seconds in one.excess_s.items() if step >= 0] for one in found]
    seen_s = [seconds for window in windows for seconds in (*window.earlier_step_s, *window.step_s)]
    # Two pauses make a period of any chance. It takes a third, or another launch, to bear one out.
    periods = [one.period for one in found if one.period for _ in range(len(one.excess_s) - 1)]
    agreed = len(periods) > 1 and max(periods) <= (1 + IRREGULARITY) * min(periods)
    period, pause_s = statistics.median_low(periods) if agreed else None, statistics.fmean(excess_s)
    cycle = runs[-1].spec.timing.stopping.cycle
    if not period and cycle and cycle.pauses == 1:  # Each window may hold only one.
        period = cycle.steps
    doubt = 2 * math.hypot(*excess_s) / sum(seen_s)  # were they to come at random
    if period:
        pairs = zip(windows, timed_s, strict=True)
        doubt = max(abs(len(one.step_s) / period - len(met)) * pause_s / one.window_s for one, met in pairs)
    per_step_s = statistics.fmean(sum(met) / len(one.step_s) for one, met in zip(windows, timed_s, strict=True))
    return Pausing(len(excess_s), len(seen_s), pause_s, period, per_step_s, doubt)


def short_window(points: Sequence[Point], by_count: ByCount) -> Iterator[Remark]:
    for point in reversed(points):
        runs, interval = by_count[point.gpus], point.samples_per_s_ci
        if runs[0].spec.timing.stopping.epochs or not (pauses := pausing(runs)):  # a pass holds its own pauses
            continue
        reach = math.sqrt(interval[1] / interval[0]) - 1 if interval else math.inf
        if pauses.doubt > min(MOST_DOUBT, max(LEAST_DOUBT, reach)):
            steps = round(ENOUGH_PAUSES * pauses.steps / pauses.count, -1)
            if pauses.period:
                steps = pauses.period * max(ENOUGH_PERIODS, math.ceil(max(point.timed_steps) / pauses.period))
            # In a study of its own, or the short launches would still count.
            longer = {"steps": int(min(steps, 1_000_000)), "study": f"{runs[0].files.study_dir.name}-long"}
            yield Finding.SHORT_WINDOW(remedies(by_count, longer), gpus=point.gpus, pauses=pauses)
            return
