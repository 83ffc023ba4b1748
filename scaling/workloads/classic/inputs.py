"""Random batches that wait on the device, as in the suites' sources: a step's time is the model's alone."""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from scaling.workloads.contract import Context, Workload

# The pool of batches is as large as these allow, and has at least one batch.
MAX_POOL_NUMBERS = 2**22
MAX_POOL_BATCHES = 1000

# The learning rates are tiny, which changes no step's work. With a real rate, a model would learn its few batches by
# heart, and the gradients would shrink to denormal numbers, which slow a CPU.
SGD = functools.partial(torch.optim.SGD, lr=1e-5, momentum=0.9)
ADAM = functools.partial(torch.optim.Adam, lr=1e-7)
ADADELTA = functools.partial(torch.optim.Adadelta, lr=1e-4)
RMSPROP = functools.partial(torch.optim.RMSprop, lr=1e-7)
FUSED = (torch.optim.SGD, torch.optim.Adam)  # Adadelta and RMSprop have no fused form.

RandomTensor = Callable[[int], Tensor]  # draws a tensor for a batch of this size


def normal(*shape: int) -> RandomTensor:
    """Return a function that draws a batch of normally distributed samples, each of this shape."""
    return lambda batch_size: torch.randn(batch_size, *shape)


def indices(count: int, *shape: int) -> RandomTensor:
    """Return a function that draws a batch of random integers below `count`, with this shape for each sample."""
    return lambda batch_size: torch.randint(count, (batch_size, *shape))


def synthetic_workload(
    ctx: Context,
    model: nn.Module,
    inputs: RandomTensor,
    targets: RandomTensor,
    optimizer: functools.partial[Any] = SGD,
    criterion: Callable[[Any, Tensor], Tensor] = nn.functional.cross_entropy,
    samples_per_epoch: int | None = None,
) -> Workload:
    """Return the workload that trains `model` on a pool of random batches, which stay on the device."""

    def draw_batch() -> tuple[Tensor, Tensor]:
        return inputs(ctx.batch_size).to(ctx.device), targets(ctx.batch_size).to(ctx.device)

    def loss(wrapped_model: nn.Module, batch: tuple[Tensor, Tensor]) -> Tensor:
        batch_inputs, batch_targets = batch
        return criterion(wrapped_model(batch_inputs), batch_targets)

    torch.manual_seed(ctx.seed + 1 + ctx.rank)  # each rank gets other batches
    first_inputs, first_targets = draw_batch()
    pool_size = min(MAX_POOL_BATCHES, MAX_POOL_NUMBERS // first_inputs.numel())
    batches = [(first_inputs, first_targets)]
    while len(batches) < pool_size:
        batches.append(draw_batch())

    # Under fp16, an optimizer that is not fused waits for the GPU in each step.
    if ctx.device.type == "cuda" and optimizer.func in FUSED:
        optimizer = functools.partial(optimizer, fused=True)
    return Workload(model, _Pool(batches), loss, optimizer, samples_per_epoch=samples_per_epoch, synthetic=True)


class _Pool:
    """Cycles through some batches for ever. It has no length, which would be taken for that of an epoch."""

    def __init__(self, batches: list[tuple[Tensor, Tensor]]) -> None:
        self._batches = batches

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:
        return itertools.cycle(self._batches)
