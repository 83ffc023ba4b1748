"""Watching a script's training loop through PyTorch's hooks. They only look, and change no result."""

import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_post_hook

from scaling import torch_private
from scaling.rank import marks, shield
from scaling.rank.inputs import Inputs, tensors_in
from scaling.rank.loaders import watch_loaders
from scaling.rank.patching import wrap
from scaling.rank.precision import note_dtype
from scaling.rank.sources.script import sharding
from scaling.rank.sources.script.layout import LayoutWatch, Trained
from scaling.rank.sources.script.model_calls import ModelCalls
from scaling.rank.sources.script.optimizers import Optimizers
from scaling.rank.sources.script.pipelines import Pipeline
from scaling.rank.sources.script.step import UNSIZED, Step
from scaling.rank.sources.source import StepWork
from scaling.record.strategies import traits_of

TOKEN_DTYPES = (torch.int64, torch.int32)
MAX_TURNS = 1000  # that are kept of one step

Turn = list[StepWork]  # The batches between one step of any optimizer and the next step of any optimizer.


class _Input(NamedTuple):
    """What is kept of the first tensor that the model was given. The tensor itself may be freed."""

    tensor: "weakref.ref[torch.Tensor]"
    shape: torch.Size
    tokens: int


class Observer:
    """Finds a script's model, optimizers and batches, and calls `on_step` at the end of each training step.

    The model is the first module with weights to train that the script calls. A batch is what the model was last given
    before a backward pass, or all that one run of a pipeline's schedule was given. The main optimizer is the first that
    stepped, and a training step ends each time it steps.

    `on_new_training` is for a user's real job, and is called when that goes on to train another model. With it, the
    observer keeps none of the job's objects alive, leaves compiled graphs whole, and asks no sampler of the user's.
    """

    def __init__(
        self,
        batch_dim: int | None,
        on_step: Callable[[Step], None],
        *,
        has_peers: bool = False,
        on_new_training: Callable[[], None] | None = None,
    ) -> None:
        self.batch_dim = batch_dim
        self._on_step = on_step
        self._on_new_training = on_new_training
        self._is_real_job = on_new_training is not None
        self.inputs = Inputs(takes_digests=has_peers)
        self.on_input: Callable[[Sequence[torch.Tensor]], None] | None = None  # It is shown each training input.
        self.on_arguments: Callable[[Any], None] | None = None  # It is shown all arguments of each training call.
        self.loaders = watch_loaders(marking=True)
        self.loaders.asks_any_sampler = not self._is_real_job
        self._calls = ModelCalls(
            self._on_model_found, self._on_model_call, self._on_unwrapped_call, splits_graphs=not self._is_real_job
        )
        self._kept_model: nn.Module | None = None
        self._in_backward = False
        self._pipeline = Pipeline(self._on_micro_batch)
        self._forget_training()

    def _forget_training(self) -> None:
        """Forget the optimizers, and all that was seen of the steps."""
        self._optimizers = Optimizers(keeps_alive=not self._is_real_job)
        self.autocast_dtypes: set[torch.dtype] = set()
        self.dtypes: dict[str, str] = {}  # of the recurrent layers, which autocast treats apart
        self.input_shape: Hashable = None  # of what the model was last given
        self._pipeline.forget()
        self.is_scheduled = False  # by torch.distributed.pipelining
        self._shows_backward = True  # Otherwise we cannot tell where a forward pass ends.
        self.layout = LayoutWatch(self._pipeline, self._is_in_forward)
        self.reset_totals()

        # The batch that awaits its backward pass.
        self._pending_input: _Input | None = None
        self._pending_calls = 0
        self._previous_input: _Input | None = None  # of the batch before it
        self._gradients_were_zeroed = False  # since that batch

        # Inputs that the model was given before another, with no backward pass between. A pipeline's passes come later.
        self._overtaken: list[StepWork] = []
        self._most_pending_calls = 1
        self._further_passes = 0  # backward passes that had no new call, and no graph kept for them
        self._kept_graph = False  # by the last backward pass

        # The current step.
        self._turns: list[Turn] = [[]]
        self._turn_called_model = False
        self._other_optimizers_batches: int | None = None  # in the last turn that another optimizer had

    def install(self) -> None:
        """Hook into PyTorch, for the rest of the process's life."""
        register_optimizer_step_post_hook(
            shield.optimizer_callback(lambda optimizer, args, kwargs: self._on_optimizer_step(optimizer))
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
        self.exchanges = 0  # the backward passes in which DDP exchanged the gradients
        self.sample_shapes: set[torch.Size] = set()  # Two are enough to show that they vary.
        self.loaders.reset_totals()

    @property
    def model(self) -> nn.Module | None:
        """Return the script's model, or None if it has not been found."""
        return self._calls.model

    @property
    def optimizers(self) -> list[Optimizer]:
        """Return the optimizers that have stepped, the main one first."""
        return self._optimizers.alive

    @property
    def parameters(self) -> list[torch.Tensor]:
        """Return the weights that the script's optimizers train.

        The model cannot tell, since the module that we see may be only a part on one rank, and the whole on two.
        """
        return self._optimizers.weights

    @property
    def modules(self) -> list[nn.Module]:
        """Return the model and all modules inside it, or an empty list before it has been found."""
        model = self._own_part()
        return [] if model is None else list(model.modules())

    def trained(self) -> Trained:
        """Return the rank's part of the model, with the weights that are trained and the strategy."""
        model = self._own_part()
        return Trained(nn.Module() if model is None else model, self.parameters, self.strategy)

    def _own_part(self) -> nn.Module | None:
        """Return the model or, in a pipeline, all stages that this rank runs."""
        stages = self._pipeline.modules
        return nn.ModuleList(stages) if stages else self.model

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
        """Forget the model, and find it anew at its next call."""
        self._pending_input = None
        self._pending_calls = 0
        self._exchanging_wrapper: weakref.ref[DistributedDataParallel] | None = None
        self._calls.search()

    def _on_model_found(self, model: nn.Module) -> None:
        """Note the model's DDP wrapper. In a launch, also keep the model, and watch its recurrent layers' dtypes."""
        self._pipeline.hook()
        ddp = self.ddp
        self._exchanging_wrapper = None if ddp is None else weakref.ref(ddp)
        if self._is_real_job:
            return
        self._kept_model = model  # The script may end, and let go of it, before the measurement has described it.
        for layer in model.modules():
            if isinstance(layer, nn.RNNBase):
                _note_first_dtype(layer, self.dtypes)

    def _on_model_call(self, module: nn.Module, arguments: Any) -> None:
        """Count a call of the model as training or as evaluation, and note the input of a training call."""
        if self._in_backward:  # Activation checkpointing runs the model again.
            return
        if not torch.is_grad_enabled():
            # A DDP wrapper's evaluations are counted on the module inside it.
            if not module.training and not isinstance(module, DistributedDataParallel):
                self._count_evaluation()
            return
        is_first_call_of_batch = not (self._turn_called_model if self.is_scheduled else self._pending_calls)
        if is_first_call_of_batch and not self.loaders.batches_loaded:
            marks.mark(marks.INPUT)  # With no loader to watch, we only know that the batch is in hand by now.
        self.calls += 1
        self._turn_called_model = True
        if self.layout.is_following:
            self.layout.begin_forward()
        if self.is_scheduled or self._pipeline.is_running:
            return
        if self._pending_calls and len(self._overtaken) < MAX_TURNS:
            self._overtaken.append(self._work_of(self._pending_input))
        self._note_input(arguments)
        self._pending_calls += 1

    def _on_micro_batch(self, is_first_of_run: bool, arguments: Any) -> None:
        """Count a micro-batch of a pipeline's schedule. All those of one run make one batch."""
        if not self.is_scheduled:
            self.is_scheduled = True
            self.sample_shapes.clear()
        self.loaders.uses.add("training")
        self._note_input(arguments)
        work = self._work_of(self._pending_input)
        self._pending_input = None
        self._pending_calls = 0
        self._turn_called_model = True
        turn = self._turns[-1]
        if is_first_of_run or not turn:
            turn.append(work)
        else:
            turn[-1] = StepWork(turn[-1].samples + work.samples, turn[-1].tokens + work.tokens)

    def _is_in_forward(self) -> bool:
        """Return whether a batch has gone into the model, and its backward pass has not begun."""
        has_called_model = self._pipeline.is_running or (self._pending_calls > 0 and self._shows_backward)
        return has_called_model and not self._in_backward

    def _note_input(self, arguments: Any) -> None:
        """Note the first of the tensors that the model was given, their tokens, and the shape of a sample."""
        batch_dim = self.batch_dim or 0
        tensors = [torch_private.local_shard(tensor) for tensor in tensors_in(arguments) if tensor.ndim > batch_dim]
        self.inputs.add(tensors)
        if self.on_input:
            self.on_input(tensors)
        if self.on_arguments:
            self.on_arguments(arguments)
        if self.layout.is_following:
            self.layout.takes_activations = bool(tensors) and tensors[0].requires_grad
        tokens = 0
        # The first tensor of several dimensions is the real input. Labels, which have one, may come before it.
        for tensor in tensors:
            if tensor.ndim > 1:
                if tensor.ndim == 2 and tensor.dtype in TOKEN_DTYPES:  # A matrix of integers is taken for token ids.
                    tokens = tensor.numel()
                if len(self.sample_shapes) < 2:
                    self.sample_shapes.add(tensor.shape[:batch_dim] + tensor.shape[batch_dim + 1 :])
                break
        self.input_shape = tensors[0].shape if tensors else None
        self._pending_input = _Input(weakref.ref(tensors[0]), tensors[0].shape, tokens) if tensors else None

    def _on_unwrapped_call(self, module: nn.Module, arguments: Any) -> None:
        """Count a call without gradients of the module inside DDP, if it is an evaluation."""
        if not module.training and not self._in_backward:
            self._count_evaluation()

    def _count_evaluation(self) -> None:
        self.evaluations += 1
        self.loaders.uses.add("evaluation")

    def _around_backward(self, backward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Run a backward pass, and count the model's latest input as a batch.

        Nothing is counted for a pass inside another, or for a further pass with no new call of the model.
        """
        if self._in_backward:
            return backward(*args, **kwargs)
        self.loaders.uses.add("training")
        if self.layout.is_following:
            self.layout.end_forward()
        is_first_pass_since_optimizer_step = not self._turns[-1]
        if not self.is_scheduled and (self._pending_calls or is_first_pass_since_optimizer_step):
            self._count_batch()
        elif not self._kept_graph:
            self._further_passes += 1
        if self._overtaken:
            self._kept_graph = _keeps_graph(*args, **kwargs)
        ddp = self._exchanging_wrapper() if self._exchanging_wrapper else None
        if ddp is not None and ddp.require_forward_param_sync:  # DDP's forward clears this flag under no_sync.
            self.exchanges += 1
        self._in_backward = True
        try:
            return backward(*args, **kwargs)
        finally:
            self._in_backward = False

    def _count_batch(self) -> None:
        """Record the samples and tokens of the model's latest input as a batch, unless it repeats the batch before.

        It joins the current turn, which is the list of batches since any optimizer last stepped.
        """
        batch = self._pending_input
        current_turn = self._turns[-1]
        # Sharpness-aware minimization and line searches drop the gradients, and go over the same batch again.
        is_repeat = self._gradients_were_zeroed and _is_same_tensor(batch, self._previous_input)
        if not is_repeat or not current_turn:  # A turn's first batch always counts.
            current_turn.append(self._work_of(batch))
        if self._overtaken:
            self._most_pending_calls = max(self._most_pending_calls, self._pending_calls)
        self._previous_input = batch
        self._pending_input = None
        self._pending_calls = 0
        self._gradients_were_zeroed = False

    def _work_of(self, batch: _Input | None) -> StepWork:
        """Return an input's samples and tokens. Its samples are UNSIZED if it has no tensor or no batch dimension."""
        if batch is None:
            is_later_stage = self.layout.groups.stage > 0  # Its samples are never counted.
            return StepWork(1 if is_later_stage else UNSIZED, 0)
        if self.batch_dim is None:
            return StepWork(UNSIZED, batch.tokens)
        return StepWork(batch.shape[self.batch_dim], batch.tokens)

    def _count_overtaken(self) -> None:
        """Count the inputs that another overtook as batches, if each had a backward pass of its own later on.

        That is so in a pipeline that the script schedules itself. Otherwise they were views of one batch.
        """
        is_pipeline = "pp" in self.layout.groups.by_kind  # Megatron's backward passes go past torch.autograd.
        if not self.is_scheduled:
            if is_pipeline or self._further_passes >= len(self._overtaken):
                self._turns[-1] += self._overtaken
            else:
                self.calls_per_batch = max(self.calls_per_batch, self._most_pending_calls)
        self._overtaken = []
        self._most_pending_calls = 1
        self._kept_graph = False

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
            self._shows_backward = False
            self._count_batch()
        if self._overtaken:
            self._count_overtaken()
        self._further_passes = 0
        turns = [turn for turn in self._turns if turn]
        optimizers = self._optimizers
        if turns and optimizer is not optimizers.main and self._begins_another_training(optimizer):
            return
        training_has_begun = turns or optimizers.main_steps  # A step before any batch only sets an optimizer up.
        if training_has_begun and not optimizers.knows(optimizer):
            optimizers.add(optimizer, had_batches=bool(self._turns[-1]))
        if not turns:  # This is a second optimizer on the same gradients, or a wrapper's step around the real one.
            return
        if optimizer is optimizers.main:
            optimizers.count_main_step()
            self._end_step(self._batches_of_step(turns, optimizer), skipped)
        else:
            self._end_other_optimizers_turn()

    def _begins_another_training(self, optimizer: Optimizer) -> bool:
        """In a real job, begin anew and return True if this optimizer's step shows that another model is trained."""
        if not self._on_new_training:
            return False
        model_rested = not self._turn_called_model
        if not self._optimizers.begins_another_training(optimizer, self.model, model_rested=model_rested):
            return False
        self.layout.stop()
        self._forget_training()
        self._look_for_model()
        self._on_new_training()
        return True

    def _end_other_optimizers_turn(self) -> None:
        """Note how many batches a secondary optimizer has just stepped on, and begin a new list of batches.

        Each such list, from one step of any optimizer to the next, is called a turn.
        """
        if not self._turn_called_model:  # Its loss did not use the model, as for a learnt temperature: no batch.
            self._turns[-1] = []
        if self._turns[-1]:
            self._other_optimizers_batches = len(self._turns[-1])
        self._turns.append([])
        del self._turns[:-MAX_TURNS]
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
        missed_a_batch = UNSIZED in sizes and self.batch_dim is not None
        self._turns = [[]]
        self._previous_input = None
        self._turn_called_model = False
        self.inputs.end_step()
        if self.layout.is_following:
            self._pipeline.hook()  # The script may have tried its model out before it imported the stages.
            self.layout.end_step(self.trained)
        self._on_step(Step(sizes, skipped, tokens))
        if missed_a_batch and self.model is not None:  # We may be watching the wrong module.
            self._look_for_model()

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
        if not self._optimizers.main_steps:
            self._look_for_model()


def _keeps_graph(
    tensors: Any, grad_tensors: Any = None, retain_graph: Any = None, create_graph: Any = False, *_: Any, **others: Any
) -> bool:
    """Return whether a call of `torch.autograd.backward` with these arguments keeps its graph for another pass."""
    return bool(retain_graph or create_graph)


def _is_same_tensor(batch: _Input | None, earlier: _Input | None) -> bool:
    """Return whether two inputs of the model were one and the same tensor."""
    if batch is None or earlier is None:
        return False
    tensor = batch.tensor()
    return tensor is not None and tensor is earlier.tensor()


def _note_first_dtype(layer: nn.Module, dtypes: dict[str, str]) -> None:
    """Have the dtype of a layer's next output recorded in `dtypes`."""

    def note_once(module: nn.Module, inputs: Any, output: Any) -> None:
        hook.remove()
        note_dtype(dtypes, module, inputs, output)

    hook = layer.register_forward_hook(shield.callback(note_once))
