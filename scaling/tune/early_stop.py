"""Ending a trial early, once its progress shows that it is much slower than the setting that it has to beat."""

import time

from scaling.analysis.curves.figures import launch_figures
from scaling.record.result import Result
from scaling.record.spec import Spec
from scaling.record.store import Run
from scaling.tune.run_facts import wall_time_s

MAX_SLOWDOWN = 3.0  # A trial is dropped if it takes over this many times as long for a sample.
# Its steps are judged while it has done this many past the warm-up.
MIN_JUDGED_STEPS = 3
MAX_JUDGED_STEPS = 12
HEARTBEAT_SLACK_S = 1.0  # by which the news of a step may come late
START_SLACK_S = 10.0  # by which a launch's start may be late


class Pace:
    """The progress of a running trial, against that of `rival`, a finished launch of the setting that it has to beat.

    Times count from the trial's start. With `may_compile`, the trial may take any time over its warm-up.
    """

    def __init__(self, spec: Spec, rival: Run, *, may_compile: bool) -> None:
        """Work out from the finished launch `rival` how long the start-up and steps of the trial `spec` may take."""
        figures = launch_figures(rival.result)
        rival_steps = rival.spec.timing.warmup + rival.spec.timing.steps
        self._warmup = spec.timing.warmup
        self._may_compile = may_compile
        # Another argument to the user's script or factory may put more samples in a step, which progress does not show.
        self._is_comparable = spec.model.args == rival.spec.model.args
        self._expected_step_s = figures.step_s * _batch_ratio(spec, rival.spec)
        self._longest_pause_s = max(figures.step_times_s) - figures.step_s
        self._startup_s = max(0.0, wall_time_s(rival) - rival_steps * figures.step_s)
        self._reached_at_s = {0: 0.0}  # For each number of steps done, the time at which it was first seen.

    def record(self, steps_done: int, now_s: float) -> None:
        """Note the time at which the trial was first seen to have done that many steps."""
        self._reached_at_s.setdefault(steps_done, now_s)

    def has_lost(self, now_s: float) -> bool:
        """Return whether the running trial is clearly over MAX_SLOWDOWN times as slow as the launch it must beat."""
        if not self._is_comparable:  # Its steps may hold more samples, so their time proves nothing.
            return False
        if self._has_slow_steps():
            return True
        # Very slow steps can take minutes to get past the warm-up, so the time since the start is judged too. That
        # would be unfair to a trial that may be compiling.
        return not self._may_compile and self._is_overdue(now_s)

    def _has_slow_steps(self) -> bool:
        """Return whether the first few steps past the warm-up took over MAX_SLOWDOWN times the expected time.

        `_reached_at_s` maps a number of steps done to the time at which the trial got there. The answer is False with
        too few steps to judge by, and also once the trial has got past its first steps.
        """
        last = max(self._reached_at_s)
        first = min((steps for steps in self._reached_at_s if steps > self._warmup), default=last)
        judged_steps = last - first
        if not MIN_JUDGED_STEPS <= judged_steps <= MAX_JUDGED_STEPS:
            return False
        elapsed_s = self._reached_at_s[last] - self._reached_at_s[first]
        # Give the trial the benefit of one pause, such as a checkpoint, and of a late report of its progress.
        stepping_s = elapsed_s - self._longest_pause_s - HEARTBEAT_SLACK_S
        return stepping_s > MAX_SLOWDOWN * self._expected_step_s * judged_steps

    def _is_overdue(self, now_s: float) -> bool:
        """Return whether the trial's next step is late by over MAX_SLOWDOWN times.

        The step is due when the rival, the finished launch that the trial must beat, would have ended it. That counts
        the rival's start-up and its longest pause. `now_s` counts from the trial's start.
        """
        next_step = max(self._reached_at_s) + 1
        due_s = self._startup_s + self._longest_pause_s + next_step * self._expected_step_s
        return now_s > MAX_SLOWDOWN * due_s + START_SLACK_S


class DropRule:
    """Ends a trial that is clearly slower than its rival, or that runs past `max_s` into the time for the proof."""

    def __init__(self, pace: Pace, max_s: float) -> None:
        self._pace = pace
        self._max_s = max_s
        self._start = time.monotonic()

    def observe(self, steps_done: int) -> None:
        """Note that the trial has done that many steps by now."""
        self._pace.record(steps_done, time.monotonic() - self._start)

    def verdict(self) -> Result | None:
        """Return the result to end the trial with now, or None to let it go on."""
        elapsed_s = time.monotonic() - self._start
        if self._pace.has_lost(elapsed_s):
            return Result("timeout", f"dropped, since its steps took over {MAX_SLOWDOWN:g} times as long", time.time())
        if elapsed_s > self._max_s:  # It counts as interrupted, so that a search with more time runs it again.
            return Result("interrupted", "dropped, since it was taking the time that the proof needs", time.time())
        return None


def _batch_ratio(spec: Spec, rival: Spec) -> float:
    """Return an upper bound on the samples in a step under `spec`, as a multiple of those under `rival`."""
    ratio = _asked_batch(spec) / _asked_batch(rival)
    # A user's script may make up for smaller batches by accumulating more of them, so its steps need not shrink.
    if spec.model.kind.has_own_loop:
        return max(1.0, ratio)
    return ratio


def _asked_batch(spec: Spec) -> int:
    """Return the global batch that a launch was asked for.

    It uses the requested accumulation. The spec of a finished script holds the accumulation that was seen, and that of
    a running one does not yet, so those two cannot be compared.
    """
    if spec.training.global_batch_size:
        return spec.training.global_batch_size
    return spec.training.batch_size * spec.requested.accumulation * spec.replicas
