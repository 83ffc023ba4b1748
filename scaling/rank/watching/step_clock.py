"""Timing an endless series of steps, and reading each one's marks only once the device has got there."""

import collections
from collections.abc import Iterator
from typing import Generic, TypeVar

import torch

from scaling.rank import marks
from scaling.rank.clock import Span, Timeline

T = TypeVar("T")
MAX_MARKS = 20_000  # of one step. A job may go on making collectives long after its last step.


class StepClock(Generic[T]):
    """Gives each step a timeline of its own, and keeps it with the step's other facts until it can be read."""

    def __init__(self, device: torch.device) -> None:
        """Begin the next step now."""
        self._is_gpu = device.type == "cuda"
        self.has_captured_a_step = False  # Its replays cannot be seen.
        self.timeline = Timeline(device, MAX_MARKS)  # of the present step
        self._unread: collections.deque[tuple[Timeline, T]] = collections.deque()
        marks.record_on(self.timeline)

    def end_step(self, facts: T) -> None:
        """End the present step, and begin the next."""
        if self._is_capturing():  # Such a step is only recorded into a CUDA graph, and not run.
            self.has_captured_a_step = True
            return
        self.timeline.mark(marks.STEP)
        self._unread.append((self.timeline, facts))
        self.timeline = self.timeline.continued()
        marks.record_on(self.timeline)

    def finished_steps(self) -> Iterator[tuple[list[Span], T]]:
        """Yield the spans of time and the facts of each step that the device has finished since the last call."""
        if self._is_capturing():  # Even asking about an event would spoil the capture.
            return
        while self._unread and self._unread[0][0].is_readable():
            timeline, facts = self._unread.popleft()
            yield timeline.spans(), facts

    def _is_capturing(self) -> bool:
        return self._is_gpu and torch.cuda.is_current_stream_capturing()
