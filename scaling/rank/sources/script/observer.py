"""Watching a script's training loop through PyTorch's hooks. They only look, and change no result."""

import contextlib
import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from torch import nn
from torch.nn.modules.module import register_module_forward_pre_hook
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.utils.hooks import RemovableHandle

from scaling import torch_private
from scaling.eager import uncompiled
from scaling.rank import marks
from scaling.rank.inputs import Inputs, tensors_in
from scaling.rank.loaders import watch_loaders
from scaling.rank.patching import wrap
from scaling.rank.precision import note_dtype
from scaling.rank.sources.script import sharding
from scaling.rank.sources.script.step import UNSIZED, Step
from scaling.rank.sources.source import StepWork
from scaling.record.strategies import traits_of

TOKEN_DTYPES = (torch.int64, torch.int32)

Turn = list[StepWork]  # The batches between one step of any optimizer and the next step of any optimizer.


class Observer:
    """Finds a script's model, optimizers and batches, and calls `on_step` at the end of each training step.

    The model is the first module with weights to train that the script calls. A batch is what the model was last given
    before a backward pass. The main optimizer is the first that stepped, and a training step ends each time it steps.
    """

    def __init__(self, batch_dim: int | None, on_step: Callable[[Step], None], *, has_peers: bool = False) -> None:
        self._batch_dim = batch_dim
        self._on_step = on_step
        self.inputs = Inputs(takes_digests=has_peers)
        self.model: nn.Module | None = None
        self.optimizers: list[Optimizer] = []  # The main one comes first.
        self.autocast_dtypes: set[torch.dtype] = set()
        self.dtypes: dict[str, str] = {}  # of the recurrent layers, which autocast treats apart
        self.loaders = watch_loaders(marking=True)
        self.input_shape: Hashable = None  # of what the model was last given
        self.reset_totals()
        self._trained_weights: dict[int, torch.Tensor] = {}  # by their id()
        self._model_hook: RemovableHandle | None = None
        self._model_is_new = False  # whether it was found in the current step
        self._in_backward = False

        # The batch that awaits its backward pass.
        self._pending_input: torch.Tensor | None = None
        self._pending_tokens = 0
        self._pending_calls = 0
        self._previous_input: torch.Tensor | None = None  # of the batch before it
        self._gradients_were_zeroed = False  # since that batch

        # The current step.
        self._turns: list[Turn] = [[]]
        self._turn_called_model = False
        self._other_optimizers_batches: int | None = None  # in the last turn that another optimizer had

    def install(self) -> None:
        """Hook into PyTorch, for the rest of the process's life."""
        register_optimizer_step_post_hook(
            uncompiled(lambda optimizer, args, kwargs: self._on_optimizer_step(optimizer))
        )
        # PyTorch has no hook for these.
        wrap(torch.autograd, "backward", self._around_backward)
        wrap(torch.GradScaler, "step", self._around_scaler_step)
        wrap(Optimizer, "zero_grad", self._around_zero_grad)
        wrap(torch.autocast, "__enter__", self._around_autocast)
        wrap(DistributedDataParallel, "__init__", self._around_ddp_init)
        self._look_for_model()

    def reset_totals(self) -> None:
        """Forget the model's calls, the samples' shapes and the loaders' waits that were seen so far."""
        self.calls = 0  # of the model, with gradients
        self.evaluations = 0  # its calls in evaluation mode, without gradients
        self.calls_per_batch = 1  # the most that any batch had
        self.sample_shapes: set[torch.Size] = set()
        self.loaders.reset_totals()

    @property
    def parameters(self) -> list[torch.Tensor]:
        """Return the weights that the script's optimizers train.

        The model cannot tell, since the module that we see may be only a part on one rank, and the whole on two.
        """
        return list(self._trained_weights.values())

    @property
    def modules(self) -> list[nn.Module]:
        """Return the model and all modules inside it, or an empty list before it has been found."""
        return [] if self.model is None else list(self.model.modules())

    @property
    def ddp(self) -> DistributedDataParallel | None:
        """Return the first DDP wrapper in the model, or None."""
        for module in self.modules:
            if isinstance(module, DistributedDataParallel):
                return module
        return None

    @property
    def is_sharded(self) -> bool:
        """Return whether each rank holds only a part of the weights."""
        return traits_of(self.strategy).shards_weights

    @property
    def strategy(self) -> str | None:
        """Return the name of the script's data-parallel strategy, or None if it shows none."""
        return sharding.strategy_of(self.modules, self.optimizers, self.parameters)

    def _look_for_model(self) -> None:
        """Forget the model, and watch the calls of all modules to find it anew."""
        consider = uncompiled(self._adopt_if_model)

        def on_any_call(module: nn.Module, args: Any) -> None:
            # This test stays outside the uncompiled function, so that a compiled evaluation keeps its graph whole.
            if torch.is_grad_enabled():
                consider(module, args)

        if self._model_hook:
            self._model_hook.remove()
        self.model = None
        self._pending_input = None
        self._pending_calls = 0
        self._model_hook = register_module_forward_pre_hook(on_any_call)

    def _adopt_if_model(self, module: nn.Module, args: Any) -> None:
        """Decide that this module is the script's model, if none is known yet and it has weights to train.

        It is called as any module begins its forward pass. The model gets hooks that count its calls and note its
        layers' dtypes, and the present call is counted.
        """
        if self.model is not None or not any(parameter.requires_grad for parameter in module.parameters()):
            return
        # Remove the global hook at once: it slows every layer, and torch.compile would build it into its graphs.
        assert self._model_hook
        self._model_hook.remove()
        self.model = module
        self._model_is_new = True
        # TorchScript refuses the module's own method, so call that of nn.Module.
        on_call = _UncopiedHook(self._on_model_call)
        self._model_hook = nn.Module.register_forward_pre_hook(module, on_call, with_kwargs=True)
        if isinstance(module, DistributedDataParallel):  # A rank that evaluates alone has to go past the wrapper.
            nn.Module.register_forward_pre_hook(module.module, _NoGradHook(self._on_unwrapped_call))
        for layer in module.modules():
            if isinstance(layer, nn.RNNBase):
                layer.register_forward_hook(_UncopiedHook(functools.partial(note_dtype, self.dtypes)))
        if self.is_sharded:
            self._watch_layer_dtypes(module)
        self._on_model_call(module, args, {})  # A global hook is not shown the keyword arguments.

    def _watch_layer_dtypes(self, model: nn.Module) -> None:
        """Note the dtype of the first output of each linear, convolution and embedding layer.

        A sharding strategy may cast the weights as it gathers them, so only a layer's own call shows the precision.
        """
        hooks: dict[nn.Module, RemovableHandle] = {}

        def note_once(layer: nn.Module, inputs: Any, output: Any) -> None:
            self.autocast_dtypes.update(tensor.dtype for tensor in tensors_in(output) if tensor.is_floating_point())
            hooks.pop(layer).remove()

        for layer in model.modules():
            if isinstance(layer, nn.Linear | nn.Embedding) or torch_private.is_convolution(layer):
                hooks[layer] = layer.register_forward_hook(_UncopiedHook(note_once))

    def _on_model_call(self, module: nn.Module, args: Any, kwargs: Any) -> None:
        """Count a call of the model as training or as evaluation, and note the input of a training call."""
        if self._in_backward:  # Activation checkpointing runs the model again.
            return
        if not torch.is_grad_enabled():
            # A DDP wrapper's evaluations are counted by another hook, on the module inside it.
            if not module.training and not isinstance(module, DistributedDataParallel):
                self.evaluations += 1
            return
        batch_dim = self._batch_dim or 0
        tensors = [tensor for tensor in tensors_in((args, kwargs)) if tensor.ndim > batch_dim]
        self._note_input(tensors, batch_dim)
        is_first_call_of_batch = not self._pending_calls
        if is_first_call_of_batch and not self.loaders.batches_loaded:
            marks.mark(marks.INPUT)  # With no loader to watch, we only know that the batch is in hand by now.
        self.inputs.add(tensors)
        self.calls += 1
        self._pending_calls += 1
        self._turn_called_model = True

    def _note_input(self, tensors: Sequence[torch.Tensor], batch_dim: int) -> None:
        """Keep the first of the tensors that the model was given, and note their tokens and the shape of a sample."""
        self._pending_input = tensors[0] if tensors else None
        self.input_shape = tensors[0].shape if tensors else None
        self._pending_tokens = 0
        # The first tensor of several dimensions is the real input. Labels, which have one, may come before it.
        for tensor in tensors:
            if tensor.ndim > 1:
                if tensor.ndim == 2 and tensor.dtype in TOKEN_DTYPES:  # A matrix of integers is taken for token ids.
                    self._pending_tokens = tensor.numel()
                self.sample_shapes.add(tensor.shape[:batch_dim] + tensor.shape[batch_dim + 1 :])
                break

    def _on_unwrapped_call(self, module: nn.Module, args: Any) -> None:
        """Count a call without gradients of the module inside DDP, if it is an evaluation."""
        if not module.training and not self._in_backward:
            self.evaluations += 1

    def _around_backward(self, backward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Run a backward pass, and count the model's latest input as a batch.

        Nothing is counted for a pass inside another, or for a further pass with no new call of the model.
        """
        if self._in_backward:
            return backward(*args, **kwargs)
        is_first_pass_since_optimizer_step = not self._turns[-1]
        if self._pending_calls or is_first_pass_since_optimizer_step:
            self._count_batch()
        self._in_backward = True
        try:
            return backward(*args, **kwargs)
        finally:
            self._in_backward = False

    def _count_batch(self) -> None:
        """Record the samples and tokens of the model's latest input as a batch, unless it repeats the batch before.

        It joins the current turn, which is the list of batches since any optimizer last stepped. Its samples are
        UNSIZED if the model was given no tensor, or if no batch dimension is set.
        """
        tensor = self._pending_input
        current_turn = self._turns[-1]
        # Sharpness-aware minimization and line searches drop the gradients, and go over the same batch again.
        is_repeat = self._gradients_were_zeroed and tensor is not None and tensor is self._previous_input
        if not is_repeat or not current_turn:  # A turn's first batch always counts.
            if tensor is None:
                current_turn.append(StepWork(UNSIZED, 0))
            elif self._batch_dim is None:
                current_turn.append(StepWork(UNSIZED, self._pending_tokens))
            else:
                current_turn.append(StepWork(tensor.shape[self._batch_dim], self._pending_tokens))
        self.calls_per_batch = max(self.calls_per_batch, self._pending_calls)
        self._previous_input = tensor
        self._pending_input = None
        self._pending_calls = 0
        self._gradients_were_zeroed = False

    def _around_zero_grad(self, zero_grad: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Run an optimizer's `zero_grad`, and note that it ran."""
        self._gradients_were_zeroed = True
        return zero_grad(*args, **kwargs)

    def _on_optimizer_step(self, optimizer: Optimizer, skipped: bool = False) -> None:
        """Handle a step of any of the script's optimizers, and end the training step if it is the main one.

        The main optimizer is the first in `optimizers`. Another one, as in a GAN, only ends a turn: the list of batches
        since any optimizer last stepped. `skipped` says that an fp16 overflow left the update out.
        """
        had_no_backward_pass = self._turn_called_model and not self._turns[-1]
        if had_no_backward_pass:  # The gradients came from torch.autograd.grad.
            self._count_batch()
        turns = [turn for turn in self._turns if turn]
        training_has_begun = turns or self.optimizers  # A step before any batch only sets an optimizer up.
        if training_has_begun and optimizer not in self.optimizers:
            self._add_optimizer(optimizer)
        if not turns:  # This is a second optimizer on the same gradients, or a wrapper's step around the real one.
            return
        if optimizer is self.optimizers[0]:
            self._end_step(self._batches_of_step(turns, optimizer), skipped)
        else:
            self._end_other_optimizers_turn()

    def _end_other_optimizers_turn(self) -> None:
        """Note how many batches a secondary optimizer has just stepped on, and begin a new list of batches.

        Each such list, from one step of any optimizer to the next, is called a turn.
        """
        if not self._turn_called_model:  # Its loss did not use the model, as for a learnt temperature: no batch.
            self._turns[-1] = []
        if self._turns[-1]:
            self._other_optimizers_batches = len(self._turns[-1])
        self._turns.append([])
        self._turn_called_model = False

    def _batches_of_step(self, turns: list[Turn], optimizer: Optimizer) -> Turn:
        """Return the distinct batches of one training step, although it may have made several passes over them.

        Each of `turns` lists the batches that one optimizer stepped on. A GAN's optimizers use the same batches, and
        one may pass over them twice. So take the shortest list, preferring those whose batch sizes are known, and cut
        it to the number of batches that the other optimizer last had. L-BFGS repeats a single batch, so it counts one.
        """
        sized_turns = [turn for turn in turns if all(batch.samples for batch in turn)]
        shortest = min(sized_turns or turns, key=len)
        max_batches = 1 if isinstance(optimizer, torch.optim.LBFGS) else self._other_optimizers_batches
        return shortest[:max_batches]  # With no other optimizer, the limit is None.

    def _end_step(self, batches: Turn, skipped: bool) -> None:
        """Report a training step with these batches to `on_step`, and begin the next."""
        sizes = [batch.samples for batch in batches]
        tokens = sum(batch.tokens for batch in batches)
        missed_a_batch = UNSIZED in sizes and self._batch_dim is not None
        # We may then be watching the wrong module. But one that was found in this very step gets another chance,
        # since its first call's keyword arguments could not be seen.
        if missed_a_batch and not self._model_is_new:
            self._look_for_model()
        self._turns = [[]]
        self._previous_input = None
        self._model_is_new = False
        self._turn_called_model = False
        self.inputs.end_step()
        self._on_step(Step(sizes, skipped, tokens))

    def _add_optimizer(self, optimizer: Optimizer) -> None:
        """Note an optimizer that has stepped for the first time, and the weights that it trains.

        The first in `optimizers` is the main one, whose steps end training steps. The new one replaces it if it stepped
        on batches of its own and holds all of the main one's weights, as when a script switches optimizers.
        """
        weights = _weights_by_id(optimizer)
        # See now which are trained, since a GAN may freeze each network during the other's turn.
        for key, weight in weights.items():
            if weight.requires_grad or weight.grad is not None:
                self._trained_weights[key] = weight
        had_batches = bool(self._turns[-1])
        covers_main_weights = bool(self.optimizers) and _weights_by_id(self.optimizers[0]).keys() <= weights.keys()
        if had_batches and covers_main_weights:
            self.optimizers[0] = optimizer
        else:
            self.optimizers.append(optimizer)

    def _around_scaler_step(
        self, step: Callable[..., Any], scaler: Any, optimizer: Optimizer, *args: Any, **kwargs: Any
    ) -> Any:
        """Run `GradScaler.step`, and count a skipped step if an overflow kept it from calling the optimizer."""
        result = step(scaler, optimizer, *args, **kwargs)
        # If the optimizer did step, its hook has used up the batches, and this call counts nothing.
        self._on_optimizer_step(optimizer, skipped=True)
        return result

    def _around_autocast(self, enter: Callable[..., Any], autocast: Any) -> Any:
        """Enter an autocast context, and note its dtype if it is enabled for training."""
        result = enter(autocast)
        if torch_private.is_enabled(autocast) and torch.is_grad_enabled():
            self.autocast_dtypes.add(autocast.fast_dtype)
        return result

    def _around_ddp_init(self, initialise: Callable[..., Any], *args: Any, **kwargs: Any) -> None:
        """Construct a DDP wrapper. Before the first step, look for the model again: earlier calls only tried it out."""
        initialise(*args, **kwargs)
        if not self.optimizers:
            self._look_for_model()


class _UncopiedHook:
    """A module hook whose pickled or copied form does nothing, so that a saved model loads without this package."""

    def __init__(self, hook: Callable[..., None]) -> None:
        self._hook = uncompiled(hook)

    def __call__(self, *args: Any) -> None:
        self._hook(*args)

    def __reduce__(self) -> tuple[Any, ...]:
        """Make a pickled or copied hook do nothing, so that a saved model loads without this package.

        It becomes `nullcontext().__exit__`, a callable of the standard library that ignores all its arguments.
        """
        return getattr, (contextlib.nullcontext(), "__exit__")


class _NoGradHook(_UncopiedHook):
    """A hook that only sees calls without gradients, and leaves a compiled graph whole."""

    def __call__(self, *args: Any) -> None:
        """Call the hook if gradients are off. Skip it while torch.compile traces, since it would split the graph."""
        if not torch.is_grad_enabled() and not torch.compiler.is_compiling():
            self._hook(*args)


def _weights_by_id(optimizer: Optimizer) -> dict[int, torch.Tensor]:
    """Return the weights of all of the optimizer's groups, keyed by their `id()`."""
    weights = {}
    for group in optimizer.param_groups:
        for weight in group["params"]:
            weights[id(weight)] = weight
    return weights
