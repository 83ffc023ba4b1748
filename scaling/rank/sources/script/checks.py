"""Refusing a script that would give a scaling curve that looks right and is wrong."""

import math
from collections.abc import Sequence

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
from scaling.record.layout import DATA_PARALLEL, Layout
from scaling.record.script import PLACEHOLDER
from scaling.record.spec import Spec

CHECKED_STEPS = 3  # One would not do, since a loop that accumulates may take its first step early.
EQUAL_WEIGHTS_TOLERANCE = 1e-7  # relative, between the sums of two ranks' weights
RANKS_PER_REPLICA = "model.ranks_per_replica="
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


def check_batches(steps: Sequence[Step], spec: Spec, layout: Layout = DATA_PARALLEL) -> None:
    """Raise UsageError if the steps' samples cannot be counted, or their batches are not as the spec states.

    One step that is right is enough, since an epoch may end in a short one.
    """
    if layout.stage:  # It sees only activations.
        return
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
    replicas = spec.gpus // layout.ranks_per_replica
    if spec.training.global_batch_size:
        _check_global_batch(sized_steps, spec, replicas)
    elif layout.micro_batches:
        _check_pipelines_batch(sized_steps, spec, layout.micro_batches)
    else:
        _check_batch_size(sized_steps, spec, replicas)
        _check_accumulation(sized_steps, spec)


def check_placeholders(spec: Spec, layout: Layout) -> None:
    """Raise UsageError if the command was filled in for another number of replicas than the script has."""
    used = {"replicas", "ranks_per_replica", "global_batch_size"}
    if spec.training.global_batch_size:
        used = {"replicas", "ranks_per_replica", "batch_size", "accumulation"}
    used.intersection_update(PLACEHOLDER.findall(spec.model.command))
    if used and layout.ranks_per_replica != spec.ranks_per_replica:
        raise UsageError(
            f"The script has {layout.label}, which was not known when {{{min(used)}}} was filled in. Add "
            f"{RANKS_PER_REPLICA}{layout.ranks_per_replica}."
        )


def _check_global_batch(steps: Sequence[Step], spec: Spec, replicas: int) -> None:
    """Raise UsageError unless some step holds `global_batch_size` samples over all replicas."""
    stated = spec.training.global_batch_size
    global_batches = [sum(step.batches) * replicas for step in steps]
    if stated not in global_batches:
        size = _largest_batch(steps)
        unit = "rank" if replicas == spec.gpus else "replica"
        raise UsageError(
            f"global_batch_size={stated}, but the script's steps hold {max(global_batches)} samples over "
            f"{replicas} {unit}(s). Pass it {{batch_size}} in model.command or, if each {unit} always takes {size}, "
            f"use batch_size={size} in place of global_batch_size."
        )


def _check_pipelines_batch(steps: Sequence[Step], spec: Spec, micro_batches: int) -> None:
    """Raise UsageError if the script was passed `batch_size`, and that is neither its schedule's batch nor a part.

    A schedule shows its batch beyond doubt, so a script that was passed nothing needs no `batch_size`.
    """
    stated = spec.training.batch_size
    size = _largest_batch(steps)
    if "{batch_size}" in spec.model.command and size not in (stated, stated * micro_batches):
        raise UsageError(
            f"batch_size={stated}, but the script's pipeline takes {size} samples, in {micro_batches} micro-batch(es). "
            "Pass {batch_size} to the flag that sets either size."
        )


def _check_batch_size(steps: Sequence[Step], spec: Spec, replicas: int) -> None:
    """Raise UsageError unless the largest batch of the steps has `batch_size` samples."""
    stated = spec.training.batch_size
    size = _largest_batch(steps)
    if size == stated:
        return
    if replicas > 1 and size * replicas == stated:
        global_batch = sum(steps[-1].batches) * replicas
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


def check_weights(observer: Observer) -> None:
    """Raise UsageError if the weights are not finite. Those that a strategy shards are not checked."""
    if not observer.is_sharded and not math.isfinite(_weight_sum(observer)):
        raise UsageError("The script's weights are not finite, and a broken model's speed means nothing.")


def replicas_agree(observer: Observer, peers: Peers, replicas: int) -> bool:
    """Return whether each rank's weights are also those of its counterparts, and the ranks have communicated.

    Ranks with one seed and the same data agree without any exchange. Start-up alone may make a few collectives.
    """
    collectives = _count_collectives()
    hardly_communicated = collectives is not None and collectives < CHECKED_STEPS
    own_sum = _weight_sum(observer)
    sums = peers.gather(own_sum)
    copies = sum(math.isclose(own_sum, other, rel_tol=EQUAL_WEIGHTS_TOLERANCE) for other in sums)
    sharing_ranks = len(observer.layout.groups.gradient) if observer.is_sharded else 1
    agrees = copies * max(1, sharing_ranks) >= replicas and not hardly_communicated
    return all(peers.gather(agrees))


def independent_copies(steps: int) -> UsageError:
    """Return the error for replicas that were not seen to exchange anything in that many steps."""
    return UsageError(
        f"The script's ranks do not exchange gradients, {LOOKS_PERFECT}. Wrap the model in DistributedDataParallel, "
        f"and call that wrapper. If several ranks hold parts of one model, say how many with {RANKS_PER_REPLICA}N. If "
        f"they average their weights less often than every {max(1, steps // 2):,} steps, raise steps."
    )


def _weight_sum(observer: Observer) -> float:
    """Return the sum of this rank's part of the trained weights."""
    with torch.no_grad():
        parts = [torch_private.local_shard(parameter) for parameter in observer.parameters]
        return math.fsum(float(part.sum(dtype=torch.float32).real) for part in parts)


def _count_collectives() -> int | None:
    """Return how many collectives this rank has made in all process groups, or None if one keeps no count."""
    counts = torch_private.collectives_by_group()
    if len(counts) < len(torch_private.process_groups()):
        return None
    return sum(counts.values())
