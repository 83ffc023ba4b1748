"""Random batches that wait on the device, as in the suites' sources: a step's time is the model's alone."""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from scaling.workloads.contract import Context, Workload

POOL_NUMBERS, MOST_BATCHES = 1 << 22, 1000

# A rate changes no step's work. With a real one, a model would learn its few batches by heart, and the gradients would
# shrink to denormal numbers, which slow a CPU.
SGD = functools.partial(torch.optim.SGD, lr=1e-5, momentum=0.9)
ADAM = functools.partial(torch.optim.Adam, lr=1e-7)
ADADELTA = functools.partial(torch.optim.Adadelta, lr=1e-4)
RMSPROP = functools.partial(torch.optim.RMSprop, lr=1e-7)

Draw = Callable[[tuple[int, ...]], Tensor]  # from (batch,) to a tensor that starts with it


def normal(*shape: int) -> Draw:
    return lambda batch: torch.randn(*batch, *shape)


def indices(count: int, *shape: int) -> Draw:
    return lambda batch: torch.randint(count, (*batch, *shape))


def synthetic_workload(
    ctx: Context,
    model: nn.Module,
    inputs: Draw,
    targets: Draw,
    optimizer: Callable[..., torch.optim.Optimizer] = SGD,
    criterion: Callable[[Any, Tensor], Tensor] = nn.functional.cross_entropy,
    samples_per_epoch: int | None = None,
) -> Workload:
    def batch() -> tuple[Tensor, Tensor]:
        return inputs((ctx.batch_size,)).to(ctx.device), targets((ctx.batch_size,)).to(ctx.device)

    torch.manual_seed(ctx.seed + 1 + ctx.rank)
    first = batch()
    batches = [first, *(batch() for _ in range(min(MOST_BATCHES, POOL_NUMBERS // first[0].numel()) - 1))]
    return Workload(
        model,
        _Pool(batches),
        lambda model, batch: criterion(model(batch[0]), batch[1]),
        functools.partial(fused, optimizer) if ctx.device.type == "cuda" and optimizer in (SGD, ADAM) else optimizer,
        samples_per_epoch=samples_per_epoch,
        synthetic=True,
    )


def fused(kind: Callable[..., torch.optim.Optimizer], parameters: list[nn.Parameter]) -> torch.optim.Optimizer:
    """Under fp16, any other optimizer waits for the GPU in each step. Adadelta and RMSprop have no fused form."""
    optimizer = kind(parameters, fused=True)
    if kind is SGD:  # whose momentum would be uninitialised memory if an overflow skipped its first step
        for parameter in parameters:
            optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
    return optimizer


class _Pool:
    """Without a length, which would be taken for that of an epoch."""

    def __init__(self, batches: list[tuple[Tensor, Tensor]]) -> None:
        self._batches = batches

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:
        return itertools.cycle(self._batches)
