"""Rare, long steps: checkpoints, evaluation, a new epoch or a stall. Stopping and the findings go by these."""

import itertools
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

MIN_STEPS = 5
JITTER_QUANTILE = 0.85  # Steps up to this quantile are too frequent to be pauses, and show how far jitter goes.
JITTER_SPREADS = 8  # A pause is this many times as far above the median, which jitter hardly ever reaches.
MAX_PAUSE_RATIO = 3  # What is this many times shorter than the longest pause is only a machine's hiccup.
IRREGULARITY = 0.06  # of a period: a checkpoint by the clock comes a step earlier or later
UNRECORDED_FIRST_STEPS = 3  # Training takes about this many steps before the first whose time is kept.
MIN_QUIET_PERIODS = 5  # A pause that has not come again within this many of its likely periods was a start-up cost.


@dataclass(frozen=True)
class Pauses:
    """The pauses in a series of steps."""

    excess_s: dict[int, float]  # over a usual step, by the step in which it began. Those of warm-up are below zero
    calm_s: list[float]  # all steps, with a usual one in the place of each pause
    period: int | None  # in steps

    @property
    def longest_s(self) -> float:
        """Return the time that the longest pause added, or 0 if there is none."""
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
    """Return the pauses in the times of the last warm-up steps (`earlier_s`) and of the timed steps after them.

    A pause is a step, or a row of steps, far longer than ordinary jitter explains, such as a checkpoint. In the result,
    steps are numbered from the first timed one, so those of warm-up are negative.
    """
    step_s = [*earlier_s, *timed_s]
    if len(step_s) < MIN_STEPS:
        return Pauses({}, step_s, None)
    median_s = statistics.median(step_s)
    threshold_s = pause_threshold_s(step_s)
    excess_s = _excess_by_first_step(step_s, threshold_s, median_s)
    longest_s = max(excess_s.values(), default=0.0)
    # What is much shorter than the longest pause is only a hiccup of the machine.
    starts = [start for start, seconds in excess_s.items() if seconds > longest_s / MAX_PAUSE_RATIO]
    if _is_start_up_cost(starts, len(earlier_s), len(step_s)):
        starts = []
    return Pauses(
        excess_s={start - len(earlier_s): excess_s[start] for start in starts},
        calm_s=[median_s if seconds > threshold_s else seconds for seconds in step_s],
        period=_period(starts, len(step_s)),
    )


def pause_threshold_s(step_s: Sequence[float]) -> float:
    """Return the time above which a step counts as a pause, among steps that took these times.

    It is twice that of a slow but ordinary step, and many times the jitter above the median.
    """
    median_s = statistics.median(step_s)
    slow_step_s = sorted(step_s)[int(JITTER_QUANTILE * (len(step_s) - 1))]
    jitter_s = slow_step_s - median_s
    return max(2 * slow_step_s, median_s + JITTER_SPREADS * jitter_s)


def _excess_by_first_step(step_s: Sequence[float], threshold_s: float, median_s: float) -> dict[int, float]:
    """Return the time that each stretch of steps above the threshold added, by the index of its first step."""
    excess_s = {}
    start = 0
    for is_pause, stretch in itertools.groupby(step_s, key=lambda seconds: seconds > threshold_s):
        times_s = list(stretch)
        if is_pause:
            excess_s[start] = sum(times_s) - len(times_s) * median_s
        start += len(times_s)
    return excess_s


def _is_start_up_cost(starts: Sequence[int], warmup_steps: int, steps: int) -> bool:
    """Return whether the only pause came during warm-up, and so long ago that a periodic one would have come again.

    `starts` has the index of the step at which each pause began, among `steps` steps that include warm-up.
    """
    is_lone_pause_in_warmup = len(starts) == 1 and starts[0] < warmup_steps
    if not is_lone_pause_in_warmup:
        return False
    # If it were periodic, its period would be the number of steps from the start of training to it.
    likely_period = starts[0] + UNRECORDED_FIRST_STEPS
    return steps > MIN_QUIET_PERIODS * likely_period


def _period(starts: Sequence[int], steps: int) -> int | None:
    """Return the period of the pauses that begin at these steps, or None unless they recur regularly throughout."""
    gaps = [after - before for before, after in itertools.pairwise(starts)]
    if not gaps:
        return None
    period = statistics.median_low(gaps)
    if any(abs(gap - period) > IRREGULARITY * period for gap in gaps):
        return None
    steps_before = starts[0]
    steps_after = steps - 1 - starts[-1]
    lacks_a_pause_at_an_end = max(steps_before, steps_after) > (1 + IRREGULARITY) * period
    if lacks_a_pause_at_an_end:
        return None
    return period
