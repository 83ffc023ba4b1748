"""One optimizer step, the same for every model, strategy and number of ranks."""

import contextlib
import functools

import torch

from scaling.errors import UsageError
from scaling.rank.inputs import Inputs, tensors_in
from scaling.rank.marks import INPUT, OPTIMIZER, mark
from scaling.rank.precision import AUTOCAST_DTYPES, allow_tf32, note_dtype, precision_for, zero_fused_momentum
from scaling.rank.sources.factory import tuning
from scaling.rank.sources.factory.feed import Feed
from scaling.rank.stale_weights import GatheredWeights, OriginalWeights
from scaling.rank.strategies.choice import apply_strategy
from scaling.rank.strategies.protocol import state_bytes
from scaling.record.spec import Spec
from scaling.workloads.contract import Workload


class Trainer:
    def __init__(self, workload: Workload, spec: Spec, device: torch.device) -> None:
        self._workload, self._spec, self._device = workload, spec, device
        self._accumulation = spec.training.accumulation
        self.precision = precision_for(workload.model, spec, device)
        allow_tf32(self.precision == "tf32")
        self._dtype = AUTOCAST_DTYPES.get(self.precision)
        self._scaled = self.precision == "fp16"
        self.scaler = torch.GradScaler(device.type, enabled=self._scaled)
        tuning.prepare(workload, spec.training.tune)
        self._original_weights = OriginalWeights(workload.model)
        self.strategy, self.optimizer = apply_strategy(workload, spec, device, self.precision)
        if self._scaled:
            zero_fused_momentum(self.optimizer)
        self.model, self.parameters = self.strategy.model, self.strategy.parameters
        exact = spec.training.global_batch_size is not None and not spec.timing.search_for_ranks
        self.feed = Feed(workload, spec.training.micro_batch, device, exact=exact)
        self.dtypes: dict[str, str] = {}  # by kind of layer
        self.compiled_graphs: int | None = None
        self.inputs: Inputs | None = None  # of a launch that is timed
        self._watched = False

    def step(self) -> torch.Tensor:
        """Returns the loss, still on the device: reading it would make the host wait for the GPU."""
        if not self._watched:
            return self._watch_first_step()
        self.optimizer.zero_grad()
        mark(OPTIMIZER)
        earlier = None
        for _ in range(self._accumulation - 1):
            with self.strategy.accumulating():
                earlier = self._forward_and_backward(earlier)
        loss = self._forward_and_backward(earlier)
        if self._workload.clip_norm is not None:
            self.scaler.unscale_(self.optimizer)
            self.strategy.clip(self.parameters, self._workload.clip_norm)
        if self._scaled:
            self.scaler.step(self.optimizer)
            self.scaler.update()
        else:
            self.optimizer.step()
        return loss

    @property
    def state_bytes(self) -> int:
        """Between two steps, when the gradients are still there."""
        return state_bytes([*self.model.parameters(), *self.strategy.own_state()], [self.optimizer])

    @property
    def optimizer_waits(self) -> bool:
        """Only a fused optimizer can skip a step after an overflow without asking the GPU whether there was one."""
        fused = getattr(self.optimizer, "_step_supports_amp_scaling", False)
        return self._scaled and self._device.type == "cuda" and not fused

    def check_modes(self, timed: bool = False) -> None:
        """After warm-up, and after the timed steps."""
        if timed:
            self.strategy.check()
        if self._spec.training.tune.compile:
            self.compiled_graphs = tuning.graphs_compiled()
            if not self.compiled_graphs:
                raise UsageError("tune.compile=true, but torch.compile made no graph of this model. Leave the key out.")

    def _forward_and_backward(self, earlier: torch.Tensor | None) -> torch.Tensor:
        """Returns the step's loss so far."""
        batch = self.feed.next()
        mark(INPUT)
        if self.inputs:
            self.inputs.add(list(tensors_in(batch)))
        if self._dtype:
            with torch.autocast(self._device.type, self._dtype), self.strategy.forward_pass():
                loss = self._workload.loss(self.model, batch)
        else:
            loss = self._workload.loss(self.model, batch)
        if type(loss) is not torch.Tensor or loss.ndim:
            if not isinstance(loss, torch.Tensor) or loss.numel() != 1:
                raise UsageError("Workload.loss must return a tensor of one number: the mean loss over the batch.")
            loss = loss.reshape(())
        if self._accumulation > 1:
            loss = loss / self._accumulation
        (self.scaler.scale(loss) if self._scaled else loss).backward()
        return loss.detach() if earlier is None else earlier + loss.detach()

    def _watch_first_step(self) -> torch.Tensor:
        self._watched = True
        calls: list[None] = []
        gathered_weights = GatheredWeights(self.strategy.module)

        with contextlib.ExitStack() as hooks:
            hooks.enter_context(self.model.register_forward_pre_hook(lambda module, inputs: calls.append(None)))
            for module in self.strategy.module.modules():
                if not isinstance(module, torch.jit.ScriptModule):  # which take no hooks
                    hooks.enter_context(module.register_forward_hook(functools.partial(note_dtype, self.dtypes)))
            loss = self.step()
        if not calls:
            raise UsageError(
                "Workload.loss never called the model that it was given, so the ranks exchanged no gradients and "
                "would seem to scale perfectly. Write loss=lambda model, batch: ..., and call that model(...)."
            )
        self.strategy.after_first_step()
        gathered_weights.check()
        self._original_weights.check(self.model, self.optimizer)
        if self._spec.training.tune.compile:  # only now, or the hooks above would be compiled in
            self.strategy.module.compile()
        return loss
