"""Describing what a script was seen to train, and how. None of this waits for a device."""

import statistics
from collections.abc import Sequence

import torch

from scaling import torch_private
from scaling.rank.precision import cudnn_uses_tf32, products_use_tf32
from scaling.rank.sources.script import sharding
from scaling.rank.sources.script.flags import flag_settings
from scaling.rank.sources.script.observer import Observer
from scaling.rank.sources.script.step import Step
from scaling.rank.strategies.ddp import zero1_traffic
from scaling.rank.strategies.protocol import state_bytes
from scaling.record.result import ScriptFacts, Traffic, WorkloadFacts
from scaling.record.strategies import traits_of


def precision_of(observer: Observer, device: torch.device) -> str:
    """Return the precision of a script's matrix products: "bf16", "fp16", "tf32" or "fp32"."""
    dtypes: set[torch.dtype | None] = {*observer.autocast_dtypes, observer.parameters[0].dtype}
    if observer.model is not None and observer.is_sharded:  # Such a strategy may cast the weights as it gathers them.
        dtypes.update(torch_private.fsdp_compute_dtype(module) for module in observer.modules)
        dtypes.update(weight.dtype for weight in observer.model.parameters())
    if torch.bfloat16 in dtypes:
        return "bf16"
    if torch.float16 in dtypes:
        return "fp16"
    return "tf32" if products_use_tf32(device) else "fp32"


def runs_cudnn_in_tf32(observer: Observer, device: torch.device) -> bool:
    """Return whether the script's convolutions or recurrent layers take float32 tensors in TF32."""
    return cudnn_uses_tf32(observer.modules, observer.parameters, device)


def held_state_bytes(observer: Observer) -> int | None:
    """Return the size of this rank's weights, gradients and optimizer state, or None if its strategy hides them."""
    if traits_of(observer.strategy).hides_state:
        return None
    weights = [*observer.parameters, *observer.trained().model.parameters()]
    return state_bytes(weights, observer.optimizers)


def traffic_of(observer: Observer) -> Traffic | None:
    """Return what a step sends beside DDP's buckets under ZeRO-1. For a script's other strategies, return None."""
    if traits_of(observer.strategy).shards_only_optimizer:
        return zero1_traffic(observer.parameters)
    return None


def script_facts(
    observer: Observer, steps: Sequence[Step], device: torch.device, precision: str, stated_batch: int
) -> ScriptFacts:
    """Describe how the script trained in these steps. `stated_batch` stands in if no batch's size was seen."""
    largest_batch = max(max(step.batches) for step in steps)
    sample_shape = None
    if len(observer.sample_shapes) == 1:
        (only_shape,) = observer.sample_shapes
        sample_shape = list(only_shape)
    micro_batch = largest_batch or stated_batch
    accumulation = statistics.median_high(len(step.batches) for step in steps)
    return ScriptFacts(
        precision=precision,
        micro_batch=micro_batch,
        accumulation=accumulation,
        flags=flag_settings(observer, precision=precision, batch_size=micro_batch, accumulation=accumulation),
        uses_ddp=observer.ddp is not None,
        calls_per_batch=observer.calls_per_batch,
        evaluations=observer.evaluations,
        sharded=observer.is_sharded,
        calls=observer.calls,
        strategy=observer.strategy,
        sample_shape=sample_shape,
        cudnn_tf32=runs_cudnn_in_tf32(observer, device),
    )


def workload_facts(observer: Observer, script: ScriptFacts, replicas: int, state_size: int | None) -> WorkloadFacts:
    """Describe the script's model, optimizers and data. The caller fills in the code's hash."""
    model = observer.trained().model
    optimizer_names = {type(optimizer).__name__ for optimizer in observer.optimizers}
    return WorkloadFacts(
        parameters=sharding.trained_parameters(model, script.strategy, observer.parameters),
        frozen_parameters=sharding.frozen_parameters(model, script.strategy, observer.parameters),
        code_hash="",
        optimizer=" and ".join(sorted(optimizer_names)),
        dtypes=observer.dtypes,
        synthetic=False,
        samples_per_epoch=_samples_per_epoch(observer, samples_per_batch=script.micro_batch * replicas),
        script=script,
        state_bytes=state_size,
    )


def _samples_per_epoch(observer: Observer, samples_per_batch: int) -> int | None:
    """Return the size of the loader's data set if the ranks divide it among them, to within one batch each.

    Otherwise return None, since a pass of the loader may then mean anything. `samples_per_batch` is of all replicas.
    """
    epoch = observer.loaders.epoch_size
    if epoch is None or not epoch.samples:
        return None
    is_divided = abs(epoch.batches * samples_per_batch - epoch.samples) < samples_per_batch
    return epoch.samples if is_divided else None
