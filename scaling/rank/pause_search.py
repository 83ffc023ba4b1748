"""Looking for pauses that are too rare for a window to meet, such as a checkpoint every few hundred steps."""

import math
import statistics
from collections.abc import Callable, Sequence

from scaling.rank.loop import Course, Loop
from scaling.record.pauses import PauseCycle, PauseSearch, find_pauses
from scaling.record.result import Window

TIME_CAPS = 5  # that the launch's steps may take in all
MAX_STEPS = 20_000  # A later window may have to store that many.
STRETCHES_IN_A_CAP = 10
MIN_IRREGULAR_SHARE = 0.05  # of the time. Less may be the machine's own hiccups


def look_for_pauses(loop: Loop, window: Window, report: Callable[[PauseSearch], None]) -> Course[None]:
    """Go on training after the window. `report` gets the result so far, since the script may end at any step."""
    rule = loop.spec.timing.stopping
    step_s = [*window.earlier_step_s, *window.step_s]
    usual_s = statistics.median(step_s)
    window_end = (window.warmup_steps or 0) + len(window.step_s)
    first_step = window_end - len(step_s)
    step_s += [usual_s] * (loop.steps_done - window_end)  # The passes after the window slowed these.
    stretch = math.ceil(rule.time_cap_s / STRETCHES_IN_A_CAP / usual_s)
    while True:
        cycle = find_cycle(step_s, first_step, len(window.step_s), rule.tolerance)
        report(PauseSearch(loop.steps_done, cycle))
        left_s = TIME_CAPS * rule.time_cap_s - sum(step_s)
        wanted = max(0, min(stretch, int(left_s / usual_s), MAX_STEPS - loop.steps_done))
        if cycle and cycle.steps > len(window.step_s) and find_pauses([], step_s).period:
            wanted = 0
        steps = loop.peers.most(wanted)
        if not steps:
            return
        step_s += (yield from loop.take(steps)).step_s


def find_cycle(step_s: Sequence[float], first_step: int, window_steps: int, tolerance: float) -> PauseCycle | None:
    """Return the cycle of the pauses in these steps, or None if they have none that could move a rate.

    `first_step` is the number of steps that training took before them.
    """
    pauses = find_pauses([], step_s)
    if not pauses.excess_s:
        return None
    pause_s = statistics.fmean(pauses.excess_s.values())
    calm_step_s = statistics.fmean(pauses.calm_s)
    period = pauses.period
    if len(pauses.excess_s) == 1:
        # A script counts its steps from its start. If the next pause was not yet due, this one tells the period.
        steps_before = first_step + min(pauses.excess_s)
        period = steps_before if 2 * steps_before >= first_step + len(step_s) else None
    if period:
        matters = pause_s > tolerance * period * calm_step_s
        return PauseCycle(period, period * calm_step_s, pause_s) if matters else None
    count = len(pauses.excess_s)
    is_rare = len(step_s) / count > window_steps / 2
    if count > 1 and is_rare and count * pause_s > MIN_IRREGULAR_SHARE * sum(step_s):
        return PauseCycle(len(step_s), sum(pauses.calm_s), pause_s, count)
    return None
