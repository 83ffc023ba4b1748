"""The optimizer of `zero1`."""

from typing import Any

from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.optim import Optimizer

from scaling import torch_private
from scaling.rank.strategies.protocol import arguments_of

SET_BY_THE_SCALER = ("grad_scale", "found_inf")


def shard_optimizer(whole: Optimizer) -> Optimizer:
    """Return an optimizer of the same kind, of which this rank holds only its share of the state."""
    sharded: Any = ZeroRedundancyOptimizer(whole.param_groups, type(whole), **arguments_of(whole))
    if torch_private.handles_loss_scaling(sharded.optim):
        # A fused optimizer skips an overflow on the GPU. PyTorch's wrapper hides that, so the host would wait.
        torch_private.declare_handles_loss_scaling(sharded)
        sharded.register_step_pre_hook(_pass_on_loss_scale)
    optimizer: Optimizer = sharded
    return optimizer


def _pass_on_loss_scale(sharded: Any, args: Any, kwargs: Any) -> None:
    """Copy the loss scale and the overflow flag from ZeRO's wrapper, where GradScaler puts them, to its optimizer.

    This is a hook that runs before each step of the wrapper.
    """
    for name in SET_BY_THE_SCALER:
        setattr(sharded.optim, name, getattr(sharded, name, None))
