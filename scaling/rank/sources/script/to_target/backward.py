"""Recording the tensors that a script calls backward on, with any loss scale taken out."""

import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch

from scaling import torch_private
from scaling.guard.hooks import Parameter
from scaling.rank.patching import wrap
from scaling.rank.sources.script.observer import Observer
from scaling.rank.sources.script.to_target.loss_graph import LossForm, form_of, without_multiplier

TENSORS = Parameter(0, "tensors")  # of torch.autograd.backward
GRADIENTS = Parameter(1, "grad_tensors")


@dataclass
class StepLosses:
    """The backward passes of one step."""

    values: list[torch.Tensor] = field(default_factory=list)  # They stay on the device until they are needed.
    forms: list[LossForm] = field(default_factory=list)  # only while graphs are read
    obstacle: str | None = None  # why they do not give the step's loss, in words that follow "The script"


class BackwardLosses:
    """Keeps the loss of each backward pass. While `reads_graphs` is set, it waits for the device to read its form."""

    def __init__(self, observer: Observer) -> None:
        self._observer = observer
        self._scalers: list[weakref.ref[torch.GradScaler]] = []
        self._step = StepLosses()
        self.reads_graphs = True

    def install(self) -> None:
        """Hook into PyTorch, for the rest of the process's life."""
        wrap(torch.autograd, "backward", self._around_backward)
        wrap(torch.GradScaler, "__init__", self._around_scaler_init)

    def end_step(self) -> StepLosses:
        """Return the passes since the last call."""
        step = self._step
        self._step = StepLosses()
        return step

    def _around_scaler_init(self, initialise: Callable[..., Any], scaler: Any, *args: Any, **kwargs: Any) -> None:
        initialise(scaler, *args, **kwargs)
        self._scalers.append(weakref.ref(scaler))

    def _around_backward(self, backward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if not torch_private.in_backward():  # Activation checkpointing makes passes inside the script's own.
            self._record(TENSORS.value(args, kwargs), GRADIENTS.value(args, kwargs))
        return backward(*args, **kwargs)

    def _record(self, tensors: Any, gradients: Any) -> None:
        """Add the loss of a backward pass to the current step, or note why it has none."""
        loss = tensors[0] if isinstance(tensors, list | tuple) and len(tensors) == 1 else tensors
        is_local_tensor = isinstance(loss, torch.Tensor) and not hasattr(loss, "placements")
        if not is_local_tensor or loss.numel() != 1 or gradients is not None:
            self._step.obstacle = "calls backward on something other than one plain number"
            return
        value = loss.detach().reshape(()).to(torch.float32, copy=True)
        scale = self._loss_scale(value)
        self._step.values.append(value / scale)
        if not self.reads_graphs:
            return
        form = form_of(loss)
        unscaled = form if float(scale) == 1 else without_multiplier(form, float(scale))
        if unscaled is None:
            self._step.obstacle = f"has a loss scale of {float(scale):g}, and its loss does not show it"
        else:
            self._step.forms.append(unscaled)

    def _loss_scale(self, like: torch.Tensor) -> torch.Tensor | float:
        """Return the present loss scale of the script's newest GradScaler or of its DeepSpeed engine, or else 1."""
        for reference in reversed(self._scalers):
            scaler = reference()
            if scaler is not None and scaler.is_enabled():
                return scaler.scale(torch.ones_like(like))  # `get_scale` would wait for the device.
        engine = self._observer.model
        if type(engine).__module__.startswith("deepspeed."):
            return float(getattr(getattr(engine, "optimizer", None), "loss_scale", 1))
        return 1.0
