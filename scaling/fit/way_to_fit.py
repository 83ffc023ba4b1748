"""The search for keys with which a model fits, when it does not fit as it is.

Each `_propose_*` function takes a spec, its size and the device's memory in bytes. It returns keys that may save
memory, or None. Its arithmetic is only a guess: no keys are named to the user unless they were sized and fit.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from scaling.errors import UsageError
from scaling.fit.memory import needed_bytes
from scaling.record.sizes import Size
from scaling.record.spec import Spec
from scaling.record.strategies import FULLY_SHARDED, KeyFamily, Sharding

MIN_SAVING = 0.03  # of the peak, for a change to be worth making
MAX_GPUS = 4096
BYTES_IN_16_BITS = 2

Keys = dict[str, Any]  # values by dotted name
# Returns the spec with the keys changed, and its size. It raises UsageError if the spec or its model refuses them.
Resize = Callable[[Spec, Keys], tuple[Spec, Size]]


@dataclass(frozen=True)
class WayToFit:
    """Keys with which the model fits, and the memory that a rank then needs."""

    keys: Keys  # to be given together
    needed_bytes: int


def way_to_fit(spec: Spec, size: Size, memory: int, resize: Resize) -> WayToFit | None:
    """Return config keys with which the model fits in `memory` bytes, or None if no such keys were found.

    `size` is a rank's memory under `spec`, and `resize` computes it under other keys. Each kind of change is applied on
    top of those before it, and repeated for as long as it saves at least MIN_SAVING of the peak. More GPUs come last,
    unless the state (the weights, the gradients and the optimizer's state) alone is too large.
    """
    keys: Keys = {}
    proposers = (
        _propose_sharding_large_state,
        _propose_resharding,
        _propose_checkpointing,
        _propose_smaller_batch,
        _propose_casting_weights,
        _propose_sharding,
    )
    for propose in proposers:
        while change := propose(spec, size, memory):
            try:
                new_spec, new_size = resize(spec, change)
            except UsageError:  # The model or its config refuses this change, so go on to the next kind.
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
    """Return `way` with half of its GPUs if the model still fits on those, and otherwise `way` as it is.

    The GPUs may have been chosen before other changes saved memory. `spec` and `size` are those under the way's keys.
    """
    if "gpus" not in way.keys:  # The count is the user's own.
        return way
    gpus = spec.gpus // 2
    estimated_peak_bytes = size.peak_bytes + size.state_bytes  # Each rank's share of the state would double.
    if needed_bytes(estimated_peak_bytes, spec.device, gpus) > memory:
        return way
    try:
        _, size_on_fewer = resize(spec, {"gpus": gpus})
    except UsageError:
        return way
    needed = needed_bytes(size_on_fewer.peak_bytes, spec.device, gpus)
    if needed > memory:
        return way
    return WayToFit(way.keys | {"gpus": gpus}, needed)


def _propose_sharding_large_state(spec: Spec, size: Size, memory: int) -> Keys | None:
    """Return keys that shard the weights, gradients and optimizer state, if those alone do not fit in `memory` bytes.

    Return None if they do fit. The GPUs are chosen to leave room for the rest of the peak, such as the activations, but
    for no more than half of the memory, since later changes shrink that rest.
    """
    if needed_bytes(size.state_bytes, spec.device, spec.gpus) <= memory:
        return None
    other_bytes = min(size.peak_bytes - size.state_bytes, memory / 2)
    return _keys_to_shard(spec, size, memory, other_bytes)


def _propose_sharding(spec: Spec, size: Size, memory: int) -> Keys | None:
    """Return keys that shard the model over enough GPUs for all of its peak to fit in `memory` bytes, or None."""
    # Sharding divides only the state: the weights, the gradients and the optimizer's state.
    other_bytes = size.peak_bytes - size.state_bytes
    if not spec.training.traits.shards_weights:  # Sharding also does away with autocast's 16-bit copy of the model.
        autocast_copy_bytes = BYTES_IN_16_BITS * size.total_parameters
        other_bytes = max(0, other_bytes - autocast_copy_bytes)
    return _keys_to_shard(spec, size, memory, other_bytes)


def _keys_to_shard(spec: Spec, size: Size, memory: int, other_bytes: float) -> Keys | None:
    """Return the keys for full sharding, doubling the GPUs until a rank's share of the state should fit in `memory`.

    The state is the weights, the gradients and the optimizer's state. `other_bytes` is what a rank holds beside its
    share of that. Return None if MAX_GPUS are not enough.
    """
    traits = spec.training.traits
    keys: Keys = {}
    if traits.weights is Sharding.ALL:  # It is fully sharded already, so only more GPUs can help.
        shards = spec.gpus
        gpus = 2 * spec.gpus
    else:
        keys["strategy"] = FULLY_SHARDED.name
        shards = spec.layout[0] if traits.shards_within_nodes else 1
        gpus = max(2, spec.gpus)
    whole_state_bytes = size.state_bytes * shards  # `size` has one rank's share, of that many.
    while gpus <= MAX_GPUS and needed_bytes(whole_state_bytes / gpus + other_bytes, spec.device, gpus) > memory:
        gpus *= 2
    if gpus > MAX_GPUS:
        return None
    if gpus != spec.gpus:
        keys["gpus"] = gpus
    return keys


def _propose_resharding(spec: Spec, size: Size, memory: int) -> Keys | None:
    """Return the key that makes FSDP free its gathered weights after the forward pass, unless it does so already."""
    if spec.training.fsdp.reshard_after_forward:
        return None
    return {"fsdp.reshard_after_forward": True}


def _propose_checkpointing(spec: Spec, size: Size, memory: int) -> Keys | None:
    """Return the key for activation checkpointing, unless it is on already or has too little to save."""
    if spec.training.activation_checkpointing or not _activations_matter(size):
        return None
    return {"activation_checkpointing": True}


def _propose_smaller_batch(spec: Spec, size: Size, memory: int) -> Keys | None:
    """Return a `batch_size` that is halved until it should fit in `memory` bytes, or None if that would not help.

    It assumes that all of the peak but the weights, gradients and optimizer state shrinks with the batch.
    """
    batch = spec.training.micro_batch
    if batch == 1 or not _activations_matter(size):
        return None
    bytes_per_sample = (size.peak_bytes - size.state_bytes) / batch
    batch //= 2
    while batch > 1 and needed_bytes(size.state_bytes + batch * bytes_per_sample, spec.device, spec.gpus) > memory:
        batch //= 2
    return {"batch_size": batch}


def _propose_casting_weights(spec: Spec, size: Size, memory: int) -> Keys | None:
    """Return the key that makes FSDP gather weights in 16 bits, if that spares autocast's copy of frozen weights."""
    training = spec.training
    can_switch_on = training.traits.heeds(KeyFamily.FSDP) and not training.fsdp.cast_weights
    has_frozen_weights = size.parameters != size.total_parameters
    copies_frozen_weights = has_frozen_weights and size.precision in ("bf16", "fp16")
    if can_switch_on and copies_frozen_weights:
        return {"fsdp.cast_weights": True}
    return None


def _activations_matter(size: Size) -> bool:
    """Return whether the activations are a large enough share of the peak to be worth reducing."""
    return size.activation_bytes > MIN_SAVING * size.peak_bytes
