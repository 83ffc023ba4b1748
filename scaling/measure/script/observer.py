"""What a script's training loop does, as far as PyTorch's hooks show it. They only look, and change no result."""

import functools
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from torch.nn.modules.module import register_module_forward_pre_hook
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.utils.data.dataloader import _BaseDataLoaderIter
from torch.utils.hooks import RemovableHandle

from scaling.workloads.eager import uncompiled

UNSIZED = 0  # a batch in which no tensor was found


@dataclass(frozen=True)
class Step:
    batches: list[int]  # the samples of each backward pass
    skipped: bool  # by a GradScaler, after an overflow


class Observer:
    """A step ends when the optimizer that stepped first does so again. A batch is what the model was last given
    before a backward pass, and the model is the first module with weights to train that the script calls.
    """

    def __init__(self, batch_dim: int | None, on_step: Callable[[Step], None]) -> None:
        self._batch_dim, self._on_step = batch_dim, on_step
        self.model: nn.Module | None = None
        self.optimizers: list[Optimizer] = []
        self.autocast_dtypes: set[torch.dtype] = set()
        self.mark: Callable[[str], None] | None = None  # is told as each phase ends
        self.wait_s, self.loaded, self.restarts, self.prefetch_batches = 0.0, 0, 0, 0
        self.evaluations, self.calls_per_batch = 0, 1
        self._hook: RemovableHandle | None = None
        self._latest: int | None = None  # the size of a batch that awaits its backward pass
        self._calls, self._in_backward = 0, False
        self._turns: list[list[int]] = [[]]  # this step's batches, cut wherever any optimizer stepped

    def install(self) -> None:
        register_optimizer_step_post_hook(uncompiled(lambda optimizer, args, kwargs: self._stepped(optimizer)))
        # PyTorch has no hook for these.
        wrap(torch.autograd, "backward", self._backward)
        wrap(torch.GradScaler, "step", self._scaled_step)
        wrap(_BaseDataLoaderIter, "__next__", self._next_batch)
        wrap(torch.autocast, "__enter__", self._autocast)
        wrap(DistributedDataParallel, "__init__", self._wrapped_in_ddp)
        self._look_for_model()

    def reset_totals(self) -> None:
        self.wait_s, self.loaded, self.restarts, self.evaluations, self.calls_per_batch = 0.0, 0, 0, 0, 1

    @property
    def parameters(self) -> list[torch.Tensor]:
        """From the optimizers, since the model that is seen may be only a part on one rank and the whole on two."""
        groups = (group for optimizer in self.optimizers for group in optimizer.param_groups)
        return list({id(p): p for group in groups for p in group["params"] if p.requires_grad}.values())

    @property
    def uses_ddp(self) -> bool:
        return self.model is not None and any(isinstance(m, DistributedDataParallel) for m in self.model.modules())

    def _look_for_model(self) -> None:
        if self._hook:
            self._hook.remove()
        self.model, self._latest, self._calls = None, None, 0
        self._hook = register_module_forward_pre_hook(uncompiled(self._found))

    def _found(self, module: nn.Module, args: Any) -> None:
        if self.model or not torch.is_grad_enabled() or not any(p.requires_grad for p in module.parameters()):
            return
        # At once: a global hook slows every layer, and torch.compile would build it into its graphs.
        assert self._hook
        self._hook.remove()
        # Not the module's own method, which TorchScript refuses.
        self.model = module
        self._hook = nn.Module.register_forward_hook(module, uncompiled(self._called), with_kwargs=True)

    def _called(self, module: nn.Module, args: Any, kwargs: Any, output: Any) -> None:
        if self._in_backward or module is not self.model:  # checkpointing runs it again, and a copy keeps its hooks
            return
        if torch.is_grad_enabled():
            self._latest, self._calls = self._size((args, kwargs)), self._calls + 1
        elif not module.training:
            self.evaluations += 1

    def _size(self, inputs: Any) -> int:
        dim = self._batch_dim
        return UNSIZED if dim is None else next((t.shape[dim] for t in _tensors(inputs) if t.ndim > dim), UNSIZED)

    def _backward(self, backward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if self._in_backward:
            return backward(*args, **kwargs)
        if self._latest is not None or not self._turns[-1]:
            self._count_batch()
        self._tell("forward")
        self._in_backward = True
        try:
            return backward(*args, **kwargs)
        finally:
            self._in_backward = False
            self._tell("backward")

    def _count_batch(self) -> None:
        self._turns[-1].append(self._latest or UNSIZED)
        self.calls_per_batch = max(self.calls_per_batch, self._calls)
        self._latest, self._calls = None, 0

    def _stepped(self, optimizer: Optimizer, skipped: bool = False) -> None:
        if self._latest is not None and not self._turns[-1]:  # its gradients came from torch.autograd.grad
            self._count_batch()
        turns = [turn for turn in self._turns if turn]
        if optimizer not in self.optimizers and (turns or self.optimizers):
            self.optimizers.append(optimizer)
        if not turns:  # a second optimizer on the same gradients, or a wrapper's step around the real one
            return
        if optimizer is not self.optimizers[0]:
            self._turns = [*turns, []]
            return
        self._turns = [[]]
        # A GAN's optimizers take turns on one batch, and one of them may go over it twice.
        batches = min([turn for turn in turns if UNSIZED not in turn] or turns, key=len)
        if UNSIZED in batches and self._batch_dim is not None:
            self._look_for_model()
        self._tell("optimizer")
        self._on_step(Step(batches, skipped))

    def _scaled_step(self, step: Callable[..., Any], scaler: Any, optimizer: Optimizer, *args: Any, **kw: Any) -> Any:
        result = step(scaler, optimizer, *args, **kw)
        self._stepped(optimizer, skipped=True)  # it has no batch left to count if the optimizer's hook has run
        return result

    def _next_batch(self, next_batch: Callable[..., Any], loader: Any) -> Any:
        if threading.current_thread() is not threading.main_thread():  # that one is not kept waiting
            return next_batch(loader)
        self._tell("between")
        start = time.perf_counter()
        try:
            batch = next_batch(loader)
        except StopIteration:
            self.restarts += 1
            raise
        finally:
            self.wait_s += time.perf_counter() - start
            self._tell("input")
        self.loaded += 1
        self.prefetch_batches = loader._num_workers * (getattr(loader, "_prefetch_factor", 0) or 0)
        return batch

    def _autocast(self, enter: Callable[..., Any], autocast: Any) -> Any:
        result = enter(autocast)
        if autocast._enabled and torch.is_grad_enabled():
            self.autocast_dtypes.add(autocast.fast_dtype)
        return result

    def _wrapped_in_ddp(self, initialise: Callable[..., Any], *args: Any, **kwargs: Any) -> None:
        initialise(*args, **kwargs)
        if not self.optimizers:  # a call before now only tried the model out
            self._look_for_model()

    def _tell(self, phase: str) -> None:
        if self.mark:
            self.mark(phase)


def wrap(owner: Any, name: str, around: Callable[..., Any]) -> None:
    """From now on, a call of that attribute is `around(the original, ...)`."""
    original, around = getattr(owner, name), uncompiled(around)

    @functools.wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return around(original, *args, **kwargs)

    setattr(owner, name, wrapper)


def _tensors(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _tensors(item)
    elif hasattr(value, "__dataclass_fields__"):
        yield from _tensors([getattr(value, name, None) for name in value.__dataclass_fields__])
