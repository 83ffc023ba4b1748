"""The all-reduce on its own, from a few bytes up to the size of the gradients."""

import time

import torch
import torch.distributed as dist

from scaling.rank.clock import drain
from scaling.record.result import AllReduceTime

SMALLEST_BYTES, LARGEST_BYTES = 256, 1 << 30
GROWTH = 8
MOST_REPEATS = 20
REPEATS_SHARE = 0.05  # of the budget, for each size


def sweep(gradient_bytes: int, budget_s: float, device: torch.device) -> list[AllReduceTime]:
    """Every rank must give the same budget. It ends early where the next size would not fit in it."""
    if budget_s <= 0:
        return []
    top = max(SMALLEST_BYTES, min(gradient_bytes, LARGEST_BYTES))
    sizes = [size for power in reversed(range(9)) if (size := top // GROWTH**power // 4 * 4) > SMALLEST_BYTES]
    start, times = time.perf_counter(), list[AllReduceTime]()

    def timed(values: torch.Tensor, repeats: int) -> tuple[float, float]:
        """The slowest rank's seconds for one, and the seconds left. Agreeing on them starts the ranks together."""
        before = time.perf_counter()
        for _ in range(repeats):
            dist.all_reduce(values)
        drain(device)
        now = time.perf_counter()
        both = torch.tensor([(now - before) / repeats, now - start], device=device)
        dist.all_reduce(both, dist.ReduceOp.MAX)
        seconds, spent_s = both.tolist()
        return seconds, budget_s - spent_s

    buffer = torch.zeros(top // 4, device=device)
    drain(device)
    _, left_s = timed(buffer[:1], 1)
    for size in (SMALLEST_BYTES, *sizes):
        if times and 2 * _expected_s(size, times) > left_s:
            break
        timed(buffer[: size // 4], 1)  # never kept: NCCL connects when it first picks an algorithm for a size
        seconds, left_s = timed(buffer[: size // 4], 1)
        if repeats := min(MOST_REPEATS, int(REPEATS_SHARE * budget_s / seconds)):
            again_s, left_s = timed(buffer[: size // 4], repeats)
            seconds = min(seconds, again_s)
        times.append(AllReduceTime(size, seconds))
    return times


def _expected_s(size: int, times: list[AllReduceTime]) -> float:
    """The latency does not grow with the size."""
    latency_s = min(time.seconds for time in times)
    return latency_s + (times[-1].seconds - latency_s) * size / times[-1].bytes
