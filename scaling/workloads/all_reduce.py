"""Workloads for the all-reduce: the doctor's, which checks a sum over all ranks, and `model=link`."""

import functools

import torch
import torch.distributed as dist
from torch import nn

from scaling.errors import UsageError
from scaling.workloads.contract import Context, Workload

FLOAT_BYTES = 4
CHECKED_BYTES = 2**20


def build(ctx: Context) -> Workload:
    """Check that an all-reduce over all ranks gives the right sum, and return a trivial workload."""
    values = torch.full((CHECKED_BYTES // FLOAT_BYTES,), ctx.rank + 1.0, device=ctx.device)
    dist.all_reduce(values)
    expected_sum = ctx.world_size * (ctx.world_size + 1) / 2  # 1 + 2 + ... + world_size
    if not bool((values == expected_sum).all()):
        raise UsageError("The all-reduce gave a wrong sum. Try NCCL_P2P_DISABLE=1, and tell the cluster's admin.")
    batches = [torch.ones(ctx.batch_size, 8)]
    return Workload(nn.Linear(8, 1), batches, lambda model, batch: model(batch).square().mean(), synthetic=True)


class _Gradients(nn.Module):
    """A model that computes next to nothing, and has a gradient of `numbers` floats to send."""

    def __init__(self, numbers: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(numbers))

    def forward(self, batch: torch.Tensor) -> torch.Tensor:
        """Return a scalar that depends on every weight, so that each gets a gradient."""
        return self.weight.sum() * batch.mean()


def build_link(ctx: Context, *, megabytes: float) -> Workload:
    """Return a workload whose step does little but all-reduce `megabytes` of gradients, to measure the link."""
    is_number = isinstance(megabytes, int | float) and not isinstance(megabytes, bool)
    if not is_number or not 0.001 <= megabytes <= 1000:
        raise UsageError(f"model.megabytes={megabytes}, but it must be a number from 0.001 to 1,000.")
    model = _Gradients(int(megabytes * 1e6) // FLOAT_BYTES)
    batches = [torch.ones(ctx.batch_size)]
    optimizer = functools.partial(torch.optim.SGD, lr=0.0, fused=ctx.device.type == "cuda")
    return Workload(model, batches, lambda model, batch: model(batch), optimizer, synthetic=True)
