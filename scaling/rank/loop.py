"""The one training loop, for every source of steps and for every command.

Code that needs training steps is a generator of the type `Steps`, and each `yield` asks for one step. A factory's
source answers by taking the step. A user's script answers by running on until its optimizer has stepped.
"""

import contextlib
import time
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from scaling.rank import marks
from scaling.rank.clock import Span, Timeline, drain
from scaling.rank.heartbeat import Heartbeat
from scaling.rank.peers import Peers
from scaling.rank.sources.source import StepSource
from scaling.record.spec import Spec

T = TypeVar("T")
Steps = Generator[None, None, T]  # Yields once for each training step that it needs, and then returns a T.


@dataclass(frozen=True)
class StepTimes:
    """The times of some consecutive training steps."""

    total_s: float = 0.0
    step_s: list[float] = field(default_factory=list)
    spans: list[Span] = field(default_factory=list)  # The parts of those steps, from one mark to the next.

    def __add__(self, later: "StepTimes") -> "StepTimes":
        return StepTimes(self.total_s + later.total_s, self.step_s + later.step_s, self.spans + later.spans)


class SourceEnded(Exception):
    """Thrown into a `Steps` generator when its source has no more steps, as when a script ends."""

    completed = StepTimes()  # Those of the steps last asked for that were still taken.


@dataclass
class Loop:
    """Asks a source for training steps, and times and counts them."""

    source: StepSource
    spec: Spec
    peers: Peers
    heartbeat: Heartbeat
    steps_done: int = 0

    def take(
        self, steps: int, *, marked: bool = False, after_each: Callable[[], None] | None = None
    ) -> Steps[StepTimes]:
        """Ask for `steps` training steps, by yielding once for each, and return their times.

        The ranks start together. After that, none waits for its GPU or for the others, unless training makes it.
        With `marked`, the phases inside each step are timed too. If the source ends first, its SourceEnded is raised
        again, with the times of the completed steps.
        """
        device = self.source.device
        count_step = self.heartbeat.count_step
        ended = None
        drain(device)
        self.peers.gather()
        start = time.perf_counter()
        timeline = Timeline(device)
        try:
            with marks.recording(timeline) if marked else contextlib.nullcontext():
                for _ in range(steps):  # Nothing in here may log, write a file or read from the GPU.
                    yield
                    timeline.mark(marks.STEP)
                    count_step()
                    if after_each:
                        after_each()
        except SourceEnded as error:
            ended = error
        drain(device)
        total_s = time.perf_counter() - start

        spans = timeline.spans()
        completed = _whole_steps(spans)
        self.steps_done += len(completed.step_s)
        if ended:
            ended.completed = completed
            raise ended
        return StepTimes(total_s, completed.step_s, spans)


def _whole_steps(spans: Sequence[Span]) -> StepTimes:
    """Add up a timeline's spans to the time of each step, leaving out the spans of a last, unfinished step."""
    step_s = []
    step_start = 0
    for index, (name, _) in enumerate(spans):
        if name == marks.STEP:
            step_s.append(sum(seconds for _, seconds in spans[step_start : index + 1]))
            step_start = index + 1
    return StepTimes(sum(step_s), step_s, list(spans[:step_start]))
