"""The untimed steps before the window: a set number, or until all batch shapes were seen and the times have settled."""

import statistics
from collections.abc import Hashable

from scaling.rank import stopping
from scaling.rank.loop import Loop, Steps, StepTimes
from scaling.record.pauses import find_pauses

MAX_SHARE_OF_CAP = 1 / 3  # of time_cap_s, that warmup=auto waits for the step times to settle
START_UP_FACTOR = 6  # A step that took this many times as long as the latest one was compiling or tuning kernels.
START_UP_STEPS = 3  # DDP rebuilds its buckets in the second step, and some performance switches set in later.
MAX_SHAPES = 64  # With more shapes than this, a new one is taken to cost nothing, and is not waited for.


class WarmUp:
    """Takes the steps before the timed window, and tells which of them were steady.

    A step is steady if it came after the last one-time cost, such as compiling or the first batch of a new shape.
    """

    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._rule = loop.spec.timing.stopping
        self._step_s: list[float] = []
        self._shape_of_step: list[Hashable] = []
        self._seen_shapes = set(loop.source.new_shapes())
        self._first_steady_step = 0
        self._start_up_s = 0.0
        self.total_s = 0.0
        self.settled: bool | None = None  # It stays None unless warmup=auto.

    def steps(self) -> Steps[None]:
        """Take the warm-up steps. Under `warmup=auto`, go on past the spec's number until the step times settle."""
        loop = self._loop
        yield from self._take(max(0, loop.spec.timing.warmup - loop.steps_done))
        if not self._rule.auto_warmup:
            self._first_steady_step = max(self._first_steady_step, START_UP_STEPS)
            return

        # The loader filled its queue during the slow first step, which would flatter the rate. Once emptied, the queue
        # fills again only if the loader is faster than training. Timed epochs restart the loader anyway.
        refill_steps = 0
        if not self._rule.epochs:
            refill_steps = loop.peers.maximum(loop.source.empty_loaders())
        yield from self._take(max(1, refill_steps))

        self._first_steady_step = len(self._step_s)
        self._start_up_s = sum(seconds for seconds in self._step_s if self._is_start_up(seconds))
        yield from self._take_until_settled()

    def add(self, times: StepTimes) -> None:
        """Count steps that have been taken as part of the warm-up."""
        self._step_s += times.step_s
        self.total_s += times.total_s

    @property
    def charged_s(self) -> float:
        """Return the warm-up time that counts against `time_cap_s`.

        Start-up is free, and at most half of the cap is charged. A warm-up of a set length is not charged at all.
        """
        if not self._rule.auto_warmup:
            return 0.0
        return min(self.total_s - self._start_up_s, self._rule.time_cap_s / 2)

    @property
    def steady_s(self) -> list[float]:
        """Return the times of the warm-up steps that came after the last one-time cost."""
        return self._step_s[self._first_steady_step :]

    def typical_step_s(self) -> float:
        """Return the mean time of the recent steps, leaving out pauses. Return 0 before the first step.

        It prefers the steady steps: those after the last one-time cost, such as compiling.
        """
        steady_s = find_pauses(self.steady_s).calm_s
        shapes = self._shape_count()
        if steady_s and len(steady_s) >= shapes:
            # Take the later half of them, but at least as many steps as there are batch shapes.
            first = min(len(steady_s) // 2, len(steady_s) - shapes)
            return statistics.fmean(steady_s[first:])
        # There are too few steady steps, so use all steps but those of start-up.
        ordinary_s = [seconds for seconds in self._step_s if not self._is_start_up(seconds)]
        return statistics.fmean(ordinary_s) if ordinary_s else 0.0

    def _take_until_settled(self) -> Steps[None]:
        """Take warm-up steps until each rank's step times have settled, or its time for warming up is spent."""
        tolerance = self._rule.tolerance
        while True:
            budget_s = MAX_SHARE_OF_CAP * self._rule.time_cap_s
            left_s = budget_s - self.total_s + self._start_up_s  # Start-up does not count against the budget.
            times = self._comparable_times()
            wanted = stopping.more_warmup(times, self._shape_count(), self.typical_step_s(), tolerance, left_s)
            agreed = self._loop.peers.maximum(wanted)
            if not agreed:
                break
            yield from self._take(agreed)
        self.settled = stopping.has_settled(self._comparable_times(), tolerance)

    def _take(self, steps: int) -> Steps[None]:
        """Take that many warm-up steps, and note their times and their batches' shapes.

        If an fp16 update was skipped, none of the steps so far counts as steady, that is, as typical of training.
        """
        times = yield from self._loop.take(steps, after_each=self._note_shapes)
        self.add(times)
        if self._loop.source.overflowed():  # fp16 is still finding its loss scale, and skips updates meanwhile.
            self._first_steady_step = len(self._step_s)

    def _note_shapes(self) -> None:
        """Note the shape of the last step's batch.

        A new shape may bring a one-time cost, such as tuning kernels, so only the steps after it count as steady.
        """
        shapes = self._loop.source.new_shapes()
        self._shape_of_step.append(shapes[-1])
        if not self._seen_shapes.issuperset(shapes):
            self._seen_shapes.update(shapes)
            if self._shape_count():  # It is 0 if there are too many shapes to wait for each.
                self._first_steady_step = len(self._shape_of_step)

    def _is_start_up(self, step_s: float) -> bool:
        """Return whether a step took so much longer than the latest one that it must have held a one-time cost."""
        return step_s > START_UP_FACTOR * self._step_s[-1]

    def _shape_count(self) -> int:
        """Return the number of batch shapes seen so far, or 0 if there are too many to wait for each."""
        count = len(self._seen_shapes)
        return count if count <= MAX_SHAPES else 0

    def _comparable_times(self) -> list[float]:
        """Return the warm-up's step times since the last one-time cost, in a form in which to look for a trend.

        Each is taken relative to the steps of the same batch shape, unless there are too many shapes. Each pause is
        replaced by a usual time.
        """
        times = self.steady_s
        if self._shape_count():
            times = stopping.relative_to_shape(times, self._shape_of_step[self._first_steady_step :])
        return find_pauses(times).calm_s
