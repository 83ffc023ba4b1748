"""The timed steps: one window of them or, under `steps=auto`, a few, between which the ranks agree to go on."""

import gc
import math
import time
from collections.abc import Callable

import torch
import torch.distributed as dist

from scaling.errors import UsageError
from scaling.measure import stopping
from scaling.measure.clock import StepClock, barrier, drain, most_of_all_ranks, time_steps
from scaling.measure.memory import peak_memory
from scaling.measure.nvml import GpuSampler
from scaling.measure.trainer import Trainer
from scaling.measure.warmup import WarmUp, warm_up
from scaling.study.result import StepPlan, Window
from scaling.study.spec import FIXED_STEPS, Stopping

__all__ = ["BadLoss", "StepClock", "barrier", "drain", "measure", "peak_memory"]


class BadLoss(UsageError):
    def __init__(self, rank: int, step: int) -> None:
        super().__init__(
            f"The loss was not finite in timed step {step}, and a broken model's speed means nothing. "
            "Lower the learning rate, or try precision=fp32."
        )
        self.rank = rank


def measure(
    trainer: Trainer,
    warmup: int,
    steps: int,
    device: torch.device,
    on_step: Callable[[], None],
    sampler: GpuSampler,
    rule: Stopping = FIXED_STEPS,
    on_plan: Callable[[StepPlan], None] = lambda plan: None,
) -> Window:
    # A full collection over all that torch has imported takes as long as a step. Leave those objects out of it.
    gc.freeze()
    warm = warm_up(trainer, warmup, rule, device, on_step)
    trainer.check_modes()
    upcoming = _first_window(trainer, steps, rule, warm, device)
    if rule.epochs:
        trainer.feed.restart()

    trainer.feed.reset_totals()
    step_s: list[float] = []
    loss: list[float] = []
    window_s, windows, loss_scale = 0.0, 0, trainer.scaler.get_scale()
    barrier(device)
    sampler.start()
    started_unix_s = time.time()
    while upcoming:
        on_plan(StepPlan(warm.steps, len(step_s) + upcoming))
        window = time_steps(trainer.step, upcoming, device, on_step)
        step_s, loss = step_s + window.step_s, loss + window.loss
        window_s, windows, upcoming = window_s + window.total_s, windows + 1, 0
        if rule.auto_steps:
            left_s = rule.time_cap_s - warm.charged_s - window_s
            upcoming = most_of_all_ranks(stopping.more_steps(step_s, rule.tolerance, left_s), device)
    gpu = sampler.stop()

    _check_losses(loss, device)  # only now: a rank that stopped alone would leave the others waiting
    return Window(
        started_unix_s=started_unix_s,
        window_s=window_s,
        step_s=step_s,
        loss=loss,
        samples=trainer.feed.samples,
        work=dict(trainer.feed.work),
        peak_memory_bytes=peak_memory(device),
        gpu=gpu,
        input=trainer.feed.totals(),
        loss_scale_fell=trainer.scaler.get_scale() < loss_scale,
        warmup_steps=warm.steps,
        warmup_s=warm.total_s,
        settled=warm.settled,
        windows=windows,
        uncertainty=stopping.uncertainty(step_s) if rule.auto_steps else None,
    )


def _first_window(trainer: Trainer, steps: int, rule: Stopping, warm: WarmUp, device: torch.device) -> int:
    if rule.epochs:
        return most_of_all_ranks(trainer.steps_for(rule.epochs), device)
    if not rule.auto_steps:
        return steps
    wanted = stopping.first_steps(warm.step_s, rule.time_cap_s - warm.charged_s) if warm.step_s else steps
    return most_of_all_ranks(wanted, device)


def _check_losses(loss: list[float], device: torch.device) -> None:
    """A bad loss spreads to every rank within a step, so the ranks agree on which of them had it first."""
    step = next((step for step, value in enumerate(loss) if not math.isfinite(value)), len(loss))
    first = -most_of_all_ranks(-(step * dist.get_world_size() + dist.get_rank()), device)
    step, rank = divmod(first, dist.get_world_size())
    if step < len(loss):
        raise BadLoss(rank, step + 1)
