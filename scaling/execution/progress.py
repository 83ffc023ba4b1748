"""A sweep's progress: the bar, the time left, and the line that each launch ends with."""

import datetime
import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from scaling.analysis.curves.figures import samples_per_s, work_per_sample
from scaling.console import stderr
from scaling.record.missed_pauses import missed_pauses
from scaling.record.result import RankReport
from scaling.record.spec import FIXED_STEPS, Spec
from scaling.record.store import Run

LOG_EVERY_S = 60.0


class FirstSteps(NamedTuple):
    """When a launch was first seen to have finished steps, and how many."""

    time_s: float
    steps: int


def _has_known_length(spec: Spec) -> bool:
    """Return whether a launch's number of steps is known. It is not under `warmup=auto`, or in training to a goal."""
    return not (spec.timing.stopping.auto_warmup or spec.timing.goal)


@dataclass
class TimeLeft:
    """Estimates the time left in a sweep, from the current launch's pace and the durations of the finished ones."""

    specs: Sequence[Spec]

    def __post_init__(self) -> None:
        self._index = 0
        self._started = 0.0
        self._first_steps: FirstSteps | None = None
        self._steps_done = 0
        self._estimated_duration_s: float | None = None  # of the current launch
        self._durations: list[tuple[Spec, float]] = []

    def start(self, index: int, now: float) -> None:
        """Begin to time the sweep's launch with this index."""
        self._index = index
        self._started = now
        self._first_steps = None
        self._steps_done = 0
        self._estimated_duration_s = None

    def observe(self, steps_done: int, now: float) -> None:
        """Estimate the current launch's duration from its pace so far, if its number of steps is known."""
        if steps_done <= self._steps_done:
            return
        self._steps_done = steps_done
        if self._first_steps is None:
            self._first_steps = FirstSteps(now, steps_done)
        timing = self.specs[self._index].timing
        if steps_done > self._first_steps.steps and _has_known_length(self.specs[self._index]):
            step_s = (now - self._first_steps.time_s) / (steps_done - self._first_steps.steps)
            steps_left = max(0, timing.warmup + timing.steps - steps_done)
            self._estimated_duration_s = now - self._started + step_s * steps_left

    def finish(self, now: float, ok: bool) -> None:
        """Keep the current launch's duration for later estimates, if it ended well."""
        if ok:
            self._durations.append((self.specs[self._index], now - self._started))

    def seconds(self, now: float) -> float | None:
        """Return the estimated seconds until the sweep ends, or None while there is nothing to go by."""
        if self._estimated_duration_s is None and not self._durations:
            return None
        current = self._estimated_duration_s or self._expected_duration_s(self.specs[self._index])
        later = sum(self._expected_duration_s(spec) for spec in self.specs[self._index + 1 :])
        return max(0.0, current - (now - self._started)) + later

    def _expected_duration_s(self, spec: Spec) -> float:
        """Return the seconds that a launch is expected to take.

        That is the mean of the finished launches with its count and model, or else of all finished launches. Before
        any has finished, it is the estimate for the current launch.
        """
        if not self._durations:
            return self._estimated_duration_s or 0.0
        alike = [seconds for other, seconds in self._durations if (other.gpus, other.model) == (spec.gpus, spec.model)]
        if alike:
            return statistics.fmean(alike)
        return statistics.fmean(seconds for _, seconds in self._durations)


class SweepProgress:
    """Shows a sweep's progress: a live bar on a terminal, and in a log only the line that each launch ends with."""

    def __init__(self, specs: Sequence[Spec], title: str = "") -> None:
        self._specs = list(specs)
        self._index = 0
        self._fixed_title = title
        self._metric_value: float | None = None  # the latest, when training to a target
        self._logged_at = 0.0
        self._time_left = TimeLeft(self._specs)
        self._bar = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(bar_width=20),
            TaskProgressColumn(),
            TextColumn("{task.fields[left]}", markup=False),
            console=stderr,
            transient=True,
            refresh_per_second=2,
            disable=not stderr.is_terminal,
        )
        self._task = self._bar.add_task("", total=len(specs), left="")

    def __enter__(self) -> "SweepProgress":
        self._bar.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._bar.stop()

    def start(self, index: int) -> None:
        """Begin to show the sweep's launch with this index."""
        self._index = index
        self._metric_value = None
        self._logged_at = time.monotonic()
        self._time_left.start(index, time.monotonic())
        self.update(0)

    def on_rank_report(self, report: RankReport) -> None:
        """Update the current launch's metric value and its planned numbers of steps from a rank's report.

        Under `auto`, the numbers of warm-up and timed steps are known only once a rank has reported them.
        """
        if report.value is not None:
            self._metric_value = report.value
        if report.plan:
            spec = self._specs[self._index]
            self._specs[self._index] = spec.but(
                warmup=report.plan.warmup, steps=report.plan.steps, stopping=FIXED_STEPS
            )

    def update(self, steps_done: int) -> None:
        """Move the bar to the current launch's finished steps. A long training run also logs a line now and then."""
        timing = self._specs[self._index].timing
        now = time.monotonic()
        self._time_left.observe(steps_done, now)
        description = f"{self._title()}: {self._phase(steps_done)}"
        is_training_to_goal = timing.goal is not None and steps_done > 0
        is_line_due = not stderr.is_terminal and now > self._logged_at + LOG_EVERY_S  # A log file shows no bar.
        if is_training_to_goal and is_line_due:
            self._logged_at = now
            stderr.print(description)
        share_done = 0.0
        if _has_known_length(self._specs[self._index]):
            share_done = min(1, steps_done / (timing.warmup + timing.steps))
        self._bar.update(
            self._task, description=description, completed=self._index + share_done, left=self._time_left_text()
        )

    def _phase(self, steps_done: int) -> str:
        """Return what the current launch is doing after so many steps, such as "warm-up 3/10"."""
        timing = self._specs[self._index].timing
        if steps_done == 0:
            return "starting"
        if timing.goal and self._metric_value:  # A goal is a target value of a metric to train to.
            return f"step {steps_done}, at {self._metric_value:.4g} of {timing.goal.target:g}"
        if timing.goal:
            return f"step {steps_done}"
        if timing.stopping.auto_warmup:
            return f"warm-up {steps_done}"
        if steps_done < timing.warmup:
            return f"warm-up {steps_done}/{timing.warmup}"
        if steps_done > timing.warmup + timing.steps:  # The timed steps are over.
            return "extra passes"
        return f"step {steps_done - timing.warmup}/{timing.steps}"

    def finish(self, outcome: str, ok: bool, *, counts_for_time_left: bool = True) -> None:
        """Print the line that tells how the current launch ended, with the time left in the sweep.

        Its duration goes into later estimates only if it ended well and `counts_for_time_left`.
        """
        self._time_left.finish(time.monotonic(), ok and counts_for_time_left)
        is_last = self._index + 1 == len(self._specs)
        left = self._time_left_text() if ok and not is_last else ""
        line = f"{self._title()}: {outcome}"
        if left:
            line += f" ({left})"
        stderr.print(line, style=None if ok else "red")

    def _title(self) -> str:
        """Return the current launch's title, with its number in the sweep unless a fixed title was given."""
        spec = self._specs[self._index]
        return self._fixed_title or f"[{self._index + 1}/{len(self._specs)}] {spec.title}"

    def _time_left_text(self) -> str:
        """Return the time left as text, such as "0:02:10 left", or no text while it is unknown."""
        seconds = self._time_left.seconds(time.monotonic())
        return "" if seconds is None else f"{datetime.timedelta(seconds=round(seconds))} left"


def outcome_line(run: Run) -> str:
    """Return the text that tells how a launch ended: its rate, its training attempts, or why it failed."""
    result = run.result
    if result.learning:
        return "; ".join(
            f"{attempt.ending} after {attempt.steps:,.0f} steps at lr {attempt.lr:.3g}"
            for attempt in result.learning.attempts
        )
    if result.status != "ok":
        return f"{result.status}: {result.reason}\n  Log: {run.files.log}"
    pause_search = result.ranks[0].pause_search
    pauses = pause_search.cycle if pause_search else None  # the script's periodic pauses, if this launch found any
    if pauses and missed_pauses([run]):  # Its timed window held none of them, so its rate would mislead.
        return f"found {pauses}"
    rate = samples_per_s(result)
    tokens_per_sample = work_per_sample([run], run.spec.model.per_sample).get("tokens")
    if tokens_per_sample:
        return f"{rate * tokens_per_sample:,.0f} tokens/s"
    return f"{rate:,.2f} samples/s"
