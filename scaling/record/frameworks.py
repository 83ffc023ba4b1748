"""The frameworks whose command-line flags we know, and the flag for each setting that affects the speed.

A watched job loads this module as soon as it has imported torch, so it imports nothing else of ours.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

PERSISTENT_WORKERS = "loader.persistent_workers"
PREFETCH_FACTOR = "loader.prefetch_factor"
ONLY_BY_FLAG = (PERSISTENT_WORKERS, PREFETCH_FACTOR)  # Every other setting is named by its key in our config.


@dataclass(frozen=True)
class Framework:
    """The flags of the scripts that are written for one framework."""

    parser: str  # the subclass of ArgumentParser by which such a script is known, with its module
    flags: Mapping[str, str]  # by setting. Each takes a whole number, or true or false
    precision_flags: Mapping[str, str]  # by precision. Each takes true or false


FRAMEWORKS = {
    "transformers": Framework(
        parser="transformers.hf_argparser.HfArgumentParser",
        flags={
            "loader_workers": "--dataloader_num_workers",
            PERSISTENT_WORKERS: "--dataloader_persistent_workers",
            PREFETCH_FACTOR: "--dataloader_prefetch_factor",
            "ddp.bucket_mb": "--ddp_bucket_cap_mb",
            "ddp.find_unused_parameters": "--ddp_find_unused_parameters",
            "ddp.broadcast_buffers": "--ddp_broadcast_buffers",
            "batch_size": "--per_device_train_batch_size",
            "accumulation": "--gradient_accumulation_steps",
        },
        precision_flags={"bf16": "--bf16", "fp16": "--fp16"},
    ),
}


@dataclass(frozen=True)
class FlagSettings:
    """The settings that a script takes from its command line, by a framework's flags."""

    framework: str  # a name in FRAMEWORKS
    values: dict[str, Any]  # by setting, as the script was seen to train. One that it overrides is left out

    def flags_for(self, key: str, value: Any) -> dict[str, str]:
        """Return the flags, with their values as text, that give a setting that value. It is empty if none do."""
        framework = FRAMEWORKS.get(self.framework)  # A later release may have stored one that we don't know.
        if framework is None or key not in self.values:
            return {}
        if key == "precision":
            return _precision_flags(framework, self.values[key], value)
        is_whole = isinstance(value, int | float) and value == int(value)
        if key not in framework.flags or not is_whole:
            return {}
        text = str(value).lower() if isinstance(value, bool) else str(int(value))
        return {framework.flags[key]: text}


def _precision_flags(framework: Framework, present: str, wanted: str) -> dict[str, str]:
    """Return the flags that switch the present precision off and the wanted one on, or none if it has no flag."""
    if wanted not in framework.precision_flags:
        return {}
    flags = {}
    if present in framework.precision_flags:
        flags[framework.precision_flags[present]] = "false"
    flags[framework.precision_flags[wanted]] = "true"
    return flags
