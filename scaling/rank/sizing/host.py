"""Protecting the machine on which a script is sized: its memory, and the caches that real runs read later."""

import os
import sys
import threading
import time
from collections.abc import Callable
from typing import Any, NoReturn

import torch

from scaling import torch_private
from scaling.guard import hooks
from scaling.guard.policy import SYSTEM_FOLDERS, Policy
from scaling.guard.settings import settings_from_environment
from scaling.rank.patching import wrap
from scaling.rank.probes.memory import available_host_bytes, own_resident_bytes
from scaling.rank.sizing.operators import FakeTraining

MAX_HOST_BYTES = 16 << 30  # A login node is shared, however much it has.
HOST_SHARE = 0.5  # of the memory that is available
POLL_S = 0.02
HARMLESS_ENDINGS = (".lock", ".pyc")

Refuse = Callable[[str], NoReturn]  # It ends the process, with a reason for the user.


def cap_memory(limit_bytes: int | None, refuse: Refuse) -> None:
    """Start a thread that refuses to go on once this process holds more memory than the limit, or than the default."""
    limit = limit_bytes or min(MAX_HOST_BYTES, HOST_SHARE * (available_host_bytes() or float("inf")))

    def watch() -> None:
        while own_resident_bytes() <= limit:
            time.sleep(POLL_S)
        refuse(
            f"Sizing was stopped when the script held over {limit / 1e9:.1f} GB of this machine's memory. It loads "
            "that much data, or makes its weights where they cannot be kept fake, as in NumPy. Give it less data, "
            "build the model from torch's modules, or raise --host-memory."
        )

    threading.Thread(target=watch, daemon=True).start()


def protect_caches(training: FakeTraining, refuse: Refuse) -> None:
    """Refuse to go on if the script is about to write made-up values to a cache, which the guard lets it change."""
    settings = settings_from_environment()
    assert settings
    policy = Policy(settings)
    discarded_folders = (os.path.dirname(settings.scratch), *SYSTEM_FOLDERS)  # noqa: PTH120
    scratch_name = os.path.basename(settings.scratch)  # noqa: PTH119

    def refuse_if_cache(file: Any) -> None:
        if not isinstance(file, str | os.PathLike):
            return
        path = os.path.realpath(file)
        is_discarded = path.startswith(discarded_folders) or scratch_name in path
        is_harmless = path.endswith(HARMLESS_ENDINGS) or "__pycache__" in path
        if not is_discarded and not is_harmless and policy.is_shared(path):
            refuse(
                f"The script would store made-up values in {path}, where a real run would find them. Run it once for "
                "real, so that this cache is filled, and then size it."
            )

    def before_open(event: str, args: tuple[Any, ...]) -> None:
        if event == "open" and training.values.has_given_out_data and args[2] & (os.O_WRONLY | os.O_RDWR):
            refuse_if_cache(args[0])

    def save(real: Callable[..., Any], obj: Any, f: Any, *args: Any, **kwargs: Any) -> Any:
        tensors = torch_private.tensors_in(obj)
        if not tensors or any(training.storages.is_fake(tensor) for tensor in tensors):  # A module has none in sight.
            refuse_if_cache(f if isinstance(f, str | os.PathLike) else getattr(f, "name", None))
        return real(obj, f, *args, **kwargs)

    def save_safetensors(real: Callable[..., Any], tensors: Any, filename: Any, *args: Any, **kwargs: Any) -> Any:
        if any(training.storages.is_fake(tensor) for tensor in tensors.values()):
            refuse_if_cache(filename)
        return real(tensors, filename, *args, **kwargs)

    sys.addaudithook(before_open)
    wrap(torch, "save", save)
    hooks.wrap_when_imported("safetensors.torch", "save_file", save_safetensors)
