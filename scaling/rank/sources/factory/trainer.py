"""Taking one optimizer step, in the same way for every model, strategy and number of ranks."""

import contextlib
import functools
from typing import Any

import torch

from scaling import torch_private
from scaling.errors import UsageError
from scaling.rank.inputs import Inputs, tensors_in
from scaling.rank.marks import INPUT, OPTIMIZER, mark
from scaling.rank.precision import AUTOCAST_DTYPES, allow_tf32, note_dtype, precision_for, zero_fused_momentum
from scaling.rank.sources.factory.feed import Feed
from scaling.rank.sources.factory.switches import apply_switches
from scaling.rank.stale_weights import GatheredWeights, OriginalWeights
from scaling.rank.strategies.choice import apply_strategy
from scaling.rank.strategies.protocol import state_bytes
from scaling.record.spec import Spec
from scaling.workloads.contract import Workload


class Trainer:
    """Prepares a workload for the spec's precision and strategy, and trains it one step at a time."""

    def __init__(self, workload: Workload, spec: Spec, device: torch.device) -> None:
        self._workload = workload
        self._spec = spec
        self._device = device
        self._accumulation = spec.training.accumulation
        self.precision = precision_for(workload.model, spec, device)
        allow_tf32(self.precision == "tf32")
        self._autocast_dtype = AUTOCAST_DTYPES.get(self.precision)
        self._scales_loss = self.precision == "fp16"
        self.scaler = torch.GradScaler(device.type, enabled=self._scales_loss)
        apply_switches(workload, spec.training.tune)
        self._original_weights = OriginalWeights(workload.model)
        self.strategy, self.optimizer = apply_strategy(workload, spec, device, self.precision)
        if self._scales_loss:
            zero_fused_momentum(self.optimizer)
        self.model = self.strategy.model
        self.parameters = self.strategy.parameters
        is_batch_search = bool(spec.timing.search_for_ranks)
        needs_exact_batches = spec.training.global_batch_size is not None and not is_batch_search
        self.feed = Feed(workload, spec.training.micro_batch, device, exact=needs_exact_batches)
        self.dtypes: dict[str, str] = {}  # by kind of layer
        self.compiled_graphs: int | None = None
        self.inputs: Inputs | None = None  # If it is set, each batch is added to it.
        self._has_started = False

    def step(self) -> torch.Tensor:
        """Take one optimizer step over its accumulated batches, and return their mean loss.

        The loss is still on the device, since reading it would make the host wait for the GPU.
        """
        if not self._has_started:
            return self._checked_first_step()
        self.optimizer.zero_grad()
        mark(OPTIMIZER)  # Zeroing the gradients counts as the optimizer's time.
        loss_so_far = None
        for _ in range(self._accumulation - 1):
            with self.strategy.accumulating():
                loss_so_far = self._forward_and_backward(loss_so_far)
        loss = self._forward_and_backward(loss_so_far)
        if self._workload.clip_norm is not None:
            self.scaler.unscale_(self.optimizer)
            self.strategy.clip(self.parameters, self._workload.clip_norm)
        if self._scales_loss:
            self.scaler.step(self.optimizer)
            self.scaler.update()
        else:
            self.optimizer.step()
        return loss

    @property
    def state_bytes(self) -> int:
        """Return the bytes of this rank's weights, gradients and optimizer state.

        Read it between two steps, when the gradients are still there.
        """
        return state_bytes([*self.model.parameters(), *self.strategy.own_state()], [self.optimizer])

    @property
    def optimizer_waits(self) -> bool:
        """Return whether each step makes the host wait for the GPU, to learn whether fp16 has overflowed.

        Only a fused optimizer can skip an update without asking.
        """
        scales_on_a_gpu = self._scales_loss and self._device.type == "cuda"
        return scales_on_a_gpu and not torch_private.handles_loss_scaling(self.optimizer)

    def check_modes(self, timed: bool = False) -> None:
        """Raise UsageError if `tune.compile` took no effect, and update `compiled_graphs`.

        Call it after the warm-up, and with `timed` after the timed steps, which also checks the strategy's settings.
        """
        if timed:
            self.strategy.check()
        if self._spec.training.tune.compile:
            self.compiled_graphs = torch_private.graphs_compiled()
            if not self.compiled_graphs:
                raise UsageError("tune.compile=true, but torch.compile made no graph of this model. Leave the key out.")

    def _forward_and_backward(self, loss_so_far: torch.Tensor | None) -> torch.Tensor:
        """Run the forward and backward pass of the next batch, and return `loss_so_far` plus its share of the loss."""
        batch = self.feed.next()
        mark(INPUT)
        if self.inputs:
            self.inputs.add(list(tensors_in(batch)))
        if self._autocast_dtype:
            with torch.autocast(self._device.type, self._autocast_dtype), self.strategy.forward_pass():
                loss = self._workload.loss(self.model, batch)
        else:
            loss = self._workload.loss(self.model, batch)
        if type(loss) is not torch.Tensor or loss.ndim:
            loss = _as_scalar(loss)
        if self._accumulation > 1:
            loss = loss / self._accumulation
        if self._scales_loss:
            self.scaler.scale(loss).backward()
        else:
            loss.backward()
        if loss_so_far is None:
            return loss.detach()
        return loss_so_far + loss.detach()

    def _checked_first_step(self) -> torch.Tensor:
        """Take the first step with hooks that note each layer's dtype, and return its loss.

        Raise UsageError if the workload's loss never calls the wrapped model, or if the model would go on computing
        with weights that the optimizer does not update. Then compile the model, if `tune.compile` asks for that.
        """
        self._has_started = True
        model_was_called = False

        def note_call(module: torch.nn.Module, inputs: Any) -> None:
            nonlocal model_was_called
            model_was_called = True

        gathered_weights = GatheredWeights(self.strategy.module)
        with contextlib.ExitStack() as hooks:
            hooks.enter_context(self.model.register_forward_pre_hook(note_call))
            for module in self.strategy.module.modules():
                if not isinstance(module, torch.jit.ScriptModule):  # TorchScript modules take no hooks.
                    hooks.enter_context(module.register_forward_hook(functools.partial(note_dtype, self.dtypes)))
            loss = self.step()
        if not model_was_called:
            raise UsageError(
                "Workload.loss never called the model that it was given, so the ranks exchanged no gradients and "
                "would seem to scale perfectly. Write loss=lambda model, batch: ..., and call that model(...)."
            )
        self.strategy.after_first_step()
        gathered_weights.check()
        self._original_weights.check(self.model, self.optimizer)
        if self._spec.training.tune.compile:  # Any earlier, the hooks above would be compiled in.
            self.strategy.module.compile()
        return loss


def _as_scalar(loss: Any) -> torch.Tensor:
    """Return a loss of one element as a tensor without dimensions. Raise UsageError for anything else."""
    if not isinstance(loss, torch.Tensor) or loss.numel() != 1:
        raise UsageError("Workload.loss must return a tensor of one number: the mean loss over the batch.")
    return loss.reshape(())
