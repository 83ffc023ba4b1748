"""How many more steps `warmup=auto` and `steps=auto` want, judged from one rank's step times. Zero means enough.

The timed steps go on for as long as their spread asks, and never because of how fast they were. None is thrown away.
"""

import itertools
import math
import statistics
from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from scaling.record.pauses import PauseCycle, find_pauses
from scaling.record.spec import Stopping

# The warm-up steps, after the last one-time cost, from which we judge whether the times have settled.
MIN_JUDGED_STEPS = 9
MIN_JUDGED_S = 1.0
MIN_JUDGED_STEPS_PER_SHAPE = 3
MAX_JUDGED_STEPS = 2_000
MIN_STEPS_TO_ALLOW_FOR_NOISE = 30  # In fewer steps, noise can hide a steep trend.

# The timed steps.
MIN_TIMED_STEPS = 10
MIN_TIMED_S = 3.0  # This is long enough for a GPU's energy counter.
MIN_TIMED_STEPS_PAST_CAP = 3  # These are taken even if the time cap is spent.
DEFAULT_TIMED_STEPS = 100  # However steady the first steps are, a stall may come only now and then.
DEFAULT_TIMED_S = 8.0
MAX_TIMED_STEPS = 10_000  # Each timed step is stored.

# The steps that are added to a window, as a share of those that it has.
MIN_GROWTH = 0.5
MAX_GROWTH = 3
SAFETY_FACTOR = 1.2  # on the number of steps that should just meet the tolerance

MAX_BATCH_MEANS = 10
T_95 = (12.71, 4.30, 3.18, 2.78, 2.57, 2.45, 2.36, 2.31, 2.26)  # Student's t, from 1 degree of freedom up
LEAD_IN_SHARES = (0, 0.47, 1, 0.23, 0.71, 0.11, 0.59, 0.87)  # of the longest lead-in, by repeat


class Extension(NamedTuple):
    """The steps to add to a timed window."""

    steps: int
    is_exact: bool = False  # whether the number must not be changed, because it completes a period of pauses


def relative_to_shape(step_s: Sequence[float], shapes: Sequence[Hashable]) -> list[float]:
    """Return each step's time divided by the mean time of the steps with the same batch shape.

    A longer batch is then not taken for a slower machine.
    """
    by_shape = defaultdict(list)
    for shape, time_s in zip(shapes, step_s, strict=True):
        by_shape[shape].append(time_s)
    means = {shape: statistics.fmean(times) for shape, times in by_shape.items()}
    return [time_s / means[shape] for shape, time_s in zip(shapes, step_s, strict=True)]


def has_settled(times: Sequence[float], tolerance: float, min_steps_for_noise: int = MIN_JUDGED_STEPS) -> bool:
    """Return whether the last third of the times has the mean of the third before it, within the tolerance.

    With at least `min_steps_for_noise` times, a difference of up to two standard errors also passes.
    """
    if len(times) < 2:
        return False
    third = max(1, len(times) // 3)
    mean_before = statistics.fmean(times[-2 * third : -third])
    mean_after = statistics.fmean(times[-third:])
    standard_error = 0.0
    if len(times) >= min_steps_for_noise:
        # Estimate the noise from the differences between neighbours, which a trend hardly enters.
        squared_jumps = [(a - b) ** 2 for a, b in itertools.pairwise(times[-2 * third :])]
        standard_error = math.sqrt(statistics.fmean(squared_jumps) / third)
    return abs(mean_before - mean_after) <= max(tolerance * mean_after, 2 * standard_error)


def min_judged_steps(shapes: int, step_s: float) -> int:
    """Return how many warm-up steps it takes to tell whether their times have settled.

    `shapes` is the number of different batch shapes, and `step_s` the time of a step.
    """
    needed = max(MIN_JUDGED_STEPS, MIN_JUDGED_STEPS_PER_SHAPE * shapes, math.ceil(MIN_JUDGED_S / step_s))
    return min(MAX_JUDGED_STEPS, needed)


def more_warmup(times: Sequence[float], shapes: int, step_s: float, tolerance: float, left_s: float) -> int:
    """Return how many more warm-up steps to take: 0 once the times have settled, or `left_s` allows no more.

    `times` are those of the steps since the last one-time cost, in any unit. `shapes` counts their batch shapes.
    """
    needed = min_judged_steps(shapes, step_s)
    if len(times) < needed:
        wanted = needed - len(times)
    elif has_settled(times, tolerance, MIN_STEPS_TO_ALLOW_FOR_NOISE):
        return 0
    else:
        wanted = len(times) // 2
    affordable = int(left_s / step_s)
    return max(0, min(wanted, affordable))


def uncertainty(step_s: Sequence[float]) -> float:
    """Return the half-width of the 95% confidence interval of the mean step time, as a share of that mean.

    It uses the method of batch means, since neighbouring steps are correlated.
    """
    batches = min(MAX_BATCH_MEANS, len(step_s))
    if batches < 2:
        return math.inf
    edges = [len(step_s) * batch // batches for batch in range(batches + 1)]
    means = [statistics.fmean(step_s[start:end]) for start, end in itertools.pairwise(edges)]
    degrees_of_freedom = batches - 1
    half_width_s = T_95[degrees_of_freedom - 1] * statistics.stdev(means) / math.sqrt(batches)
    return half_width_s / statistics.fmean(step_s)


def window_uncertainty(warmup_s: Sequence[float], step_s: Sequence[float]) -> float:
    """Return the relative uncertainty of the mean of the timed steps `step_s`.

    Regular pauses add none if the window holds a whole number of their periods. `warmup_s` helps to find the period.
    """
    pauses = find_pauses(warmup_s, step_s)
    if pauses.period and len(step_s) % pauses.period == 0:
        # `calm_s` has the warm-up's steps and then the timed ones, with a usual time in the place of each pause.
        return uncertainty(pauses.calm_s[len(warmup_s) :])
    return uncertainty(step_s)


def first_steps(step_s: float, left_s: float) -> int:
    """Return how many steps to time at first, if each takes `step_s` and the time cap leaves `left_s`.

    The default is a number of steps or of seconds, whichever comes first. The minimum is also given in both, and both
    must be met. The time cap overrides them, down to MIN_TIMED_STEPS_PAST_CAP.
    """
    default = min(DEFAULT_TIMED_STEPS, math.ceil(DEFAULT_TIMED_S / step_s))
    minimum = max(MIN_TIMED_STEPS, math.ceil(MIN_TIMED_S / step_s))
    wanted = min(MAX_TIMED_STEPS, max(minimum, default))
    affordable = int(left_s / step_s)
    return max(MIN_TIMED_STEPS_PAST_CAP, min(wanted, affordable))


def in_whole_cycles(steps: int, step_s: float, cycle: PauseCycle) -> int:
    """Round `steps` up to a whole number of cycles, where a cycle is the steps from one regular pause to the next.

    A script may pause every so many seconds rather than steps. So if a step (`step_s`) is now faster than when the
    cycle was measured, add cycles until they last about as long as that one did without its pause (`cycle.calm_s`).
    """
    cycles_for_steps = math.ceil(steps / cycle.steps)
    cycles_for_time = round(cycle.calm_s / (cycle.steps * step_s))
    max_cycles = MAX_TIMED_STEPS // cycle.steps
    return cycle.steps * max(cycles_for_steps, min(cycles_for_time, max_cycles))


def more_steps(step_s: Sequence[float], tolerance: float, left_s: float) -> int:
    """Return how many more steps to time, to bring the uncertainty of the mean of `step_s` within the tolerance.

    It asks for at least half as many again, so that there are few chances to stop on a lucky estimate. It returns 0 if
    the tolerance is met, or if `left_s` allows too few steps to matter.
    """
    ratio_to_tolerance = uncertainty(step_s) / tolerance
    if ratio_to_tolerance <= 1:
        return 0
    done = len(step_s)
    growth = SAFETY_FACTOR * ratio_to_tolerance**2 - 1  # The uncertainty falls with the square root of the steps.
    wanted = math.ceil(done * min(max(growth, MIN_GROWTH), MAX_GROWTH))
    affordable = int(left_s / statistics.fmean(step_s))
    steps = min(wanted, MAX_TIMED_STEPS - done, affordable)
    return steps if _is_worth_adding(steps, done) else 0


def lead_in(repeat: int, window_steps: int, step_s: float, left_s: float) -> int:
    """Return how many extra warm-up steps this repeat of a measurement takes before its timed steps.

    The number differs from repeat to repeat, so that they don't all miss the same pause. It is at most twice the
    `window_steps` that are timed, and takes at most `left_s`.
    """
    longest = min(2 * window_steps, left_s / step_s)
    share = LEAD_IN_SHARES[(repeat - 1) % len(LEAD_IN_SHARES)]
    return max(0, round(share * longest))


def extend_window(warmup_s: Sequence[float], step_s: Sequence[float], rule: Stopping, left_s: float) -> Extension:
    """Return the steps to add to a timed window whose steps took `step_s`, allowing for pauses such as checkpoints.

    `left_s` is what remains of the time cap. If the pauses are long enough to change the measured rate, the window may
    overrun by one more `rule.time_cap_s`, to hold a whole number of their periods.
    """
    pauses = find_pauses(warmup_s, step_s)
    done = len(step_s)
    window_s = sum(step_s)
    if rule.cycle and not pauses.period:  # The window is already sized for pauses that an earlier launch found.
        return Extension(0, is_exact=True)

    replanned_steps = first_steps(statistics.median(step_s), left_s + window_s)
    if done < replanned_steps // 2:  # Too few steps were planned, because a pause made the warm-up's steps look slow.
        return Extension(replanned_steps - done)

    if pauses.longest_s <= rule.tolerance * window_s:  # No pause is long enough to matter.
        return Extension(more_steps(step_s, rule.tolerance, left_s))

    mean_s = statistics.fmean([*warmup_s, *step_s])
    steps_in_extended_cap = int((left_s + rule.time_cap_s) / mean_s)
    affordable = max(0, min(MAX_TIMED_STEPS - done, steps_in_extended_cap))
    if not pauses.period:  # Go on, in the hope that a period shows.
        if not _is_worth_adding(affordable, done):
            return Extension(0)
        return Extension(min(affordable, math.ceil(MIN_GROWTH * done)))

    # A whole number of periods holds its fair share of pauses, wherever it began.
    calm_s = pauses.calm_s[len(warmup_s) :]  # the timed steps, with a usual time in the place of each pause
    left_between_pauses_s = left_s * statistics.fmean(calm_s) / mean_s  # the part of `left_s` not lost to pauses
    wanted = done + more_steps(calm_s, rule.tolerance, left_between_pauses_s)
    wanted_periods = math.ceil(wanted / pauses.period)
    affordable_periods = (done + affordable) // pauses.period
    periods = min(wanted_periods, affordable_periods)
    return Extension(max(0, periods * pauses.period - done), is_exact=True)


def _is_worth_adding(steps: int, done: int) -> bool:
    """Return whether `steps` would lengthen a window of `done` steps by more than a tenth."""
    return steps > done / 10
