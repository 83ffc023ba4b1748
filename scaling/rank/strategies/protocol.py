"""What the trainer needs of a strategy, and the state that a rank holds under any."""

import contextlib
import inspect
from collections.abc import Callable, Iterable
from typing import Any, Protocol

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer

from scaling import torch_private
from scaling.record.result import Traffic

MakeOptimizer = Callable[[list[nn.Parameter]], Optimizer]


class Strategy(Protocol):
    """A way for ranks to share the training of a model. Its constructor wraps the model and puts it on the device."""

    model: nn.Module  # The wrapped model, which the loss calls.
    module: nn.Module  # The workload's own model, inside the wrapper.
    ddp: DistributedDataParallel | None = None

    @property
    def parameters(self) -> list[nn.Parameter]:
        """The model's parameters that are trained."""
        return [parameter for parameter in self.module.parameters() if parameter.requires_grad]

    def optimizer(self, make: MakeOptimizer) -> Optimizer:
        """Return the optimizer for the trained parameters, which `make` builds from a list of them."""
        return make(self.parameters)

    def forward_pass(self) -> contextlib.AbstractContextManager[Any]:
        """Return the context in which the loss is computed under autocast."""
        return contextlib.nullcontext()

    def after_first_step(self) -> None:
        """Do what the strategy needs once, after the first step. It may wait for the device."""
        return

    def own_state(self) -> list[torch.Tensor]:
        """Return the tensors that the strategy keeps from step to step, beside the model's and the optimizer's."""
        return []

    def accumulating(self) -> contextlib.AbstractContextManager[Any]:
        """Return the context for each batch of a step but the last, in which gradients only add up."""

    def clip(self, parameters: list[nn.Parameter], norm: float) -> None:
        """Clip the gradients by the norm of the whole gradient, on however many ranks its parts are."""
        nn.utils.clip_grad_norm_(parameters, norm)

    def traffic(self) -> Traffic | None:
        """Return the collectives of a training step, or None if DDP's all-reduce of the gradients is the only one."""
        return None

    def check(self) -> None:
        """Raise UsageError if one of the strategy's settings took no effect. It is called after the timed steps."""
        return


def local_optimizer(optimizer: Optimizer) -> Optimizer:
    """Return the optimizer that holds this rank's state: the one inside ZeRO's wrapper, or else the given one."""
    return getattr(optimizer, "optim", optimizer)


def arguments_of(optimizer: Optimizer) -> dict[str, Any]:
    """Return the keyword arguments with which to make another optimizer of the same class and settings."""
    accepted = inspect.signature(type(optimizer)).parameters
    return {name: value for name, value in optimizer.defaults.items() if name in accepted}


def state_bytes(weights: Iterable[torch.Tensor], optimizers: Iterable[Optimizer]) -> int:
    """Return the bytes that this rank holds of the weights, their gradients and the optimizers' state."""
    held: list[Any] = []
    for weight in weights:
        held += [weight, weight.grad]
    for optimizer in optimizers:
        for weight_state in local_optimizer(optimizer).state.values():
            held += weight_state.values()
    distinct_tensors = {id(value): value for value in held if isinstance(value, torch.Tensor)}
    return sum(_local_bytes(tensor) for tensor in distinct_tensors.values())


def _local_bytes(tensor: torch.Tensor) -> int:
    """Return the bytes of a tensor that this rank holds: its shard if it is sharded, and its values if it is sparse."""
    shard = torch_private.local_shard(tensor)
    if shard.is_sparse:
        return torch_private.sparse_values(shard).nbytes
    return shard.nbytes
