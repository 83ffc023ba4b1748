"""Timing training steps without making the host wait for the GPU."""

import itertools
import time
from typing import Any

import torch

Span = tuple[Any, float]  # The name of the mark that ended the span, and its length in seconds.


class Timeline:
    """A series of named moments, called marks, in the device's own time.

    On CUDA the host only queues work, so each mark is a CUDA event that is read later. A timeline must be part of no
    reference cycle, so that its events are freed at once, by the process that made them.
    """

    def __init__(self, device: torch.device) -> None:
        self._stream = torch.cuda.current_stream(device) if device.type == "cuda" else None
        self._names: list[Any] = []
        self._moments: list[Any] = [self._now()]

    def mark(self, name: Any) -> None:
        """Record the present moment, as the end of a span called `name`."""
        self._moments.append(self._now())
        self._names.append(name)

    def spans(self) -> list[Span]:
        """Return each mark's name, with the seconds since the mark before it. Call `drain` first."""
        pairs = itertools.pairwise(self._moments)
        if self._stream is None:
            seconds = [end - start for start, end in pairs]
        else:
            seconds = [start.elapsed_time(end) / 1000 for start, end in pairs]  # CUDA counts milliseconds.
        return list(zip(self._names, seconds, strict=True))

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
