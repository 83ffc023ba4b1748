"""Making a script believe that it has a GPU, so that it chooses the devices, precision and kernels that it would there.

Its tensors stay on the CPU. Those that it puts on the GPU are counted, and tell Python code that they are there.
"""

import contextlib
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import DataLoader

from scaling import torch_private
from scaling.errors import UsageError
from scaling.rank.patching import wrap
from scaling.rank.sizing.operators import FakeTraining
from scaling.rank.sizing.placement import is_gpu

GPU = torch.device("cuda", 0)
RNG_STATE_BYTES = 16  # a seed and an offset


@dataclass(frozen=True)
class Properties:
    """What the GPU says of itself. It is of the A100's generation, which has bf16 and TF32."""

    total_memory: int
    name: str = "GPU (not real)"
    major: int = 8
    minor: int = 0
    multi_processor_count: int = 108
    uuid: str = "0"


class StreamOrEvent(contextlib.nullcontext[None]):
    """Stands in for CUDA's streams and events. All work is done at once, so there is nothing to wait for."""

    device = GPU
    device_index = 0
    cuda_stream = 0

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def record_event(self, event: Any = None) -> Any:
        return event or StreamOrEvent()

    def query(self) -> bool:
        return True

    def is_capturing(self) -> bool:
        return False

    def elapsed_time(self, end: Any) -> float:
        return 1.0

    def wait(self, *args: Any) -> None:
        pass

    record = synchronize = wait_event = wait_stream = wait


def pretend_gpu(training: FakeTraining, *, count: int, memory_bytes: int) -> None:
    """From now on, show this process `count` GPUs of that memory, of which it may use the first."""
    os.environ["PYTORCH_DDP_USE_SIDE_STREAM"] = "0"
    _answer_queries(count, Properties(memory_bytes))
    _show_devices(training)
    _move_tensors(training)
    _autocast_on_cpu()
    _generate_on_cpu()
    wrap(DataLoader, "__iter__", _iterate_without_pinning)


def _answer_queries(count: int, properties: Properties) -> None:
    """Replace the functions of `torch.cuda` and `torch.accelerator` that would call the driver."""
    rng_state = torch.zeros(RNG_STATE_BYTES, dtype=torch.uint8)
    answers = {
        "is_available is_initialized is_bf16_supported is_tf32_supported": True,
        "is_current_stream_capturing": False,
        "device_count": count,
        "current_device current_device_index current_device_idx initial_seed utilization": 0,
        "memory_allocated max_memory_allocated memory_reserved max_memory_reserved": 0,
        "current_accelerator": torch.device("cuda"),
        "get_device_properties": properties,
        "get_device_name": properties.name,
        "get_device_capability": (properties.major, properties.minor),
        "mem_get_info get_memory_info": (properties.total_memory, properties.total_memory),
        "memory_summary": "",
        "get_rng_state": rng_state,
        "get_rng_state_all": [rng_state],
        "current_stream default_stream stream device device_index device_of": StreamOrEvent(),
        "init set_device set_device_index set_device_idx set_stream synchronize empty_cache ipc_collect": None,
        "manual_seed manual_seed_all seed seed_all set_rng_state set_rng_state_all": None,
        "reset_peak_memory_stats reset_max_memory_allocated reset_accumulated_memory_stats": None,
        "set_per_process_memory_fraction": None,
    }
    modules = [torch.cuda, torch.cuda.memory, torch.cuda.random, torch.cuda.graphs, torch.accelerator]
    for names, answer in answers.items():
        for name in names.split():
            for module in modules:
                if name in vars(module):
                    setattr(module, name, _returning(answer))
    for name in ("Stream", "Event", "device"):
        setattr(torch.cuda, name, StreamOrEvent)
    for name in ("range_push", "range_pop", "mark"):
        setattr(torch.cuda.nvtx, name, _returning(None))
    torch_private.skip_cuda_initialisation()


def _returning(answer: Any) -> Callable[..., Any]:
    """Return a function that takes any arguments, and gives that answer."""

    def stand_in(*args: Any, **kwargs: Any) -> Any:
        return answer

    return stand_in


def _show_devices(training: FakeTraining) -> None:
    """Make a tensor that is counted on the GPU say that it is there."""
    is_on_device = training.storages.is_on_device

    def on_gpu_or_real(name: str, on_gpu: Any) -> property:
        real = getattr(Tensor, name)
        return property(lambda tensor: on_gpu if is_on_device(tensor) else real.__get__(tensor))

    for name, on_gpu in {"device": GPU, "is_cuda": True, "is_cpu": False}.items():
        setattr(Tensor, name, on_gpu_or_real(name, on_gpu))
    wrap(Tensor, "get_device", lambda real, tensor: 0 if is_on_device(tensor) else real(tensor))
    wrap(Tensor, "pin_memory", lambda _, tensor, *args, **kwargs: tensor)
    wrap(Tensor, "record_stream", _returning(None))
    torch_private.keep_wrapper_subclasses_on_cpu()


def _move_tensors(training: FakeTraining) -> None:
    """Replace the functions that put a tensor on a device without an operator that would show it."""

    def to(real: Callable[..., Tensor], tensor: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        copies = kwargs.pop("copy", False)
        if args and isinstance(args[0], Tensor):
            args = (args[0].device, args[0].dtype)
        device, dtype, memory_format = torch_private.destination_of_to(args, kwargs)
        was_on_gpu = training.storages.is_on_device(tensor)
        goes_to_gpu = was_on_gpu if device is None else is_gpu(device)
        if goes_to_gpu and device is not None and device.index:
            raise UsageError(f"The script's first rank uses {device}. Only a script with one GPU a rank can be sized.")
        options = {"dtype": dtype, "memory_format": memory_format, "copy": copies or goes_to_gpu != was_on_gpu}
        if device is not None:
            options["device"] = "cpu" if goes_to_gpu else device
        # A function mode would be handed this stand-in, and call it again.
        with training.placing(on_device=goes_to_gpu), torch_private.outside_function_modes():
            return real(tensor, **options)

    def cuda(_real: Any, tensor: Tensor, device: Any = None, *args: Any, **kwargs: Any) -> Tensor:
        return tensor.to(GPU if device is None else device)

    def from_data(real: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Tensor:
        device = kwargs.get("device")
        if device is None:
            # `torch.get_default_device` would call this function.
            device = args[0].device if args and isinstance(args[0], Tensor) else torch.empty(0).device
        if not is_gpu(device):
            return real(*args, **kwargs | {"device": device})
        requires_grad = kwargs.pop("requires_grad", False)
        tensor = real(*args, **kwargs | {"device": "cpu"}).to(device)
        return tensor.requires_grad_() if requires_grad else tensor

    wrap(Tensor, "to", to)
    wrap(Tensor, "cuda", cuda)
    wrap(Tensor, "cpu", lambda _, tensor, **kwargs: tensor.to("cpu"))
    wrap(Tensor, "new_tensor", from_data)
    for name in ("tensor", "as_tensor", "asarray"):
        wrap(torch, name, from_data)


def _autocast_on_cpu() -> None:
    """Make autocast for CUDA act on the CPU, where the tensors really are."""

    def initialise(real: Callable[..., None], autocast: Any, device_type: str, *args: Any, **kwargs: Any) -> None:
        real(autocast, "cpu" if device_type == "cuda" else device_type, *args, **kwargs)

    def ask_cpu(real: Callable[[str], Any], device_type: str = "cuda") -> Any:
        return real("cpu" if device_type == "cuda" else device_type)

    torch.set_autocast_dtype("cpu", torch.float16)  # CUDA's default
    wrap(torch.autocast, "__init__", initialise)
    wrap(torch, "is_autocast_enabled", ask_cpu)
    wrap(torch, "get_autocast_dtype", ask_cpu)
    wrap(torch, "get_autocast_gpu_dtype", lambda _: torch.get_autocast_dtype("cpu"))


def _generate_on_cpu() -> None:
    """Make `torch.Generator` give a generator of the CPU, whichever device it is asked for."""
    real = torch.Generator

    class StandsForGenerator(type):
        def __call__(cls, device: Any = None) -> Any:
            return real()

        def __instancecheck__(cls, instance: object) -> bool:
            return isinstance(instance, real)

    torch.Generator = StandsForGenerator("Generator", (), {})  # type: ignore[misc, assignment]


def _iterate_without_pinning(iterate: Callable[..., Any], loader: Any) -> Any:
    loader.pin_memory = False
    return iterate(loader)
