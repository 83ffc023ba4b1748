"""The doctor's workload: it checks that a sum over all ranks comes out right, and then trains a token model."""

import torch
import torch.distributed as dist
from torch import nn

from scaling.errors import UsageError
from scaling.workloads.contract import Context, Workload


def build(ctx: Context) -> Workload:
    values = torch.full((2**18,), ctx.rank + 1.0, device=ctx.device)  # 1 MiB
    dist.all_reduce(values)
    if not bool((values == ctx.world_size * (ctx.world_size + 1) / 2).all()):
        raise UsageError("The all-reduce gave a wrong sum. Try NCCL_P2P_DISABLE=1, and tell the cluster's admin.")
    batches = [torch.ones(ctx.batch_size, 8)]
    return Workload(nn.Linear(8, 1), batches, lambda model, batch: model(batch).square().mean(), synthetic=True)
