"""A model whose computing on the sandbox's GPUs is known: there, torch.cuda._sleep(n) takes exactly n ns.

Like a transformer, it has equal blocks, and an embedding outside them that has weights but computes next to nothing.
"""

from typing import Any

import torch
from torch import Tensor, nn

from scaling.workloads import Context, Workload

BLOCKS = 4
WEIGHT_BYTES = 30_000_000  # of each block, and of the embedding. Each fills one of DDP's buckets.
FORWARD_S = 0.025  # of one block, for one sample. Backward takes twice as long.


class _Sleep(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, sample_s: float) -> Tensor:
        ctx.save_for_backward(weight)
        ctx.nanoseconds = round(1e9 * sample_s * len(x))
        torch.cuda._sleep(ctx.nanoseconds)
        return x.clone()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        torch.cuda._sleep(2 * ctx.nanoseconds)
        return gradient, torch.empty_like(ctx.saved_tensors[0]), None


class _Layer(nn.Module):
    def __init__(self, sample_s: float) -> None:
        super().__init__()
        self.sample_s = sample_s
        self.weight = nn.Parameter(torch.empty(WEIGHT_BYTES // 4))

    def forward(self, x: Tensor) -> Any:
        return _Sleep.apply(x, self.weight, self.sample_s)


def build(ctx: Context) -> Workload:
    blocks = [_Layer(FORWARD_S) for _ in range(BLOCKS)]
    model = nn.Sequential(_Layer(0.0), *blocks)
    batches = [torch.ones(ctx.batch_size, 4)] * 64
    return Workload(model, batches, lambda model, batch: model(batch).mean(), units=blocks, synthetic=True)
