"""The one loop, for every source of steps.

Whatever takes steps is a generator, and each `yield` asks for one. Our trainer answers by taking it, and a script by
going on until its optimizer has stepped.
"""

import contextlib
import itertools
import time
from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import TypeVar

from scaling.rank import marks
from scaling.rank.clock import Span, Timeline, drain
from scaling.rank.heartbeat import Heartbeat
from scaling.rank.peers import Peers
from scaling.rank.sources.source import Source
from scaling.record.spec import Spec

T = TypeVar("T")
Course = Generator[None, None, T]


@dataclass(frozen=True)
class Stretch:
    total_s: float
    step_s: list[float]
    spans: list[Span]

    def __add__(self, later: "Stretch") -> "Stretch":
        return Stretch(self.total_s + later.total_s, self.step_s + later.step_s, self.spans + later.spans)


class Ended(Exception):
    """A source that has no more steps throws it into the course."""

    taken = Stretch(0.0, [], [])  # of the steps that were last asked for


@dataclass
class Loop:
    source: Source
    spec: Spec
    peers: Peers
    heartbeat: Heartbeat
    steps_done: int = 0

    def take(
        self, steps: int, *, marked: bool = False, after_each: Callable[[], None] | None = None
    ) -> Course[Stretch]:
        """The ranks start together, and then none waits for its device or its peers, but as training makes it."""
        device, count_step, ended = self.source.device, self.heartbeat.count_step, None
        drain(device)
        self.peers.gather()
        start, timeline = time.perf_counter(), Timeline(device)
        try:
            with marks.recording(timeline) if marked else contextlib.nullcontext():
                for _ in range(steps):  # nothing here logs, writes or reads from the device
                    yield
                    timeline.mark(marks.STEP)
                    count_step()
                    if after_each:
                        after_each()
        except Ended as error:
            ended = error
        drain(device)
        total_s, spans = time.perf_counter() - start, timeline.spans()
        ends = [place + 1 for place, (name, _) in enumerate(spans) if name == marks.STEP]
        step_s = [sum(seconds for _, seconds in spans[first:end]) for first, end in itertools.pairwise([0, *ends])]
        self.steps_done += len(step_s)
        if ended:
            ended.taken = Stretch(sum(step_s), step_s, spans[: max(ends, default=0)])
            raise ended
        return Stretch(total_s, step_s, spans)
