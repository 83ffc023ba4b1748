"""The one loop, for every source of steps.

Whatever takes steps is a generator, and each `yield` asks for one. Our trainer answers by taking it, and a script by
going on until its optimizer has stepped.
"""

import contextlib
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
        device, count_step = self.source.device, self.heartbeat.count_step
        drain(device)
        self.peers.gather()
        start, timeline = time.perf_counter(), Timeline(device)
        with marks.recording(timeline) if marked else contextlib.nullcontext():
            for _ in range(steps):  # nothing here logs, writes or reads from the device
                yield
                timeline.mark(marks.STEP)
                count_step()
                if after_each:
                    after_each()
        drain(device)
        total_s, spans, step_s = time.perf_counter() - start, timeline.spans(), [0.0]
        for name, seconds in spans:
            step_s[-1] += seconds
            step_s += [0.0] if name == marks.STEP else []
        self.steps_done += steps
        return Stretch(total_s, step_s[:-1], spans)
