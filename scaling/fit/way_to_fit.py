"""The memory that a rank needs beyond its tensors, and the search for a change that makes it fit."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from scaling.errors import UsageError
from scaling.record.sizes import Size
from scaling.record.spec import WITH_FSDP, Spec

CONTEXT_BYTES = 1_000_000_000
NCCL_BYTES = 1_500_000_000
FRAGMENTATION = 0.1
MIN_SAVING = 0.03  # of the peak, for a change to be worth making
MAX_GPUS = 4096

Keys = dict[str, Any]  # values by dotted name
Resize = Callable[[Spec, Keys], tuple[Spec, Size]]  # raises UsageError for keys that the spec or its model refuses


@dataclass(frozen=True)
class WayToFit:
    keys: Keys  # to be given together
    needed_bytes: int


def needed_bytes(peak_bytes: float, device: str, gpus: int) -> int:
    """Return the peak with the allowances for fragmentation, the CUDA context and NCCL."""
    needed = round(peak_bytes * (1 + FRAGMENTATION))
    if device == "cuda":
        needed += CONTEXT_BYTES
        if gpus > 1:
            needed += NCCL_BYTES
    return needed


def way_to_fit(spec: Spec, size: Size, memory: int, resize: Resize) -> WayToFit | None:
    """Return keys with which the model was sized and fits, or None if no such keys were found.

    Each change is sized on top of those before it, and kept only if it saves memory. More GPUs come last, unless the
    state alone is too large.
    """
    keys: Keys = {}
    for propose in (_shard_large_state, _reshard, _checkpoint, _smaller_batch, _cast_weights, _shard):
        while change := propose(spec, size, memory):
            try:
                new_spec, new_size = resize(spec, change)
            except UsageError:
                break
            needed = needed_bytes(new_size.peak_bytes, new_spec.device, new_spec.gpus)
            if needed <= memory:
                return _on_fewer_gpus(WayToFit(keys | change, needed), new_spec, new_size, memory, resize)
            if new_size.peak_bytes > (1 - MIN_SAVING) * size.peak_bytes:
                break
            keys |= change
            spec = new_spec
            size = new_size
    return None


def _on_fewer_gpus(way: WayToFit, spec: Spec, size: Size, memory: int, resize: Resize) -> WayToFit:
    """Return the way on half of its GPUs if it still fits there, since they were chosen before the other changes."""
    gpus = spec.gpus // 2
    if "gpus" not in way.keys or needed_bytes(size.peak_bytes + size.state_bytes, spec.device, gpus) > memory:
        return way
    try:
        _, smaller = resize(spec, {"gpus": gpus})
    except UsageError:
        return way
    needed = needed_bytes(smaller.peak_bytes, spec.device, gpus)
    if needed > memory:
        return way
    return WayToFit(way.keys | {"gpus": gpus}, needed)


def _shard_large_state(spec: Spec, size: Size, memory: int) -> Keys | None:
    """Shard a state that does not fit even alone, far enough to leave half of the memory to the rest."""
    if needed_bytes(size.state_bytes, spec.device, spec.gpus) <= memory:
        return None
    return _sharding(spec, size, memory, beside_bytes=min(size.peak_bytes - size.state_bytes, memory / 2))


def _shard(spec: Spec, size: Size, memory: int) -> Keys | None:
    beside_bytes = size.peak_bytes - size.state_bytes
    if spec.training.strategy not in WITH_FSDP:  # Under FSDP, autocast keeps no 16-bit copy of the whole model.
        beside_bytes = max(0, beside_bytes - 2 * size.total_parameters)
    return _sharding(spec, size, memory, beside_bytes)


def _sharding(spec: Spec, size: Size, memory: int, beside_bytes: float) -> Keys | None:
    """Return the keys for FSDP on the fewest GPUs whose share of the state should fit beside those bytes."""
    strategy = spec.training.strategy
    keys: Keys = {}
    if strategy == "fsdp":
        whole_bytes = size.state_bytes * spec.gpus
        gpus = 2 * spec.gpus
    else:
        keys["strategy"] = "fsdp"
        whole_bytes = size.state_bytes * (spec.layout[0] if strategy == "hsdp" else 1)
        gpus = max(2, spec.gpus)
    while needed_bytes(whole_bytes / gpus + beside_bytes, spec.device, gpus) > memory and gpus <= MAX_GPUS:
        gpus *= 2
    if gpus > MAX_GPUS:
        return None
    if gpus != spec.gpus:
        keys["gpus"] = gpus
    return keys


def _reshard(spec: Spec, size: Size, memory: int) -> Keys | None:
    if spec.training.fsdp.reshard_after_forward:
        return None
    return {"fsdp.reshard_after_forward": True}


def _checkpoint(spec: Spec, size: Size, memory: int) -> Keys | None:
    if spec.training.activation_checkpointing or not _has_activations(size):
        return None
    return {"activation_checkpointing": True}


def _smaller_batch(spec: Spec, size: Size, memory: int) -> Keys | None:
    """Halve the batch until it should fit, if all but the state shrinks with it."""
    batch = spec.training.micro_batch
    if batch == 1 or not _has_activations(size):
        return None
    bytes_per_sample = (size.peak_bytes - size.state_bytes) / batch
    batch //= 2
    while batch > 1 and needed_bytes(size.state_bytes + batch * bytes_per_sample, spec.device, spec.gpus) > memory:
        batch //= 2
    return {"batch_size": batch}


def _cast_weights(spec: Spec, size: Size, memory: int) -> Keys | None:
    """Spare each rank autocast's copy of the frozen weights."""
    training = spec.training
    if training.strategy not in WITH_FSDP or training.fsdp.cast_weights or size.precision not in ("bf16", "fp16"):
        return None
    if size.parameters == size.total_parameters:
        return None
    return {"fsdp.cast_weights": True}


def _has_activations(size: Size) -> bool:
    return size.activation_bytes > MIN_SAVING * size.peak_bytes
