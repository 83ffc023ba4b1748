"""The untimed steps: a set number, or until every shape has been seen and the step times have settled."""

import statistics
from collections.abc import Hashable

from scaling.rank import stopping
from scaling.rank.loop import Course, Loop, Stretch
from scaling.record.pauses import find_pauses

SHARE_OF_CAP = 1 / 3
START_UP_FACTOR, START_UP_STEPS = 6, 3  # DDP rebuilds its buckets in the second step, and some modes set in later
MOST_SHAPES = 64  # with more, shapes are taken to be free, and the next new one is not waited for


class WarmUp:
    """The steps before the window, and which of them came after the last first-time cost."""

    def __init__(self, loop: Loop) -> None:
        self._loop, self._rule = loop, loop.spec.timing.stopping
        self._step_s: list[float] = []
        self._shapes: list[Hashable] = []  # by step
        self._seen = set(loop.source.shapes())
        self._start = 0
        self.total_s = self._start_up_s = 0.0
        self.settled: bool | None = None  # None where nobody looked

    def course(self) -> Course[None]:
        """Under `warmup=auto`, the spec's steps are the least."""
        loop, rule = self._loop, self._rule
        yield from self._take(max(0, loop.spec.timing.warmup - loop.steps_done))
        if not rule.auto_warmup:
            self._start = max(self._start, START_UP_STEPS)
            return
        # The loader filled its queue during the slow first step. It fills again only if it is faster than training.
        yield from self._take(max(1, 0 if rule.epochs else loop.peers.most(loop.source.empty_loaders())))
        self._start = len(self._step_s)
        # A step that took far longer than the last was compiling or tuning.
        self._start_up_s = sum(seconds for seconds in self._step_s if seconds > START_UP_FACTOR * self._step_s[-1])
        while True:
            left_s = SHARE_OF_CAP * rule.time_cap_s - self.total_s + self._start_up_s
            wanted = stopping.more_warmup(self._judged(), self._shape_count(), self.step_s(), rule.tolerance, left_s)
            if not (agreed := loop.peers.most(wanted)):
                break
            yield from self._take(agreed)
        self.settled = stopping.has_settled(self._judged(), rule.tolerance)

    def add(self, stretch: Stretch) -> None:
        self._step_s += stretch.step_s
        self.total_s += stretch.total_s

    @property
    def charged_s(self) -> float:
        """To the time cap, which leaves start-up costs out, and at least half of itself to the window."""
        return min(self.total_s - self._start_up_s, self._rule.time_cap_s / 2) if self._rule.auto_warmup else 0.0

    @property
    def steady_s(self) -> list[float]:
        return self._step_s[self._start :]

    def step_s(self) -> float:
        """Of late, and without pauses. 0 before any step."""
        late = find_pauses(self.steady_s).calm_s
        if len(late) < self._shape_count() or not late:  # too few to stand for all shapes
            usual = [seconds for seconds in self._step_s if seconds <= START_UP_FACTOR * self._step_s[-1]]
            return statistics.fmean(usual or [0.0])
        return statistics.fmean(late[min(len(late) // 2, len(late) - self._shape_count()) :])

    def _take(self, steps: int) -> Course[None]:
        self.add((yield from self._loop.take(steps, after_each=self._note_shapes)))
        if self._loop.source.overflowed():  # fp16 is still finding its scale, and skips updates
            self._start = len(self._step_s)

    def _note_shapes(self) -> None:
        self._shapes.append((shapes := self._loop.source.shapes())[-1])
        if not self._seen.issuperset(shapes):
            self._seen.update(shapes)
            if self._shape_count():
                self._start = len(self._shapes)

    def _shape_count(self) -> int:
        return len(self._seen) if len(self._seen) <= MOST_SHAPES else 0

    def _judged(self) -> list[float]:
        times = self.steady_s
        times = stopping.without_shapes(times, self._shapes[self._start :]) if self._shape_count() else times
        return find_pauses(times).calm_s
