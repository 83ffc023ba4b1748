"""Small workloads, and a bare DDP loop to hold ours against. `torchrun models.py FILE DEVICE` takes one bare step."""

import dataclasses
import itertools
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from scaling.workloads import Context, Workload


def mlp(ctx: Context, width: int = 16, stamp: str | None = None) -> Workload:
    """With `stamp`, it writes the time of its first step there."""
    model = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, width))
    batches = [(torch.randn(ctx.batch_size, width), torch.randint(width, (ctx.batch_size,))) for _ in range(64)]

    def loss(model: nn.Module, batch: Any) -> torch.Tensor:
        if stamp and not Path(stamp).exists():
            Path(stamp).write_text(str(time.time()))
        return nn.functional.cross_entropy(model(batch[0]), batch[1])

    return Workload(model, batches, loss, synthetic=True)


def bare_loop(
    workload: Workload, model: DistributedDataParallel, optimizer: torch.optim.Optimizer, device: torch.device
) -> Callable[[int], None]:
    """A function that takes some steps, and records nothing."""
    batches = itertools.cycle(workload.batches)

    def train(steps: int) -> None:
        for inputs, labels in itertools.islice(batches, steps):
            optimizer.zero_grad()
            batch = (inputs.to(device, non_blocking=True), labels.to(device, non_blocking=True))
            workload.loss(model, batch).backward()
            optimizer.step()

    return train


def speech(ctx: Context, slow_rank_s: float = 0.0, storage_s: float = 0.0, **keys: Any) -> Workload:
    """DeepSpeech2, with a cause that sets in from two ranks on."""
    from scaling.workloads import ds2  # here, or the bare step below would pay for the import

    real = ds2.build(ctx, **keys)

    def batches() -> Iterator[Any]:
        for batch in real.batches:
            time.sleep(storage_s * (ctx.world_size > 1))
            yield batch

    def loss(model: torch.nn.Module, batch: Any) -> torch.Tensor:
        time.sleep(slow_rank_s * (ctx.rank == 1))
        return real.loss(model, batch)

    return dataclasses.replace(real, batches=batches(), loss=loss)


class _SlowRows(torch.utils.data.Dataset[torch.Tensor]):
    def __init__(self, seconds: float) -> None:
        self._seconds = seconds

    def __len__(self) -> int:
        return 100_000

    def __getitem__(self, index: int) -> torch.Tensor:
        time.sleep(self._seconds)
        return torch.full((512,), index % 7.0)


def fed(ctx: Context, load_s: float = 0.0, compute_s: float = 0.02) -> Workload:
    """Sleeps for each sample, in its loader and in its step, and has 1 MB of gradients."""
    batches = torch.utils.data.DataLoader(_SlowRows(load_s), ctx.batch_size, num_workers=ctx.loader_workers)

    def loss(model: nn.Module, batch: torch.Tensor) -> torch.Tensor:
        time.sleep(compute_s * len(batch))
        return nn.functional.mse_loss(model(batch), batch)

    return Workload(nn.Linear(512, 512), batches, loss, synthetic=True)


def digits(ctx: Context) -> Workload:
    """scikit-learn's handwritten digits, of which a fifth is kept for the loss to reach."""
    from sklearn.datasets import load_digits

    images, labels = (torch.tensor(part) for part in load_digits(return_X_y=True))
    order = torch.randperm(len(labels), generator=torch.Generator().manual_seed(0))
    images, labels, kept = images[order].float() / 16, labels[order], len(labels) // 5
    model = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 10))
    generator = torch.Generator().manual_seed(ctx.seed + 1000 * ctx.rank)
    draws = (torch.randint(kept, len(labels), (ctx.batch_size,), generator=generator) for _ in itertools.count())

    def loss(model: nn.Module, batch: Any) -> torch.Tensor:
        return nn.functional.cross_entropy(model(batch[0]), batch[1])

    return Workload(
        model,
        ((images[draw], labels[draw]) for draw in draws),
        loss,
        torch.optim.Adam(model.parameters(), lr=1e-3),
        evaluate=lambda model: loss(model, (images[:kept].to(ctx.device), labels[:kept].to(ctx.device))),
    )


if __name__ == "__main__":
    dist.init_process_group("nccl" if sys.argv[2] == "cuda" else "gloo")
    context = Context(rank=0, world_size=1, batch_size=32, device=torch.device(sys.argv[2]), seed=0)
    work = mlp(context, stamp=sys.argv[1])
    wrapped = DistributedDataParallel(work.model.to(context.device), gradient_as_bucket_view=True)
    bare_loop(work, wrapped, torch.optim.AdamW(wrapped.parameters(), lr=1e-4, fused=True), context.device)(1)
    dist.destroy_process_group()
