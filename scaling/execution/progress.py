"""The sweep's progress bar, with the time left."""

import datetime
import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass

from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from scaling.console import stderr
from scaling.record.result import RankReport
from scaling.record.spec import FIXED_STEPS, Spec

LOG_EVERY_S = 60.0


@dataclass
class TimeLeft:
    """A launch costs its start-up and its steps. Both are taken from the launches most like it, this one included."""

    specs: Sequence[Spec]

    def __post_init__(self) -> None:
        self._index, self._started = 0, 0.0
        self._first: tuple[float, int] | None = None  # when steps were first seen, and how many
        self._steps_done = 0
        self._estimate: float | None = None  # of the current launch's duration
        self._durations: list[tuple[Spec, float]] = []

    def start(self, index: int, now: float) -> None:
        self._index, self._started, self._first, self._steps_done, self._estimate = index, now, None, 0, None

    def observe(self, steps_done: int, now: float) -> None:
        if steps_done > self._steps_done:
            self._steps_done = steps_done
            self._first = self._first or (now, steps_done)
            timing = self.specs[self._index].timing
            if steps_done > self._first[1] and not (timing.stopping.auto_warmup or timing.goal):
                step_s = (now - self._first[0]) / (steps_done - self._first[1])
                self._estimate = now - self._started + step_s * max(0, timing.warmup + timing.steps - steps_done)

    def finish(self, now: float, ok: bool) -> None:
        if ok:
            self._durations.append((self.specs[self._index], now - self._started))

    def seconds(self, now: float) -> float | None:
        if self._estimate is None and not self._durations:
            return None
        current = self._estimate or self._expected(self.specs[self._index])
        later = sum(self._expected(spec) for spec in self.specs[self._index + 1 :])
        return max(0.0, current - (now - self._started)) + later

    def _expected(self, spec: Spec) -> float:
        known = self._durations or [(self.specs[self._index], self._estimate or 0.0)]
        alike = [seconds for other, seconds in known if (other.gpus, other.model) == (spec.gpus, spec.model)]
        return statistics.fmean(alike or [seconds for _, seconds in known])


class SweepProgress:
    """A live bar on a terminal. In a log file, only the line that each launch ends with."""

    def __init__(self, specs: Sequence[Spec], title: str = "") -> None:
        self._specs, self._index, self._own_title = list(specs), 0, title
        self._value: float | None = None  # of a run with a goal
        self._said = 0.0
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
        self._index, self._value, self._said = index, None, time.monotonic()
        self._time_left.start(index, time.monotonic())
        self.update(0)

    def hear(self, report: RankReport) -> None:
        self._value = self._value if report.value is None else report.value
        if report.plan:
            self._specs[self._index] = self._specs[self._index].but(**vars(report.plan), stopping=FIXED_STEPS)

    def update(self, steps_done: int) -> None:
        timing = self._specs[self._index].timing
        self._time_left.observe(steps_done, time.monotonic())
        if steps_done == 0:
            phase = "starting"
        elif timing.goal:
            phase = f"step {steps_done}" + (f", at {self._value:.4g} of {timing.goal.target:g}" if self._value else "")
            if not stderr.is_terminal and time.monotonic() > self._said + LOG_EVERY_S:
                self._said = time.monotonic()
                stderr.print(f"{self._title()}: {phase}")
        elif timing.stopping.auto_warmup:
            phase = f"warm-up {steps_done}"
        elif steps_done < timing.warmup:
            phase = f"warm-up {steps_done}/{timing.warmup}"
        elif steps_done > timing.warmup + timing.steps:
            phase = "extra passes"
        else:
            phase = f"step {steps_done - timing.warmup}/{timing.steps}"
        done = 0 if timing.stopping.auto_warmup or timing.goal else min(1, steps_done / (timing.warmup + timing.steps))
        description = f"{self._title()}: {phase}"
        self._bar.update(self._task, description=description, completed=self._index + done, left=self._left())

    def finish(self, outcome: str, ok: bool, *, is_typical: bool = True) -> None:
        """Print a launch's last line. Only a typical launch tells how long the others will take."""
        self._time_left.finish(time.monotonic(), ok and is_typical)
        left = self._left() if ok and self._index + 1 < len(self._specs) else ""
        stderr.print(f"{self._title()}: {outcome}{f' ({left})' if left else ''}", style=None if ok else "red")

    def _title(self) -> str:
        spec = self._specs[self._index]
        return self._own_title or f"[{self._index + 1}/{len(self._specs)}] {spec.title}"

    def _left(self) -> str:
        seconds = self._time_left.seconds(time.monotonic())
        return "" if seconds is None else f"{datetime.timedelta(seconds=round(seconds))} left"
