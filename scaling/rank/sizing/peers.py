"""Peers that do not exist: this process is rank 0 of a group whose collectives return at once."""

import copy
import inspect
from typing import Any

import torch
import torch.distributed as dist

from scaling import torch_private
from scaling.rank.patching import wrap


def pretend_group(ranks: int) -> None:
    """Make this process rank 0 of a new process group of that size."""
    if dist.is_initialized():
        dist.destroy_process_group()
    cpu_stream: Any = torch.cpu.Stream
    if not hasattr(cpu_stream, "record_event"):  # FSDP needs these, and older releases have them only for CUDA.
        cpu_stream.record_event = _do_nothing
        cpu_stream.wait_event = _do_nothing
    torch_private.init_fake_process_group(ranks)


def pretend_scripts_groups(ranks: int) -> None:
    """Make each process group that a script forms a made-up one. The whole job has that many ranks."""

    def initialise(real: Any, *args: Any, **kwargs: Any) -> None:
        if inspect.signature(real).bind(*args, **kwargs).arguments.get("backend") == torch_private.FAKE_BACKEND:
            real(*args, **kwargs)
        else:
            pretend_group(ranks)

    def new_group(real: Any, *args: Any, **kwargs: Any) -> Any:
        return real(inspect.signature(real).bind(*args, **kwargs).arguments.get("ranks"))

    stand_ins: dict[str, Any] = {
        "init_process_group": initialise,
        "new_group": new_group,
        "barrier": _do_nothing,
        "monitored_barrier": _do_nothing,
        "broadcast_object_list": _do_nothing,  # The source is nearly always rank 0.
        "all_gather_object": _gather_copies,
    }
    for module in (dist, dist.distributed_c10d, dist.device_mesh):
        for name, stand_in in stand_ins.items():
            if name in vars(module):
                wrap(module, name, stand_in)


def _gather_copies(_real: Any, object_list: list[Any], obj: Any, *args: Any, **kwargs: Any) -> None:
    """Stand in for `all_gather_object`, as if each rank had given what this one does."""
    object_list[:] = [copy.copy(obj) for _ in object_list]


def _do_nothing(*args: Any, **kwargs: Any) -> None:
    pass
