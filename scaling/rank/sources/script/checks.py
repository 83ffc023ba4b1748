"""Refusing a script that would give a scaling curve that looks right and is wrong."""

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import nn

from scaling import torch_private
from scaling.errors import UsageError
from scaling.rank.peers import Peers
from scaling.rank.probes.environment import gpu_uuid
from scaling.rank.sources.script import facts
from scaling.rank.sources.script.observer import Observer
from scaling.rank.sources.script.step import UNSIZED, Step
from scaling.record.spec import Spec

CHECKED_STEPS = 3  # One would not do, since a loop that accumulates may take its first step early.
EQUAL_WEIGHTS_TOLERANCE = 1e-7  # relative, between the sums of two ranks' weights
LOOKS_PERFECT = "and independent copies would look like perfect scaling"


def check_ranks(spec: Spec) -> None:
    """Raise UsageError unless the script has joined a process group of the spec's size. One rank needs no group."""
    if spec.gpus > 1 and not dist.is_initialized():
        raise UsageError(
            f"The script took a step without joining a process group, {LOOKS_PERFECT}. Call "
            "torch.distributed.init_process_group() and use DistributedDataParallel, or turn on its distributed mode."
        )
    if dist.is_initialized() and dist.get_world_size() != spec.gpus:
        raise UsageError(
            f"The script's process group has {dist.get_world_size()} rank(s), and gpus={spec.gpus}. Let it read "
            "WORLD_SIZE, or pass it {gpus}."
        )


def checked_device(observer: Observer, peers: Peers, spec: Spec) -> torch.device:
    """Return the device of the script's weights.

    Raise UsageError if that is not of the spec's kind, if the rank uses several GPUs, or if ranks share a GPU.
    """
    devices = {parameter.device for parameter in observer.parameters if parameter.device.type == spec.device}
    if not devices:
        raise UsageError(
            f"The study is of device={spec.device}, and the script's weights are elsewhere. Make it use the GPU of "
            "its LOCAL_RANK, or measure it with device=cpu."
        )
    data_parallel = [module for module in observer.modules if isinstance(module, nn.DataParallel)]
    if len(devices) > 1 or any(len(module.device_ids) > 1 for module in data_parallel):
        raise UsageError("The script uses several GPUs in one rank, so its counts would be wrong. Give each rank one.")
    device = devices.pop()
    if device.type == "cuda":
        uuids = peers.gather(gpu_uuid(device))
        if len(set(uuids)) < spec.gpus:
            raise UsageError("Some of the script's ranks share a GPU. Make each use the one of its LOCAL_RANK.")
    return device


def check_replicas(observer: Observer, ranks: int) -> None:
    """Raise UsageError if the script uses model parallelism.

    Ranks that split a model work on the same samples, which would be counted once for each of them.
    """
    splits = max(_split_mesh_dimensions(weight) for weight in observer.parameters)
    allowed_splits = 1 if observer.is_sharded else 0  # FSDP splits each weight once, and is still data parallelism.
    ddp = observer.ddp
    ddp_leaves_ranks_out = ddp is not None and ddp.process_group.size() < ranks
    if splits > allowed_splits or ddp_leaves_ranks_out:
        raise UsageError(
            "The script splits its model among ranks (tensor parallelism, or another kind of model parallelism), so "
            "several of them work on the same samples. Only data parallelism can be measured: turn the other off, or "
            "give your own timings to python -m scaling.summarize as a table."
        )


def _split_mesh_dimensions(weight: Any) -> int:
    """Return along how many dimensions of its device mesh a DTensor is split among ranks. A plain tensor has 0."""
    mesh = getattr(weight, "device_mesh", None)
    if not mesh or not hasattr(weight, "placements"):
        return 0
    splits = 0
    for ranks, placement in zip(mesh.shape, weight.placements, strict=True):
        if ranks > 1 and not placement.is_replicate():
            splits += 1
    return splits


def check_batches(steps: Sequence[Step], spec: Spec) -> None:
    """Raise UsageError if the steps' samples cannot be counted, or their batches are not as the spec states.

    One step that is right is enough, since an epoch may end in a short one.
    """
    if spec.model.args["batch_dim"] is None:  # The user has asked us to take the batch size on trust.
        return
    sized_steps = [step for step in steps if UNSIZED not in step.batches]
    if not sized_steps:
        raise UsageError(
            "No tensor was seen to go into a module with weights, so the script's samples cannot be counted. "
            "model.batch_dim=null takes batch_size on trust."
        )
    if not spec.model.args["check_batch"]:
        return
    if spec.training.global_batch_size:
        _check_global_batch(sized_steps, spec)
    else:
        _check_batch_size(sized_steps, spec)
        _check_accumulation(sized_steps, spec)


def _check_global_batch(steps: Sequence[Step], spec: Spec) -> None:
    """Raise UsageError unless some step holds `global_batch_size` samples over all ranks."""
    stated = spec.training.global_batch_size
    global_batches = [sum(step.batches) * spec.gpus for step in steps]
    if stated not in global_batches:
        size = _largest_batch(steps)
        raise UsageError(
            f"global_batch_size={stated}, but the script's steps hold {max(global_batches)} samples over "
            f"{spec.gpus} rank(s). Pass it {{batch_size}} in model.command or, if each rank always takes {size}, "
            f"use batch_size={size} in place of global_batch_size."
        )


def _check_batch_size(steps: Sequence[Step], spec: Spec) -> None:
    """Raise UsageError unless the largest batch of the steps has `batch_size` samples."""
    stated = spec.training.batch_size
    size = _largest_batch(steps)
    if size == stated:
        return
    if spec.gpus > 1 and size * spec.gpus == stated:
        global_batch = sum(steps[-1].batches) * spec.gpus
        way_out = f"It divides its batch among the ranks: say global_batch_size={global_batch}."
    else:
        way_out = (
            f"Say batch_size={size}, or pass it {{batch_size}} in model.command. If {size} is not its batch, see "
            "model.batch_dim; if its batches vary, model.check_batch."
        )
    raise UsageError(f"batch_size={stated}, but the script gives its model {size} samples. {way_out}")


def _check_accumulation(steps: Sequence[Step], spec: Spec) -> None:
    """Raise UsageError if the spec states an accumulation above 1, and no step has that many backward passes."""
    stated = spec.training.accumulation
    backward_passes = [len(step.batches) for step in steps]
    if stated > 1 and stated not in backward_passes:
        raise UsageError(
            f"accumulation={stated}, but the script makes {max(backward_passes)} backward pass(es) to a "
            "step. Leave the key out, or pass it {accumulation} in model.command."
        )


def _largest_batch(steps: Sequence[Step]) -> int:
    """Return the most samples that any one backward pass of these steps had."""
    return max(max(step.batches) for step in steps)


def checked_precision(observer: Observer, device: torch.device, spec: Spec) -> str:
    """Return the precision that the script trains in. Raise UsageError if the config names another."""
    asked = spec.requested.precision
    seen = facts.precision_of(observer, device)
    # By default, cuDNN runs a float32 script's convolutions in TF32. Call that tf32, unless the user calls it fp32.
    may_be_called_tf32 = seen == "fp32" and asked != "fp32"
    if may_be_called_tf32 and facts.runs_cudnn_in_tf32(observer, device):
        seen = "tf32"
    if asked not in ("auto", seen):
        raise UsageError(
            f"precision={asked}, but the script trains in {seen}. Leave the key out, or pass it {{precision}} in "
            "model.command."
        )
    return seen


def check_weights(observer: Observer, peers: Peers, spec: Spec) -> None:
    """Raise UsageError if, after the timed steps, the weights are not finite or the ranks have trained independently.

    Sharded weights are not checked, since each rank rightly holds other values.
    """
    if observer.is_sharded:
        return
    with torch.no_grad():
        weight_sum = math.fsum(float(parameter.sum(dtype=torch.float32).real) for parameter in observer.parameters)
    if not math.isfinite(weight_sum):
        raise UsageError("The script's weights are not finite, and a broken model's speed means nothing.")
    if spec.gpus > 1 and observer.ddp is None:  # Without DDP, look for signs that the script exchanges by itself.
        sums = peers.gather(weight_sum)
        ranks_agree = math.isclose(min(sums), max(sums), rel_tol=EQUAL_WEIGHTS_TOLERANCE)
        # Ranks with one seed and the same data agree without any exchange. Start-up alone may make a few collectives.
        collectives = _count_collectives()
        hardly_communicated = collectives is not None and collectives < CHECKED_STEPS
        if hardly_communicated or not ranks_agree:
            raise UsageError(
                f"The script's ranks do not exchange gradients, {LOOKS_PERFECT}. Wrap the model in "
                "DistributedDataParallel, and call that wrapper. If each rank holds a part of the model, that is model "
                "parallelism, which cannot be measured."
            )


def _count_collectives() -> int | None:
    """Return how many collectives this rank has made in all process groups, or None if torch's private count fails."""
    try:
        return torch_private.collectives_started()
    except (AttributeError, RuntimeError):
        return None
