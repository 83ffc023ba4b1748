"""Warm-up, and the timed window."""

import gc
import itertools
import math
import re
import time
from collections.abc import Callable
from pathlib import Path

import torch
import torch.distributed as dist

from scaling.errors import UsageError
from scaling.measure.nvml import GpuSampler
from scaling.measure.trainer import Trainer
from scaling.study.result import Window


class BadLoss(UsageError):
    def __init__(self, rank: int, step: int) -> None:
        super().__init__(
            f"The loss was not finite in timed step {step}, and a broken model's speed means nothing. "
            "Lower the learning rate, or try precision=fp32."
        )
        self.rank = rank


def measure(
    trainer: Trainer, warmup: int, steps: int, device: torch.device, on_step: Callable[[], None], sampler: GpuSampler
) -> Window:
    # A full collection over all that torch has imported takes as long as a step. Leave those objects out of it.
    gc.freeze()
    for _ in range(warmup):
        trainer.step()
        on_step()

    trainer.feed.reset_totals()
    clock = StepClock(device, steps)
    losses, loss_scale = [], trainer.scaler.get_scale()
    drain(device)
    barrier(device)  # the ranks start together
    sampler.start()
    started_unix_s, start = time.time(), time.perf_counter()
    clock.tick()
    for _ in range(steps):  # nothing here logs, writes or reads from the device
        losses.append(trainer.step())
        clock.tick()
        on_step()
    drain(device)
    window_s = time.perf_counter() - start
    gpu = sampler.stop()

    loss = torch.stack(losses).tolist()
    _check_losses(loss, device)  # only now: a rank that stopped alone would leave the others waiting
    return Window(
        started_unix_s=started_unix_s,
        window_s=window_s,
        step_s=clock.step_s(),
        loss=loss,
        samples=trainer.feed.samples,
        work=dict(trainer.feed.work),
        peak_memory_bytes=peak_memory(device),
        gpu=gpu,
        input=trainer.feed.totals(),
        loss_scale_fell=trainer.scaler.get_scale() < loss_scale,
    )


def _check_losses(loss: list[float], device: torch.device) -> None:
    """A bad loss spreads to every rank within a step, so the ranks agree on which of them had it first."""
    step = next((step for step, value in enumerate(loss) if not math.isfinite(value)), len(loss))
    first = torch.tensor([step * dist.get_world_size() + dist.get_rank()], device=device)
    dist.all_reduce(first, dist.ReduceOp.MIN)
    step, rank = divmod(int(first), dist.get_world_size())
    if step < len(loss):
        raise BadLoss(rank, step + 1)


class StepClock:
    """On CUDA the host only queues work, so the time of a step comes from events, read after the window."""

    def __init__(self, device: torch.device, steps: int) -> None:
        self._events = [torch.cuda.Event(enable_timing=True) for _ in range(steps + 1)] if device.type == "cuda" else []
        self._times: list[float] = []

    def tick(self) -> None:
        if self._events:
            self._events[len(self._times)].record()
        self._times.append(time.perf_counter())

    def step_s(self) -> list[float]:
        if self._events:
            return [before.elapsed_time(after) / 1000 for before, after in itertools.pairwise(self._events)]
        return [after - before for before, after in itertools.pairwise(self._times)]


def drain(device: torch.device) -> None:
    """Waits for the work queued on a GPU."""
    if device.type == "cuda":
        torch.cuda.synchronize(device)


def barrier(device: torch.device) -> None:
    dist.barrier(device_ids=[device.index] if device.type == "cuda" else None)
    drain(device)


def peak_memory(device: torch.device) -> int | None:
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    # Not getrusage, whose peak starts at that of the process that forked this one.
    status = Path("/proc/self/status")
    found = re.search(r"VmHWM:\s*(\d+) kB", status.read_text()) if status.exists() else None
    return int(found[1]) * 1024 if found else None
