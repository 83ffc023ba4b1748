"""The model of lm.py as a factory, so that the study chooses its strategy.

python -m scaling.run -m gpus=1,2 strategy=ddp,fsdp model=custom model.factory=examples/lm_factory.py:build
"""

import torch
import torch.nn.functional as F
from lm import Gpt, generated_text
from torch import Tensor, nn
from torch.utils.data import DataLoader, DistributedSampler

from scaling.workloads import Context, Workload


def loss(model: nn.Module, batch: list[Tensor]) -> Tensor:
    return F.cross_entropy(model(batch[0]).flatten(0, 1).float(), batch[1].flatten())


def build(ctx: Context, width: int = 256, layers: int = 4, context: int = 64, clip_norm: float = 1.0) -> Workload:
    text = generated_text(max(2**20 // context, ctx.batch_size * ctx.world_size), context)
    sampler: DistributedSampler[Tensor] = DistributedSampler(text, ctx.world_size, ctx.rank, seed=ctx.seed)
    return Workload(
        Gpt(width, layers, context),
        DataLoader(text, ctx.batch_size, sampler=sampler, drop_last=True),
        loss,
        lambda parameters: torch.optim.AdamW(parameters, lr=1e-3, fused=True),
        lambda batch: {"tokens": batch[0].numel()},
        clip_norm=clip_norm,
        samples_per_epoch=len(text),
        synthetic=True,
    )
