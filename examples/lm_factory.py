"""The model of lm.py as a factory, so that the study chooses its strategy.

python -m scaling.run -m gpus=1,2 strategy=ddp,fsdp model=custom model.factory=examples/lm_factory.py:build
"""

import torch
import torch.nn.functional as F
from lm import Gpt, generated_text
from torch import Tensor, nn
from torch.utils.data import DataLoader, DistributedSampler

from scaling.workloads import Context, Workload

TEXT_TOKENS = 2**20


def loss(model: nn.Module, batch: list[Tensor]) -> Tensor:
    """Return the mean cross-entropy of the model's predictions of the next token."""
    inputs, targets = batch
    return F.cross_entropy(model(inputs).flatten(0, 1).float(), targets.flatten())


def build(ctx: Context, width: int = 256, layers: int = 4, context: int = 64, clip_norm: float = 1.0) -> Workload:
    """Return the workload that trains a GPT of this size on generated text."""
    sequences = max(TEXT_TOKENS // context, ctx.batch_size * ctx.world_size)  # at least a batch for each rank
    text = generated_text(sequences, context)
    sampler: DistributedSampler[Tensor] = DistributedSampler(text, ctx.world_size, ctx.rank, seed=ctx.seed)
    return Workload(
        model=Gpt(width, layers, context),
        batches=DataLoader(text, ctx.batch_size, sampler=sampler, drop_last=True),
        loss=loss,
        optimizer=lambda parameters: torch.optim.AdamW(parameters, lr=1e-3, fused=True),
        work=lambda batch: {"tokens": batch[0].numel()},
        clip_norm=clip_norm,
        samples_per_epoch=len(text),
        synthetic=True,
    )
