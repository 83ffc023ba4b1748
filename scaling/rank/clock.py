"""Timing without waiting for the device."""

import itertools
import time
from collections.abc import Callable
from typing import Any

import torch

Span = tuple[Any, float]  # the name of the mark that ended it, and its seconds


class Timeline:
    """Moments in the device's own time. On CUDA the host only queues work, so they are events, to be read later."""

    def __init__(self, device: torch.device) -> None:
        self._stream = torch.cuda.current_stream(device) if device.type == "cuda" else None
        self._now: Callable[[], Any] = time.perf_counter if self._stream is None else self._event
        self._names, self._moments = list[Any](), list[Any]([self._now()])

    def mark(self, name: Any) -> None:
        self._moments.append(self._now())
        self._names.append(name)

    def spans(self) -> list[Span]:
        """After `drain`."""
        pairs = itertools.pairwise(self._moments)
        seconds = [end - start if self._stream is None else start.elapsed_time(end) / 1000 for start, end in pairs]
        return list(zip(self._names, seconds, strict=True))

    def _event(self) -> torch.cuda.Event:
        (event := torch.cuda.Event(enable_timing=True)).record(self._stream)
        return event


def drain(device: torch.device) -> None:
    """Waits for the work queued on a GPU."""
    if device.type == "cuda":
        torch.cuda.synchronize(device)
