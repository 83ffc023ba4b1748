"""What some of PyTorch's own layers and optimizers need before they work under `fully_shard`."""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributed.tensor import DTensor

from scaling import torch_private
from scaling.rank.patching import wrap


def keep_recurrent_weights_in_place(model: nn.Module) -> None:
    """Stop recurrent layers from moving their weights into one buffer for cuDNN.

    FSDP would go on filling the buffers that they left, so the layers would keep their first weights for ever. cuDNN
    now copies the weights in each call, as it does under autocast in any case.
    """
    warnings.filterwarnings("ignore", "RNN module weights are not part of single contiguous chunk")
    for layer in model.modules():
        if isinstance(layer, nn.RNNBase):
            vars(layer)["flatten_parameters"] = _do_nothing


def normalise_in_float32(model: nn.Module) -> None:
    """Make batch and instance norms compute with float32 weights.

    FSDP casts their weights to 16 bits but leaves their running statistics in float32, and the two must match.
    """
    for layer in model.modules():
        if torch_private.is_batch_or_instance_norm(layer):
            vars(layer)["forward"] = functools.partial(_with_float32_weights, layer, layer.forward)


@functools.cache
def fuse_optimizers_on_shards() -> None:
    """Make the fused optimizers that have no rule for sharded tensors work on each rank's own shards."""
    for kernel in torch_private.FUSED_KERNELS_WITHOUT_SHARDING_RULE:
        wrap(torch, kernel, _on_local_shards)


def _do_nothing() -> None:
    pass


def _with_float32_weights(layer: nn.Module, forward: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """Run a layer's `forward` with float32 copies in the place of its weights, and then put the weights back."""
    weights = torch_private.parameter_table(layer)
    gathered = {name: weight for name, weight in weights.items() if weight is not None}
    weights.update({name: weight.float() for name, weight in gathered.items()})
    try:
        return forward(x)
    finally:
        weights.update(gathered)


def _on_local_shards(kernel: Callable[..., None], *tensor_lists: list[Tensor], **options: Any) -> None:
    """Call a fused optimizer's kernel with each sharded tensor replaced by this rank's shard of it.

    An update is element by element, so a shard's update needs nothing from the other ranks.
    """
    shard_lists = []
    for tensors in tensor_lists:
        shard_lists.append([tensor.to_local() if isinstance(tensor, DTensor) else tensor for tensor in tensors])
    kernel(*shard_lists, **options)
