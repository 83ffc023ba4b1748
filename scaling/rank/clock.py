"""Timing training steps without making the host wait for the GPU."""

import itertools
import math
import time
from typing import Any

import torch

Span = tuple[Any, float]  # The name of the mark that ended the span, and its length in seconds.


class Timeline:
    """A series of named moments, called marks, in the device's own time.

    On CUDA the host only queues work, so each mark is a CUDA event that is read later. A timeline must be part of no
    reference cycle, so that its events are freed at once, by the process that made them.
    """

    def __init__(self, device: torch.device, max_marks: float = math.inf) -> None:
        self._max_marks = max_marks
        self._stream = torch.cuda.current_stream(device) if device.type == "cuda" else None
        self._names: list[Any] = []
        self._moments: list[Any] = [self._now()]

    @property
    def marks_made(self) -> int:
        return len(self._names)

    @property
    def last_name(self) -> Any:
        """Return the name of the latest mark, or None if there is none."""
        return self._names[-1] if self._names else None

    def mark(self, name: Any) -> None:
        """Record the present moment, as the end of a span called `name`.

        Nothing is recorded while a CUDA graph is being captured, which an event of ours could spoil.
        """
        if self._stream is not None and torch.cuda.is_current_stream_capturing():
            return
        if len(self._names) >= self._max_marks:  # The new mark takes the place of the latest.
            self._names.pop()
            self._moments.pop()
        self._moments.append(self._now())
        self._names.append(name)

    def spans(self) -> list[Span]:
        """Return each mark's name, with the seconds since the mark before it. The device must have reached them."""
        pairs = itertools.pairwise(self._moments)
        if self._stream is None:
            seconds = [end - start for start, end in pairs]
        else:
            seconds = [start.elapsed_time(end) / 1000 for start, end in pairs]  # CUDA counts milliseconds.
        return list(zip(self._names, seconds, strict=True))

    def continued(self) -> "Timeline":
        """Return a new timeline that begins at this one's last mark."""
        following = Timeline.__new__(Timeline)  # `copy.copy` would cost a watched step a tenth more.
        following._max_marks = self._max_marks
        following._stream = self._stream
        following._names = []
        following._moments = [self._moments[-1]]
        return following

    def is_readable(self) -> bool:
        """Return whether the device has reached the last mark, so that `spans` needs no wait. This does not wait."""
        return self._stream is None or bool(self._moments[-1].query())

    def _now(self) -> float | torch.cuda.Event:
        """Return the host's clock or, on a GPU, an event that is queued behind the work so far."""
        if self._stream is None:
            return time.perf_counter()
        event = torch.cuda.Event(enable_timing=True)
        event.record(self._stream)
        return event


def drain(device: torch.device) -> None:
    """Wait until a GPU has done all the work that is queued on it. Do nothing on a CPU."""
    if device.type == "cuda":
        torch.cuda.synchronize(device)
