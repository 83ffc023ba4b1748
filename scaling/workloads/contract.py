"""The door through which every model comes in: `build(ctx, **args) -> Workload`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any

import torch
from torch import nn

if TYPE_CHECKING:
    from scaling.data.subset import Subset


@dataclass(frozen=True, kw_only=True)
class Context:
    """What a factory knows of its rank."""

    rank: int
    world_size: int
    batch_size: int  # samples that this rank takes in one forward pass
    device: torch.device
    seed: int  # the same on every rank; torch, NumPy and `random` are already seeded with it
    accumulation: int = 1  # batches per optimizer step
    warmup: int = 0  # optimizer steps before the timed ones; under warmup=auto, the least
    loader_workers: int = 0  # for a DataLoader's num_workers
    subset: "Subset | None" = None  # the `data` group's clips, for the built-in speech models
    decoded_file: str | None = None  # under data.cache=true, their decoded audio
    epochs: int | None = None  # set when whole passes are timed: the batches should then end after one
    cuda_graphs: bool = False  # tune.cuda_graphs
    held_out: float | None = None  # under scaling.converge: the share of the data to keep for evaluation


@dataclass(frozen=True)
class Workload:
    """What a factory returns: a model, its batches, and how to train it on them."""

    # Moved to the device, and wrapped as the strategy needs. One that is too large for the host can be on "meta".
    model: nn.Module
    # This rank's batches, iterated again when they end. Their tensors are moved to the device.
    batches: Iterable[Any]
    # (the wrapped model, a batch) -> the mean loss over the batch. It runs under autocast, and must call that model.
    loss: Callable[[nn.Module, Any], torch.Tensor]
    # An optimizer, or a function from the parameters to one. By default, fused AdamW at 1e-4.
    optimizer: torch.optim.Optimizer | Callable[[list[nn.Parameter]], torch.optim.Optimizer] | None = None
    # A batch's work in other units, such as {"tokens": 4096}; "flops", of forward and backward, gives the MFU.
    # It is given the batch before its move to the device.
    work: Callable[[Any], Mapping[str, float]] | None = None
    _: KW_ONLY
    # The samples in a batch, where that is not the first dimension of its tensors.
    samples: Callable[[Any], int] | None = None
    # Gradients are clipped to this norm.
    clip_norm: float | None = None
    # The size of the whole data set, from which the time per epoch is derived.
    samples_per_epoch: int | None = None
    # Labels every output "synthetic data".
    synthetic: bool = False
    # Says that the model heeded ctx.cuda_graphs.
    cuda_graphs: bool = False
    # Where the sizes of the batches are known ahead: (first step, steps) -> by how much their batches are larger than
    # the data's mean, as 0.02 for 2%. `auto` then places the timed steps where that is least.
    imbalance: Callable[[int, int], float] | None = None
    # The modules that are sharded, and checkpointed, one by one. By default, the large members of the model's lists.
    units: Sequence[nn.Module] | None = None
    # For a model on "meta": gives one module's own weights their first values. By default, its reset_parameters().
    initialize: Callable[[nn.Module], object] | None = None
    # For scaling.converge: the model -> one number, or several by name, lower being better. Every rank calls it, in
    # eval mode and without gradients.
    evaluate: Callable[[nn.Module], float | torch.Tensor | Mapping[str, float]] | None = None
