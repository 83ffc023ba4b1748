"""Which keys go together. The config refuses a request by these rules, and a remedy is held to the same ones."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

from scaling.errors import Refusal, UsageError
from scaling.record.keys import Keys, declared
from scaling.record.machine import Gpu
from scaling.record.spec import DS2_FACTORY, POWERSGD_PLAIN_STEPS, Placement, Spec, Timing, Training

AMD_NEEDS = {"bf16": "an MI100 or later", "tf32": "an MI300 or later with torch 2.10 or later"}


def check_keys(spec: Spec, *, only_sizes: bool = False) -> None:
    """Raise UsageError if the spec has keys that cannot go together on any hardware. `only_sizes` is for `fit`."""
    training = spec.training
    if spec.requested.largest_batch and not spec.model.kind.can_be_searched and not only_sizes:
        spec.requested.keys().refuse(
            "batch_size",
            "a script cannot be searched in a study. python -m scaling.fit with the same keys and --memory tells its "
            "largest batch.",
        )
    _check_model_kind(spec)
    _check_strategy_keys(training)
    if training.global_batch_size and spec.requested.accumulation > 1:
        spec.requested.keys().refuse(
            "accumulation", "global_batch_size sets it for each count. Leave one of the two out."
        )
    if training.tune.cuda_graphs and spec.model.factory == DS2_FACTORY:
        raise UsageError(f"tune.cuda_graphs=true, but {spec.model.name} has no loop to record. It is for ds2_paddle.")
    if not spec.timing.stopping.auto_warmup:
        _check_warmup(spec)


def _check_strategy_keys(training: Training) -> None:
    """Raise UsageError if a key was changed that the chosen strategy would not heed."""
    for key in declared(training):
        strategies = key.rules.strategies  # those that heed the key. If none is listed, all do
        is_heeded = not strategies or training.strategy in strategies
        if key.is_changed and not is_heeded:
            raise UsageError(
                f"{key.override} is for strategy={' or '.join(strategies)}, and {training.strategy} would "
                "not heed it. Leave it out, or run that strategy in a command of its own."
            )


def _check_warmup(spec: Spec) -> None:
    """Raise UsageError if the stated warm-up would end before compression or compilation has set in."""
    keys = spec.requested.keys()
    if spec.training.ddp.compression == "powersgd" and spec.timing.warmup < POWERSGD_PLAIN_STEPS:
        keys.refuse("warmup", f"powersgd compresses only after {POWERSGD_PLAIN_STEPS} steps. Use warmup=auto.")
    if spec.training.tune.compile and spec.timing.warmup < 2:
        keys.refuse("warmup", "tune.compile compiles in the second step, which would be timed. Use warmup=auto.")


def _check_model_kind(spec: Spec) -> None:
    """Raise UsageError for a key that this kind of model, a script or a factory, would not heed.

    Otherwise the results would be labelled with a setting that the script never saw.
    """
    kind = spec.model.kind
    keys = spec.requested.keys()
    if not kind.heeds_training_keys:
        for key in declared(spec.training):
            if key.is_changed and not key.rules.for_scripts:
                raise UsageError(f"{key.override}, but a script sets that itself. Leave the key out.")
    if kind.has_own_loop and spec.timing.stopping.epochs:
        keys.refuse("epochs", "a script is timed by its steps. Use steps, or leave it to auto.")
    if kind.has_own_loop and spec.requested.has_value("warmup", 0):
        keys.refuse("warmup", "a script's clock can start only at the end of its first step. Use warmup=auto.")


def check_device(spec: Spec, gpu: Gpu | None = None) -> None:
    """Raise Refusal if the spec cannot run on its kind of device, or on `gpu` where that is known."""
    precision = spec.training.precision
    compression = spec.training.ddp.compression
    if precision == "fp16" and compression == "powersgd":
        cause = "its error feedback would keep the overflow with which the loss scale is found"
        raise Refusal(f"ddp.compression=powersgd cannot go with precision=fp16: {cause}", "Use precision=bf16 or fp32")
    if spec.training.fsdp.cast_weights and precision in ("fp32", "tf32"):
        raise Refusal(f"fsdp.cast_weights=true has nothing to cast to under {precision}", "Use precision=bf16")
    if spec.device == "cpu":
        for key in declared(spec.training):
            if key.is_changed and key.rules.cuda_only:
                raise Refusal(f"{key.override} works only on GPUs", "With device=cpu, leave it out")
        if precision == "tf32":
            raise Refusal("precision=tf32 exists only on GPUs", "With device=cpu, use precision=fp32")
        if compression == "bf16":
            raise Refusal("ddp.compression=bf16 needs NCCL", "With device=cpu, use ddp.compression=fp16")
    elif gpu:
        for name, value in (("precision", precision), ("ddp.compression", compression)):
            if value in ("tf32", "bf16") and value not in gpu.precisions:
                needed = "Ampere or later" if gpu.amd_precisions is None else AMD_NEEDS[value]
                raise Refusal(f"{name}={value} needs {needed}, not {gpu.name}", f"Use {name}=fp16")


def with_batches(spec: Spec) -> Spec:
    """Return the spec with `micro_batch` and `accumulation` worked out for its count of GPUs.

    Raise UsageError if its batches or its strategy do not suit that count.
    """
    training = spec.training
    if spec.gpus % spec.ranks_per_replica:
        raise UsageError(
            f"gpus={spec.gpus} makes no whole replicas of model.ranks_per_replica={spec.ranks_per_replica}. Use a "
            "multiple of it."
        )
    micro_batch = training.batch_size
    accumulation = training.accumulation
    if training.global_batch_size:
        # A script that is not told how often to accumulate must take its whole share in one batch.
        cannot_accumulate = spec.model.kind.runs_as_command and "{accumulation}" not in spec.model.command
        max_batch = training.global_batch_size if cannot_accumulate else training.batch_size
        micro_batch, accumulation = split_batch(max_batch, training.global_batch_size, spec.replicas)
    if training.ddp.static_graph and accumulation > 1:
        raise UsageError(
            f"ddp.static_graph=true, but at gpus={spec.gpus} a step accumulates {accumulation} batches, and PyTorch "
            "fails on the two together. Leave ddp.static_graph out."
        )
    has_uneven_nodes = len(set(spec.layout)) > 1
    if training.traits.shards_within_nodes and has_uneven_nodes:
        raise UsageError(
            f"strategy={training.strategy} needs as many ranks on each node, and gpus={spec.gpus} gives {spec.layout}. "
            f"Use a multiple of {spec.layout[0]}."
        )
    return spec.but(micro_batch=micro_batch, accumulation=accumulation)


def split_batch(batch_size: int, global_batch_size: int, gpus: int) -> tuple[int, int]:
    """Return a rank's samples in a forward pass, and its passes in a step, that make exactly the global batch.

    A pass takes at most `batch_size` samples. If there are several, each takes at least half of that. Raise
    UsageError if there is no such split.
    """
    share, left_over = divmod(global_batch_size, gpus)
    if left_over:
        raise UsageError(
            f"global_batch_size={global_batch_size} cannot be shared equally among {gpus} ranks. Use a multiple of "
            f"every count, such as {(share + 1) * gpus} for this one."
        )
    min_passes = math.ceil(share / batch_size)
    for accumulation in range(min_passes, min(2 * min_passes, share) + 1):
        micro_batch, remainder = divmod(share, accumulation)
        is_large_enough = accumulation == 1 or 2 * micro_batch >= batch_size
        if remainder == 0 and is_large_enough:
            return micro_batch, accumulation
    raise UsageError(
        f"global_batch_size={global_batch_size} gives each of {gpus} ranks {share} samples, which make no equal "
        f"batches near batch_size={batch_size}. Use global_batch_size={min_passes * batch_size * gpus}."
    )


def overridden(spec: Spec, overrides: Mapping[str, Any]) -> Spec:
    """Return the spec with those keys changed, by dotted name. Raise UsageError where the config would refuse them."""
    # Nest the dotted names. A group, such as `ddp`, is given whole, with its other keys at their present values.
    changes: dict[str, Any] = {}
    for name, value in overrides.items():
        group, _, inner_name = name.rpartition(".")
        if group:
            if group not in changes:
                changes[group] = _values_of_group(spec, group)
            changes[group] = {**changes[group], inner_name: value}
        else:
            changes[name] = value
    # Check each value and set it in the part of the spec that declares it, and then in the stored config.
    for record in (Training, Timing, Placement):
        spec = spec.but(**Keys(changes).fields_of(record, only_given=True))
    spec = spec.but(config=spec.origin.config | changes)
    check_keys(spec)
    check_device(spec)
    return with_batches(spec)


def _values_of_group(spec: Spec, group: str) -> dict[str, Any]:
    """Return the present values of a group of keys, such as `ddp`: the spec's if it has them, or else the config's."""
    if any(key.name.startswith(f"{group}.") for key in declared(spec.training)):
        return dataclasses.asdict(getattr(spec.training, group))
    return spec.origin.config.get(group) or {}


def values_of(spec: Spec) -> dict[str, Any]:
    """Return the value of every key by its dotted name. Where the user gave `auto` or `max`, return what was used."""
    values = spec.requested.by_dotted_name()
    for record in vars(spec).values():
        values |= {key.name: key.value for key in declared(record)}
    return values
