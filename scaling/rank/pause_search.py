"""Looking for pauses that are too rare for a window to meet, such as a checkpoint every few hundred steps."""

import math
import statistics
from collections.abc import Callable, Sequence

from scaling.rank.loop import Loop, Steps
from scaling.record.pauses import PauseCycle, PauseSearch, find_pauses
from scaling.record.result import Window

TIME_CAPS = 5  # All of the launch's steps may take this many times `time_cap_s`.
MAX_STEPS = 20_000  # A later window may have to store that many.
CHECKS_PER_TIME_CAP = 10
MIN_IRREGULAR_SHARE = 0.05  # of the time. Irregular pauses that take less may be the machine's own hiccups.


def look_for_pauses(loop: Loop, window: Window, report: Callable[[PauseSearch], None]) -> Steps[None]:
    """Go on training after the timed window, until the period of rare pauses shows or the search's time is spent.

    `report` is given the result so far after each check, since a script may end at any step.
    """
    rule = loop.spec.timing.stopping
    step_s = [*window.earlier_step_s, *window.step_s]
    median_s = statistics.median(step_s)
    window_steps = len(window.step_s)
    window_end = (window.warmup_steps or 0) + window_steps
    first_step = window_end - len(step_s)  # the steps that training took before those in `step_s`
    # Our own diagnosis slowed the steps since the window, so a typical time stands in for each.
    step_s += [median_s] * (loop.steps_done - window_end)
    steps_per_check = math.ceil(rule.time_cap_s / CHECKS_PER_TIME_CAP / median_s)
    while True:
        cycle = find_cycle(step_s, first_step, window_steps, rule.tolerance)
        report(PauseSearch(loop.steps_done, cycle))
        left_s = TIME_CAPS * rule.time_cap_s - sum(step_s)
        affordable = min(int(left_s / median_s), MAX_STEPS - loop.steps_done)
        wanted = max(0, min(steps_per_check, affordable))
        is_rarer_than_window = cycle is not None and cycle.steps > window_steps
        if is_rarer_than_window and find_pauses([], step_s).period:
            wanted = 0  # A pause that is rarer than the window has come again, so its period is known.
        steps = loop.peers.maximum(wanted)
        if not steps:
            return
        times = yield from loop.take(steps)
        step_s += times.step_s


def find_cycle(step_s: Sequence[float], first_step: int, window_steps: int, tolerance: float) -> PauseCycle | None:
    """Return how often training pauses, as for checkpoints, and for how long, judged from the step times `step_s`.

    Return None if the pauses cost too little to matter. `first_step` is the number of steps that training took before
    these. Irregular pauses count only if they are too rare for a timed window of `window_steps` to sample them, and
    all of the steps are then one cycle.
    """
    pauses = find_pauses([], step_s)
    count = len(pauses.excess_s)
    if not count:
        return None
    pause_s = statistics.fmean(pauses.excess_s.values())

    period = pauses.period
    if count == 1:
        # A script that pauses every N steps first does so after N. So take the steps before this pause for the
        # period, unless a second pause should then have been seen.
        (pause_index,) = pauses.excess_s.keys()
        steps_before = first_step + pause_index
        next_was_due = 2 * steps_before < first_step + len(step_s)
        period = None if next_was_due else steps_before
    if period:
        calm_step_s = statistics.fmean(pauses.calm_s)  # the mean step without its pauses
        exceeds_tolerance = pause_s > tolerance * period * calm_step_s
        if exceeds_tolerance:
            return PauseCycle(steps=period, calm_s=period * calm_step_s, pause_s=pause_s)
        return None

    is_rare = len(step_s) / count > window_steps / 2  # A window would hold fewer than two of them.
    is_costly = count * pause_s > MIN_IRREGULAR_SHARE * sum(step_s)
    if count > 1 and is_rare and is_costly:
        return PauseCycle(steps=len(step_s), calm_s=sum(pauses.calm_s), pause_s=pause_s, pauses=count)
    return None
