"""Timing steps without waiting for the device, and the few places at which the ranks do wait."""

import itertools
import time
from array import array
from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.distributed as dist

LOSSES_AT_ONCE = 64  # a copy in each step would cost time, and a tensor kept from each step memory


class StepClock:
    """On CUDA the host only queues work, so the time of a step comes from events, read after the window."""

    def __init__(self, device: torch.device, steps: int) -> None:
        self._events = [torch.cuda.Event(enable_timing=True) for _ in range(steps + 1)] if device.type == "cuda" else []
        self._device, self._times = device, array("d")

    def tick(self) -> None:
        if self._events:
            if len(self._times) == len(self._events):  # more ticks than were foreseen
                self._events.append(torch.cuda.Event(enable_timing=True))
            self._events[len(self._times)].record(torch.cuda.current_stream(self._device))
        self._times.append(time.perf_counter())

    def step_s(self) -> list[float]:
        if self._events:
            return [
                before.elapsed_time(after) / 1000
                for before, after in itertools.pairwise(self._events[: len(self._times)])
            ]
        return [after - before for before, after in itertools.pairwise(self._times)]


@dataclass(frozen=True)
class Stretch:
    total_s: float
    step_s: list[float]
    loss: list[float]


def time_steps(
    step: Callable[[], torch.Tensor], steps: int, device: torch.device, on_step: Callable[[], None]
) -> Stretch:
    """The ranks start together, and then none waits for its device or its peers, but as DDP makes it, until the end."""
    clock = StepClock(device, steps)
    latest: list[torch.Tensor] = []
    losses = torch.empty(steps, device=device)
    chunks = losses.split(LOSSES_AT_ONCE) if steps else ()
    drain(device)
    barrier(device)
    start = time.perf_counter()
    clock.tick()
    for chunk in chunks:
        for _ in range(len(chunk)):  # nothing here logs, writes or reads from the device
            latest.append(step())
            clock.tick()
            on_step()
        chunk.copy_(torch.stack(latest))
        latest.clear()
    drain(device)
    return Stretch(time.perf_counter() - start, clock.step_s(), losses.tolist())


def drain(device: torch.device) -> None:
    """Waits for the work queued on a GPU."""
    if device.type == "cuda":
        torch.cuda.synchronize(device)


def barrier(device: torch.device) -> None:
    dist.barrier(device_ids=[device.index] if device.type == "cuda" else None)
    drain(device)


def most_of_all_ranks(number: int, device: torch.device) -> int:
    """How the ranks agree. Never call it between two timed steps."""
    shared = torch.tensor([number], device=device)
    dist.all_reduce(shared, dist.ReduceOp.MAX)
    return int(shared)
