"""Timing the all-reduce on its own, at sizes from a few bytes up to the size of the gradients."""

import time

import torch
import torch.distributed as dist

from scaling.rank.clock import drain
from scaling.record.result import AllReduceTime

MIN_BYTES = 256
MAX_BYTES = 1 << 30
FLOAT_BYTES = 4
GROWTH = 8  # The factor from one size to the next.
MAX_REPEATS = 20
REPEATS_SHARE = 0.05  # The share of the budget that the repeats of one size may take.


def sweep(gradient_bytes: int, budget_s: float, device: torch.device) -> list[AllReduceTime]:
    """Return the time of an all-reduce at growing sizes, up to that of the gradients.

    Every rank must call it with the same budget. It ends early where the next size would not fit in the budget.
    """
    if budget_s <= 0:
        return []
    largest_bytes = max(MIN_BYTES, min(gradient_bytes, MAX_BYTES))
    timer = _AllReduceTimer(largest_bytes, budget_s, device)
    timer.time(FLOAT_BYTES)  # The first collective connects the ranks.
    times: list[AllReduceTime] = []
    for size in _sizes_up_to(largest_bytes):
        if times and 2 * _expected_s(size, times) > timer.left_s:  # Each size is sent at least twice.
            break
        timer.time(size)  # This time is not kept: NCCL connects when it first picks an algorithm for a size.
        seconds = timer.time(size)
        repeats = min(MAX_REPEATS, int(REPEATS_SHARE * budget_s / seconds))
        if repeats:
            seconds = min(seconds, timer.time(size, repeats))
        times.append(AllReduceTime(size, seconds))
    return times


class _AllReduceTimer:
    """Times all-reduces, and keeps `left_s`, the seconds that are left of a budget, equal on all ranks."""

    def __init__(self, largest_bytes: int, budget_s: float, device: torch.device) -> None:
        self._start = time.perf_counter()
        self._budget_s = budget_s
        self._device = device
        self._buffer = torch.zeros(largest_bytes // FLOAT_BYTES, device=device)
        self.left_s = budget_s
        drain(device)

    def time(self, size_bytes: int, repeats: int = 1) -> float:
        """Return the slowest rank's mean seconds for an all-reduce of that size, and update the seconds left.

        The ranks agree on both figures in one more all-reduce, which also makes them start the next timing together.
        """
        values = self._buffer[: size_bytes // FLOAT_BYTES]
        before = time.perf_counter()
        for _ in range(repeats):
            dist.all_reduce(values)
        drain(self._device)
        now = time.perf_counter()
        timings = torch.tensor([(now - before) / repeats, now - self._start], device=self._device)
        dist.all_reduce(timings, dist.ReduceOp.MAX)
        seconds, spent_s = timings.tolist()
        self.left_s = self._budget_s - spent_s
        return float(seconds)


def _sizes_up_to(largest_bytes: int) -> list[int]:
    """Return the sizes to time, in rising order: MIN_BYTES, and then sizes that grow by GROWTH up to the largest."""
    sizes = []
    elements = largest_bytes // FLOAT_BYTES
    while elements * FLOAT_BYTES > MIN_BYTES:
        sizes.append(elements * FLOAT_BYTES)
        elements //= GROWTH
    return [MIN_BYTES, *reversed(sizes)]


def _expected_s(size_bytes: int, times: list[AllReduceTime]) -> float:
    """Predict an all-reduce's seconds from those of smaller ones, as a fixed latency plus a time for each byte."""
    latency_s = min(timing.seconds for timing in times)
    largest = times[-1]
    return latency_s + (largest.seconds - latency_s) * size_bytes / largest.bytes
