"""What a script's training loop does, as far as PyTorch's hooks show it. They only look, and change no result."""

import contextlib
import functools
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.nn.modules.module import register_module_forward_pre_hook
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.utils.hooks import RemovableHandle

from scaling.rank import marks
from scaling.rank.inputs import Inputs, tensors_in
from scaling.rank.loaders import watch_loaders
from scaling.rank.patching import wrap
from scaling.rank.precision import note_dtype
from scaling.rank.sources.script import sharding
from scaling.workloads.eager import uncompiled

UNSIZED = 0  # a batch in which no tensor was found
TOKEN_DTYPES = (torch.int64, torch.int32)


class Batch(NamedTuple):
    samples: int
    tokens: int


@dataclass(frozen=True)
class Step:
    batches: list[int]  # the samples of each backward pass
    skipped: bool  # by a GradScaler, after an overflow
    tokens: int = 0  # in those batches, where the input is a matrix of integers


class Observer:
    """A step ends when the optimizer that stepped first does so again. A batch is what the model was last given
    before a backward pass, and the model is the first module with weights to train that the script calls.
    """

    def __init__(self, batch_dim: int | None, on_step: Callable[[Step], None], *, has_peers: bool = False) -> None:
        self._batch_dim, self._on_step = batch_dim, on_step
        self.inputs = Inputs(takes_digests=has_peers)
        self.model: nn.Module | None = None
        self.optimizers: list[Optimizer] = []
        self.autocast_dtypes: set[torch.dtype] = set()
        self.dtypes: dict[str, str] = {}  # of its recurrent layers, which autocast treats apart
        self.loaders = watch_loaders(marking=True)
        self.shape: Hashable = None  # of what the model was last given
        self.reset_totals()
        self._trained: dict[int, torch.Tensor] = {}
        self._hook: RemovableHandle | None = None
        self._given: torch.Tensor | None = None  # of the batch that awaits its backward pass
        self._counted: torch.Tensor | None = None  # and of the one before
        self._calls, self._in_backward, self._zeroed, self._just_found = 0, False, False, False
        self._turn_has_call = False
        self._others_turn: int | None = None  # the batches that another optimizer last took on its own
        self._tokens = 0  # in the input that `_given` is from
        self._turns: list[list[Batch]] = [[]]  # this step's batches, cut wherever any optimizer stepped

    def install(self) -> None:
        register_optimizer_step_post_hook(uncompiled(lambda optimizer, args, kwargs: self._stepped(optimizer)))
        # PyTorch has no hook for these.
        wrap(torch.autograd, "backward", self._backward)
        wrap(torch.GradScaler, "step", self._scaled_step)
        wrap(Optimizer, "zero_grad", self._zero_grad)
        wrap(torch.autocast, "__enter__", self._autocast)
        wrap(DistributedDataParallel, "__init__", self._wrapped_in_ddp)
        self._look_for_model()

    def reset_totals(self) -> None:
        self.calls, self.evaluations, self.calls_per_batch = 0, 0, 1
        self.shapes: set[torch.Size] = set()
        self.loaders.reset_totals()

    @property
    def parameters(self) -> list[torch.Tensor]:
        """From the optimizers, since the model that is seen may be only a part on one rank and the whole on two."""
        return list(self._trained.values())

    @property
    def modules(self) -> list[nn.Module]:
        return [] if self.model is None else list(self.model.modules())

    @property
    def ddp(self) -> DistributedDataParallel | None:
        return next((module for module in self.modules if isinstance(module, DistributedDataParallel)), None)

    @property
    def is_sharded(self) -> bool:
        return self.strategy in sharding.SHARDED

    @property
    def strategy(self) -> str | None:
        return sharding.strategy_of(self.modules, self.optimizers, self.parameters)

    def _look_for_model(self) -> None:
        found = uncompiled(self._found)

        def on_any_call(module: nn.Module, args: Any) -> None:
            if torch.is_grad_enabled():  # outside `found`, so that a compiled evaluation keeps its graph whole
                found(module, args)

        if self._hook:
            self._hook.remove()
        self.model, self._given, self._calls = None, None, 0
        self._hook = register_module_forward_pre_hook(on_any_call)

    def _found(self, module: nn.Module, args: Any) -> None:
        if self.model is not None or not any(parameter.requires_grad for parameter in module.parameters()):
            return
        # At once: a global hook slows every layer, and torch.compile would build it into its graphs.
        assert self._hook
        self._hook.remove()
        self.model, self._just_found = module, True
        # Not the module's own method, which TorchScript refuses.
        self._hook = nn.Module.register_forward_pre_hook(module, _Uncopied(self._called), with_kwargs=True)
        if isinstance(module, DistributedDataParallel):  # A rank that evaluates alone has to go past the wrapper.
            nn.Module.register_forward_pre_hook(module.module, _WithoutGradients(self._evaluated))
        for layer in module.modules():
            if isinstance(layer, nn.RNNBase):
                layer.register_forward_hook(_Uncopied(functools.partial(note_dtype, self.dtypes)))
        if self.is_sharded:
            self._watch_weights(module)
        self._called(module, args, {})  # a global hook is not shown the keywords

    def _watch_weights(self, model: nn.Module) -> None:
        """A sharding strategy may cast the weights as it gathers them, so only a layer's own call shows their dtype."""

        def note(layer: nn.Module, inputs: Any, output: Any) -> None:
            self.autocast_dtypes.update(tensor.dtype for tensor in tensors_in(output) if tensor.is_floating_point())
            hooks.pop(layer).remove()

        kinds = (nn.Linear, nn.modules.conv._ConvNd, nn.Embedding)
        layers = (layer for layer in model.modules() if isinstance(layer, kinds))
        hooks: dict[nn.Module, RemovableHandle] = {one: one.register_forward_hook(_Uncopied(note)) for one in layers}

    def _called(self, module: nn.Module, args: Any, kwargs: Any) -> None:
        if self._in_backward:  # checkpointing runs it again
            return
        if torch.is_grad_enabled():
            dim = self._batch_dim or 0
            tensors = [tensor for tensor in tensors_in((args, kwargs)) if tensor.ndim > dim]
            self._given = tensors[0] if tensors else None
            # Labels may come before the tokens, but no image or other real input does.
            first = next((tensor for tensor in tensors if tensor.ndim > 1), None)
            self._tokens = first.numel() if first is not None and first.ndim == 2 and first.dtype in TOKEN_DTYPES else 0
            self.shapes.update(() if first is None else [first.shape[:dim] + first.shape[dim + 1 :]])
            if not self._calls and not self.loaders.loaded:  # with no loader to watch, a batch is in hand by now
                marks.mark(marks.INPUT)
            self.inputs.add(tensors)
            self.shape = None if self._given is None else self._given.shape
            self.calls, self._calls, self._turn_has_call = self.calls + 1, self._calls + 1, True
        elif not module.training and not isinstance(module, DistributedDataParallel):
            self.evaluations += 1

    def _evaluated(self, module: nn.Module, args: Any) -> None:
        if not module.training and not self._in_backward:
            self.evaluations += 1

    def _backward(self, backward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if self._in_backward:
            return backward(*args, **kwargs)
        if self._calls or not self._turns[-1]:
            self._count_batch()
        self._in_backward = True
        try:
            return backward(*args, **kwargs)
        finally:
            self._in_backward = False

    def _count_batch(self) -> None:
        given, dim = self._given, self._batch_dim
        # SAM and a line search drop the gradients, and go over the same batch again.
        if not (self._turns[-1] and self._zeroed and given is not None and given is self._counted):
            samples = UNSIZED if given is None or dim is None else given.shape[dim]
            self._turns[-1].append(Batch(samples, 0 if given is None else self._tokens))
        self.calls_per_batch = max(self.calls_per_batch, self._calls)
        self._given, self._counted, self._calls, self._zeroed = None, given, 0, False

    def _zero_grad(self, zero_grad: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        self._zeroed = True
        return zero_grad(*args, **kwargs)

    def _stepped(self, optimizer: Optimizer, skipped: bool = False) -> None:
        if self._turn_has_call and not self._turns[-1]:  # its gradients came from torch.autograd.grad
            self._count_batch()
        turns = [turn for turn in self._turns if turn]
        if optimizer not in self.optimizers and (turns or self.optimizers):
            self._meet(optimizer)
        if not turns:  # a second optimizer on the same gradients, or a wrapper's step around the real one
            return
        if optimizer is not self.optimizers[0]:
            if not self._turn_has_call:  # a loss of its own, as for a temperature, which is no batch
                self._turns[-1] = []
            self._others_turn = len(self._turns[-1]) or self._others_turn
            self._turns, self._turn_has_call = [*self._turns, []], False
            return
        # A GAN's optimizers take turns on one batch, and one of them may go over it twice.
        most = 1 if isinstance(optimizer, torch.optim.LBFGS) else self._others_turn
        taken = min([turn for turn in turns if all(batch.samples for batch in turn)] or turns, key=len)[:most]
        batches, tokens = [batch.samples for batch in taken], sum(batch.tokens for batch in taken)
        if UNSIZED in batches and self._batch_dim is not None and not self._just_found:
            self._look_for_model()
        self._turns, self._counted, self._just_found, self._turn_has_call = [[]], None, False, False
        self.inputs.end_step()
        self._on_step(Step(batches, skipped, tokens))

    def _meet(self, optimizer: Optimizer) -> None:
        """One that trains all of the first one's weights on gradients of its own has replaced it."""
        # Now, since a GAN may freeze each network during the other's turn.
        self._trained |= {key: w for key, w in _weights(optimizer).items() if w.requires_grad or w.grad is not None}
        if self._turns[-1] and self.optimizers and _weights(self.optimizers[0]).keys() <= _weights(optimizer).keys():
            self.optimizers[0] = optimizer
        else:
            self.optimizers.append(optimizer)

    def _scaled_step(self, step: Callable[..., Any], scaler: Any, optimizer: Optimizer, *args: Any, **kw: Any) -> Any:
        result = step(scaler, optimizer, *args, **kw)
        self._stepped(optimizer, skipped=True)  # it has no batch left to count if the optimizer's hook has run
        return result

    def _autocast(self, enter: Callable[..., Any], autocast: Any) -> Any:
        result = enter(autocast)
        if autocast._enabled and torch.is_grad_enabled():
            self.autocast_dtypes.add(autocast.fast_dtype)
        return result

    def _wrapped_in_ddp(self, initialise: Callable[..., Any], *args: Any, **kwargs: Any) -> None:
        initialise(*args, **kwargs)
        if not self.optimizers:  # a call before now only tried the model out
            self._look_for_model()


class _Uncopied:
    """A hook that does nothing once it has been pickled or copied with its model, and then needs nothing of ours."""

    def __init__(self, hook: Callable[..., None]) -> None:
        self._hook = uncompiled(hook)

    def __call__(self, *args: Any) -> None:
        self._hook(*args)

    def __reduce__(self) -> tuple[Any, ...]:
        return getattr, (contextlib.nullcontext(), "__exit__")


class _WithoutGradients(_Uncopied):
    """A hook that only sees calls without gradients, and leaves a compiled graph whole."""

    def __call__(self, *args: Any) -> None:
        if not torch.is_grad_enabled() and not torch.compiler.is_compiling():
            self._hook(*args)


def _weights(optimizer: Optimizer) -> dict[int, torch.Tensor]:
    return {id(p): p for group in optimizer.param_groups for p in group["params"]}
