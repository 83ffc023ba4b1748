"""The timed steps: one window of them or, under `steps=auto`, a few, between which the ranks agree to go on."""

import gc
import math
import time
from collections.abc import Callable

import torch
import torch.distributed as dist

from scaling.errors import UsageError
from scaling.rank import stopping
from scaling.rank.balance import MOST_DELAY, balanced
from scaling.rank.clock import StepClock, barrier, drain, most_of_all_ranks, time_steps
from scaling.rank.probes.memory import peak_memory
from scaling.rank.probes.nvml import GpuSampler
from scaling.rank.sources.factory.trainer import Trainer
from scaling.rank.warmup import WarmUp, warm_up
from scaling.record.result import StepPlan, Window
from scaling.record.spec import FIXED_STEPS, Stopping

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
    graphs, wanted = trainer.compiled_graphs or 0, _first_window(trainer, steps, rule, warm, device)
    most_delay = MOST_DELAY if rule.auto_warmup else 0
    delay, upcoming = balanced(trainer.imbalance, trainer.position, 0, wanted, most_delay, rule.auto_steps)
    if trainer.imbalance:  # a user's own may differ between ranks
        delay, upcoming = most_of_all_ranks(delay, device), most_of_all_ranks(upcoming, device)
    if delay:
        waited_s = time_steps(trainer.step, delay, device, on_step).total_s
        warm = WarmUp(warm.steps + delay, warm.total_s + waited_s, warm.charged_s + waited_s, warm.step_s, warm.settled)
    if rule.epochs:
        trainer.feed.restart()

    trainer.feed.reset_totals()
    start = trainer.position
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
            wanted = most_of_all_ranks(stopping.more_steps(step_s, rule.tolerance, left_s), device)
            upcoming = most_of_all_ranks(balanced(trainer.imbalance, start, len(step_s), wanted, 0, True)[1], device)
    gpu = sampler.stop()
    trainer.check_modes(timed=True)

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
        imbalance=trainer.imbalance(start, len(step_s)) if trainer.imbalance else None,
        late_compilations=(trainer.compiled_graphs or 0) - graphs,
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
