"""Rare, long steps: checkpoints, evaluation, a new epoch or a stall. Stopping and the findings go by these."""

import itertools
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

FEWEST_STEPS = 5
USUAL_SHARE = 0.85  # of the steps. What is more frequent than the rest is jitter
SPREADS = 8  # so far out that jitter hardly ever reaches it
IRREGULARITY = 0.06  # of a period: a checkpoint by the clock comes a step earlier or later


@dataclass(frozen=True)
class Pauses:
    excess_s: dict[int, float]  # over a usual step, by the step in which it began. Those of warm-up are below zero
    calm_s: list[float]  # all steps, with a usual one in the place of each pause
    period: int | None  # in steps

    @property
    def longest_s(self) -> float:
        return max(self.excess_s.values(), default=0.0)


@dataclass(frozen=True)
class PauseCycle:
    """A run of steps that holds its fair share of pauses, wherever it begins."""

    steps: int
    calm_s: float  # what those steps take without their pauses
    pause_s: float  # of one pause
    pauses: int = 1  # more than one only where they come at no regular period

    def __str__(self) -> str:
        if self.pauses == 1:
            return f"a pause of {self.pause_s:.3g} s every {self.steps:,} steps"
        return f"{self.pauses} pauses of {self.pause_s:.3g} s in {self.steps:,} steps"


@dataclass(frozen=True)
class PauseSearch:
    """What a launch found when it went on past its window."""

    steps: int  # from the start of training
    cycle: PauseCycle | None = None


def find_pauses(earlier_s: Sequence[float], timed_s: Sequence[float] = ()) -> Pauses:
    """In the last steps of warm-up, and the timed steps after them."""
    step_s = [*earlier_s, *timed_s]
    if len(step_s) < FEWEST_STEPS:
        return Pauses({}, step_s, None)
    usual_s, high_s = statistics.median(step_s), sorted(step_s)[int(USUAL_SHARE * (len(step_s) - 1))]
    limit_s = max(2 * high_s, usual_s + SPREADS * (high_s - usual_s))
    excess_s = {}
    for is_pause, group in itertools.groupby(enumerate(step_s), lambda step: step[1] > limit_s):
        if is_pause:
            places, times = zip(*group, strict=True)
            excess_s[places[0]] = sum(times) - len(times) * usual_s
    longest_s = max(excess_s.values(), default=0.0)
    places = tuple(place for place, seconds in excess_s.items() if seconds > longest_s / 3)  # not a machine's hiccups
    if len(places) == 1 and places[0] < len(earlier_s) and 5 * (places[0] + 3) < len(step_s):
        places = ()  # early, and long since not again: a late cost of starting
    return Pauses(
        {place - len(earlier_s): excess_s[place] for place in places},
        [usual_s if seconds > limit_s else seconds for seconds in step_s],
        _period(places, len(step_s)),
    )


def _period(places: Sequence[int], steps: int) -> int | None:
    if not (gaps := [after - before for before, after in itertools.pairwise(places)]):
        return None
    period = statistics.median_low(gaps)
    regular = all(abs(gap - period) <= IRREGULARITY * period for gap in gaps)
    return period if regular and max(places[0], steps - 1 - places[-1]) <= (1 + IRREGULARITY) * period else None
