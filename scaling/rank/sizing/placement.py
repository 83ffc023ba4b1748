"""Telling which of a script's tensors would be on its device, although all are on the CPU.

An operator's arguments do not show that for a tensor that torch makes in C++ beside another, since it asks for the CPU.
So each call from Python sets the destination of all that it makes.
"""

import threading
from collections.abc import Callable
from typing import Any

import torch
from torch.nn.parallel import DistributedDataParallel
from torch.overrides import TorchFunctionMode

from scaling import torch_private
from scaling.rank.patching import wrap
from scaling.rank.sizing.operators import FakeTraining, OperatorMode
from scaling.rank.sizing.shapes import tensors_among


class PlacementMode(TorchFunctionMode):
    """A context in which each torch function puts its results on the device that it names, or with its arguments."""

    def __init__(self, training: FakeTraining, *, has_gpu: bool) -> None:
        super().__init__()
        self._training = training
        self._has_gpu = has_gpu

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if getattr(func, "__name__", "") == "__get__":  # It reads an attribute, such as `shape`.
            return func(*args, **kwargs)
        with self._training.placing(on_device=self._is_for_device(args, kwargs)):
            return func(*args, **kwargs)

    def _is_for_device(self, args: Any, kwargs: dict[str, Any]) -> bool | None:
        if self._has_gpu and kwargs.get("device") is not None:
            return is_gpu(kwargs["device"])
        tensors = tensors_among([args, list(kwargs.values())])
        return any(self._training.storages.is_on_device(tensor) for tensor in tensors) or None


def is_gpu(device: torch.device | str | int) -> bool:
    """Return whether a `device` argument of torch names a GPU."""
    return isinstance(device, int) or str(device).startswith("cuda")


def follow_placement(training: FakeTraining, *, has_gpu: bool) -> None:
    """Follow the places of tensors from now on: in this thread, in new threads, and in backward passes."""

    def on_device(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        with training.placing(on_device=True):
            return function(*args, **kwargs)

    def backward(run_backward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        # torch leaves the mode while it runs a call of `backward`, but hooks and recomputed layers need it.
        with training.placing(on_device=True), PlacementMode(training, has_gpu=has_gpu):
            return run_backward(*args, **kwargs)

    def start_thread(start: Callable[..., None], thread: threading.Thread) -> None:
        run = thread.run

        def run_in_modes() -> None:
            with OperatorMode(training), PlacementMode(training, has_gpu=has_gpu):
                run()

        thread.run = run_in_modes  # type: ignore[method-assign]
        start(thread)

    wrap(torch.autograd, torch_private.BACKWARD_ENGINE, backward)
    for method in ("__init__", torch_private.DDP_BEFORE_FORWARD):  # These make the gradients' buckets, in C++.
        wrap(DistributedDataParallel, method, on_device)
    wrap(threading.Thread, "start", start_thread)
    PlacementMode(training, has_gpu=has_gpu).__enter__()
