"""Matrix products with a large weight on the CPU, through oneDNN."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from scaling import torch_private

LARGE_WEIGHT_BYTES = 4 * 2**20


def is_worth_packing(weight: Tensor) -> bool:
    """Return whether products with this weight should go through oneDNN, which can rearrange (pack) it once.

    That pays for a large fp32 weight on the CPU, where a small batch would wait for BLAS to pack it in every frame.
    """
    has_onednn = torch.backends.mkldnn.is_available() and torch.backends.mkldnn.enabled
    is_large = weight.dtype == torch.float32 and weight.nbytes >= LARGE_WEIGHT_BYTES
    return bool(weight.is_cpu and is_large and has_onednn and not torch.is_autocast_enabled("cpu"))


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return x @ weight.T + bias, outside autograd."""
    if not is_worth_packing(weight):
        return nn.functional.linear(x, weight, bias)
    return torch_private.onednn_linear(x, weight, bias)


def repeated_linear(weight: Tensor, batch: int) -> Callable[[Tensor], Tensor]:
    """Return the function x -> x @ weight.T, to be called in each frame, outside autograd.

    A large weight is put once into the order in which oneDNN reads it, which at a batch of 8 halves a product's time.
    """
    if not is_worth_packing(weight):
        return lambda x: nn.functional.linear(x, weight)
    packed = torch_private.onednn_pack_weight(weight.contiguous(), batch)
    return lambda x: torch_private.onednn_linear(x, packed, None)
