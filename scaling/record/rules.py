"""Which keys go together. The config refuses a request by these rules, and a remedy is held to the same ones."""

import math
from collections.abc import Mapping
from typing import Any

from scaling.errors import Refusal, UsageError
from scaling.record.keys import Keys, declared, flattened, show
from scaling.record.spec import POWERSGD_PLAIN_STEPS, SPEECH_FACTORIES, Placement, Spec, Timing, Training


def check_keys(spec: Spec) -> None:
    """What is wrong on any hardware."""
    training, timing, keys = spec.training, spec.timing, Keys(spec.origin.config)
    if spec.model.is_script:
        _check_script(spec, keys)
    for name, rules, value, default in declared(training):
        if rules.strategies and training.strategy not in rules.strategies and value != default:
            raise UsageError(
                f"{name}={show(value)} is for strategy={' or '.join(rules.strategies)}, and {training.strategy} would "
                "not heed it. Leave it out, or run that strategy in a command of its own."
            )
    if training.global_batch_size and spec.origin.config.get("accumulation", 1) > 1:
        keys.refuse("accumulation", "global_batch_size sets it for each count. Leave one of the two out.")
    if training.tune.cuda_graphs and spec.model.factory == SPEECH_FACTORIES[0]:
        raise UsageError(f"tune.cuda_graphs=true, but {spec.model.name} has no loop to record. It is for ds2_paddle.")
    if not timing.stopping.auto_warmup:
        if training.ddp.compression == "powersgd" and timing.warmup < POWERSGD_PLAIN_STEPS:
            keys.refuse("warmup", f"powersgd compresses only after {POWERSGD_PLAIN_STEPS} steps. Use warmup=auto.")
        if training.tune.compile and timing.warmup < 2:
            keys.refuse("warmup", "tune.compile compiles in the second step, which would be timed. Use warmup=auto.")


def _check_script(spec: Spec, keys: Keys) -> None:
    """A curve must not carry the name of a setting that the script never saw."""
    for name, rules, value, default in declared(spec.training):
        if not rules.for_scripts and value != default:
            raise UsageError(f"{name}={show(value)}, but a script sets that itself. Leave the key out.")
    if spec.says("batch_size", "max"):
        keys.refuse("batch_size", "a script cannot be searched. Give the size of its batches on one rank.")
    if spec.timing.stopping.epochs:
        keys.refuse("epochs", "a script is timed by its steps. Use steps, or leave it to auto.")
    if spec.origin.config.get("warmup") == 0:
        keys.refuse("warmup", "a script's clock can start only at the end of its first step. Use warmup=auto.")


def check_device(spec: Spec, capability: int | None = None, gpu: str = "this GPU") -> None:
    """What cannot run on the spec's kind of device, or on a GPU of that generation."""
    precision, compression = spec.training.precision, spec.training.ddp.compression
    if precision == "fp16" and compression == "powersgd":
        cause = "its error feedback would keep the overflow with which the loss scale is found"
        raise Refusal(f"ddp.compression=powersgd cannot go with precision=fp16: {cause}", "Use precision=bf16 or fp32")
    if spec.training.fsdp.cast_weights and precision in ("fp32", "tf32"):
        raise Refusal(f"fsdp.cast_weights=true has nothing to cast to under {precision}", "Use precision=bf16")
    if spec.device == "cpu":
        for name, rules, value, default in declared(spec.training):
            if rules.cuda_only and value != default:
                raise Refusal(f"{name}={show(value)} works only on GPUs", "With device=cpu, leave it out")
        if precision == "tf32":
            raise Refusal("precision=tf32 exists only on NVIDIA GPUs", "With device=cpu, use precision=fp32")
        if compression == "bf16":
            raise Refusal("ddp.compression=bf16 needs NCCL", "With device=cpu, use ddp.compression=fp16")
    elif capability and capability < 8:
        for name, value in (("precision", precision), ("ddp.compression", compression)):
            if value in ("tf32", "bf16"):
                raise Refusal(f"{name}={value} needs Ampere or later, not {gpu}", f"Use {name}=fp16")


def with_batches(spec: Spec) -> Spec:
    """Cuts a step's samples into forward passes, for the spec's count."""
    training, total = spec.training, spec.training.global_batch_size
    micro_batch, accumulation = training.batch_size, training.accumulation
    if total:
        cannot_accumulate = spec.model.is_script and "{accumulation}" not in spec.model.args["command"]
        micro_batch, accumulation = split_batch(total if cannot_accumulate else micro_batch, total, spec.gpus)
    if training.ddp.static_graph and accumulation > 1:
        raise UsageError(
            f"ddp.static_graph=true, but at gpus={spec.gpus} a step accumulates {accumulation} batches, and PyTorch "
            "fails on the two together. Leave ddp.static_graph out."
        )
    if training.strategy == "hsdp" and len(set(spec.layout)) > 1:
        raise UsageError(
            f"strategy=hsdp needs as many ranks on each node, and gpus={spec.gpus} gives {spec.layout}. Use a multiple "
            f"of {spec.layout[0]}."
        )
    return spec.but(micro_batch=micro_batch, accumulation=accumulation)


def split_batch(batch_size: int, global_batch_size: int, gpus: int) -> tuple[int, int]:
    """A rank's samples in a forward pass, and its passes in a step. The global batch is kept exactly."""
    share, left_over = divmod(global_batch_size, gpus)
    if left_over:
        raise UsageError(
            f"global_batch_size={global_batch_size} cannot be shared equally among {gpus} ranks. Use a multiple of "
            f"every count, such as {(share + 1) * gpus} for this one."
        )
    passes = math.ceil(share / batch_size)
    for accumulation in range(passes, min(2 * passes, share) + 1):
        if share % accumulation == 0 and (accumulation == 1 or 2 * share // accumulation >= batch_size):
            return share // accumulation, accumulation
    raise UsageError(
        f"global_batch_size={global_batch_size} gives each of {gpus} ranks {share} samples, which make no equal "
        f"batches near batch_size={batch_size}. Use global_batch_size={passes * batch_size * gpus}."
    )


def overridden(spec: Spec, overrides: Mapping[str, Any]) -> Spec:
    """The same launch with those keys, by dotted name. Raises UsageError where the config would refuse them."""
    config = dict(spec.origin.config)
    given: dict[str, Any] = {}
    for name, value in overrides.items():
        group, _, inner = name.rpartition(".")
        if group:
            held = getattr(spec.training, group) if group in ("ddp", "tune", "fsdp") else None
            value = {**given.get(group, vars(held) if held else config.get(group) or {}), inner: value}
        given[group or name] = value
    for record in (Training, Timing, Placement):
        spec = spec.but(**Keys(given).fields_of(record, only_given=True))
    spec = spec.but(config=config | given)
    check_keys(spec)
    check_device(spec)
    return with_batches(spec)


def values_of(spec: Spec) -> dict[str, Any]:
    """Each key as it was settled, by dotted name."""
    settled = {name: value for record in vars(spec).values() for name, _, value, _ in declared(record)}
    return flattened(spec.origin.config) | settled
