"""The passes that follow the timed steps, within half of the time that the launch has trained for."""

import time
from collections.abc import Callable, Iterator
from pathlib import Path

import torch
import torch.distributed as dist

from scaling.rank import passes
from scaling.rank.clock import most_of_all_ranks
from scaling.rank.probes import link
from scaling.rank.sources.factory.trainer import Trainer
from scaling.record.result import Diagnosis, Window
from scaling.record.spec import Spec

BUDGET_SHARE = 0.47  # of warm-up and timed steps. The rest of the half is for a pass that overruns
PASS_SHARE, LEAD_IN_SHARE = 0.3, 0.1  # of the budget. The all-reduce sweep has what the passes leave
MOST_STEPS = 40
MOST_KEPT_BATCHES, MOST_KEPT_NUMBERS = 64, 1 << 26  # a DataLoader's batch holds a file open for each of its tensors
TRACED_STEPS = 3


def diagnose(
    trainer: Trainer, window: Window, spec: Spec, device: torch.device, on_step: Callable[[], None]
) -> Diagnosis | None:
    """None where the launch was too short to pay for a step in each pass."""
    start = time.perf_counter()
    step_s = most_of_all_ranks(round(1e9 * window.window_s / len(window.step_s)), device) / 1e9
    budget_steps = BUDGET_SHARE * (len(window.step_s) + (window.warmup_steps or 0))
    if budget_steps < 2:
        return None
    numbers = most_of_all_ranks(trainer.feed.first_batch_numbers, device)
    most_kept = max(1, min(MOST_KEPT_BATCHES, MOST_KEPT_NUMBERS // max(1, numbers)))
    steps = max(1, min(MOST_STEPS, int(PASS_SHARE * budget_steps), most_kept // spec.training.accumulation))

    # A loader has got ahead while the result was stored.
    for _ in range(most_of_all_ranks(min(trainer.feed.prefetched(), int(LEAD_IN_SHARE * budget_steps)), device)):
        trainer.step()
        on_step()
    trainer.feed.reset_totals()
    together, batches = passes.as_timed(trainer, steps, most_kept, spec, device, on_step)
    work = {**trainer.feed.work, "samples": float(trainer.feed.samples)}
    alone, buckets = passes.alone(trainer, steps, batches, spec, device, on_step)

    all_reduce = []
    if dist.get_world_size() > 1:
        trainer.optimizer.zero_grad()
        left_s = budget_steps * step_s - most_of_all_ranks(round(1e9 * (time.perf_counter() - start)), device) / 1e9
        all_reduce = link.sweep(sum(bucket.bytes for bucket in buckets), left_s, device)
    return Diagnosis(together, alone, work, buckets, all_reduce, time.perf_counter() - start)


def save_trace(trainer: Trainer, path: Path, device: torch.device, on_step: Callable[[], None]) -> None:
    for _ in traced_steps(path, device):
        trainer.step()
        on_step()


def traced_steps(path: Path, device: torch.device) -> Iterator[None]:
    """Take a step for each item. The trace is in Chrome's format, with the marks that HolisticTraceAnalysis wants."""
    path.parent.mkdir(exist_ok=True)
    kinds = torch.profiler.ProfilerActivity
    with torch.profiler.profile(
        activities=[kinds.CPU, kinds.CUDA] if device.type == "cuda" else [kinds.CPU],
        schedule=torch.profiler.schedule(wait=0, warmup=1, active=TRACED_STEPS, repeat=1),
        on_trace_ready=lambda profiler: profiler.export_chrome_trace(str(path)),
    ) as profiler:
        for _ in range(1 + TRACED_STEPS):
            yield
            profiler.step()
