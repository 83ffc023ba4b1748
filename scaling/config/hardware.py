"""Fitting a request to the hardware: the device, the ranks on each node, and the keys that say `auto`."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

from scaling.config.options import check_options as check_options
from scaling.config.request import Request
from scaling.errors import UsageError
from scaling.execution.place import Place
from scaling.record.spec import SPEECH_FACTORIES, Spec, auto_precision, count_of

MOST_CPU_RANKS_UNASKED = 16
MOST_THREADS_UNASKED = 4  # per GPU, of compute threads and of loader workers each


@dataclass(frozen=True)
class Shape:
    device: str
    layouts: list[list[int]]  # for each count, the ranks on each node
    per_node: int | None = None  # the ranks that a node has room for


def shape_in(place: Place, request: Request) -> Shape:
    device = _device(request, place)
    slots = place.slots(device, request.threads or 1)
    if per_node := request.cluster.site.gpus_per_node:
        if place.allocation or (request.cluster.name == "manual" and device == "cuda"):
            slots = [min(per_node, ranks) for ranks in slots]
        elif request.cluster.name == "manual":
            slots = [per_node]
    unasked = sum(slots) if device == "cuda" else min(sum(slots), MOST_CPU_RANKS_UNASKED)
    counts = request.gpus or powers_of_two(unasked)
    # On a lone machine, CPU ranks have no limit.
    room = slots[0] if device == "cuda" or place.allocation or request.cluster.name == "manual" else None
    if request.cluster.name == "manual":
        slots *= max(counts)
    elif device == "cpu" and not place.allocation:
        slots = [max(counts)]  # processes may outnumber cores, and a note then says so
    if max(counts) > sum(slots):
        raise UsageError(_too_many(max(counts), slots, device, place))
    return Shape(device, [fill(gpus, slots) for gpus in counts], room)


def powers_of_two(most: int) -> list[int]:
    return [2**power for power in range(most.bit_length())]


def fill(gpus: int, slots: Sequence[int]) -> list[int]:
    """A node is filled before the next is started."""
    layout: list[int] = []
    while sum(layout) < gpus:
        layout.append(min(slots[len(layout)], gpus - sum(layout)))
    return layout


def _device(request: Request, place: Place) -> str:
    in_gpu_job = place.allocation and any(machine.allotted_gpus for machine in place.machines)
    no_gpus = not any(machine.gpus for machine in place.machines)
    if request.device == "cpu" or (request.device == "auto" and request.gpus is None and no_gpus and not in_gpu_job):
        return "cpu"
    _need_cuda(f"gpus={max(request.gpus)}" if request.gpus else f"device={request.device}", place)
    return "cuda"


def _need_cuda(asked: str, place: Place) -> None:
    for machine in place.machines:
        if machine.gpus:
            continue
        if place.allocation:
            cause = f"{asked}, but job {place.allocation.job_id} found no CUDA device on {machine.name}."
            way_out = "Ask SLURM for GPUs"
        else:
            cause = f"{asked}, but this machine has no CUDA device."
            way_out = "Run it on a node with GPUs, submit it with cluster=slurm"
        advice = machine.cuda_problem or f"{way_out}, or try it on processes with device=cpu."
        raise UsageError(f"{cause} {advice}")


def _too_many(gpus: int, slots: list[int], device: str, place: Place) -> str:
    room = count_of(sum(slots), device)
    if place.allocation:
        return (
            f"gpus={gpus}, but job {place.allocation.job_id} has room for {room} on its {len(slots)} node(s). "
            f"Use gpus={sum(slots)}, ask for more nodes, or submit with cluster=slurm."
        )
    return (
        f"gpus={gpus}, but this machine has {room}. Use gpus={sum(slots)}, submit with cluster=slurm, or try it on "
        "processes with device=cpu."
    )


def settle(draft: Spec, place: Place, earlier: Sequence[Spec]) -> Spec:
    """On the nodes that will run it, since a login node has no GPU."""
    spare_cores, capability, name = 1, 0, ""
    if draft.device == "cuda":
        _need_cuda(f"gpus={draft.gpus}", place)
        slots = place.slots("cuda", 1)
        if any(ranks > room for ranks, room in zip(draft.layout, slots, strict=False)):
            raise UsageError(_too_many(draft.gpus, slots, "cuda", place))
        # From the node and never from the count, so that each rank has the same at every size.
        spare_cores = min(map(place.cores, place.machines)) // max(slots)
        capability, name = min((gpu.capability, gpu.name) for machine in place.machines for gpu in machine.gpus)
    if draft.device == "cuda" and capability < 8:
        for key, value in (("precision", draft.precision), ("ddp.compression", draft.ddp.compression)):
            if value in ("tf32", "bf16"):
                raise UsageError(f"{key}={value} needs Ampere or later, not {name}. Use {key}=fp16.")
    # Of any other model, only its ranks can tell: they choose again.
    has_rnn = draft.model.factory == SPEECH_FACTORIES[0]
    best = auto_precision(capability, has_rnn=has_rnn, compression=draft.ddp.compression)
    precision = best if draft.precision == "auto" else draft.precision
    check_options(draft.device, precision, draft.ddp, draft.tune)
    loader_workers = _pinned(draft, "loader_workers", spare_cores - 1, earlier)
    return dataclasses.replace(
        draft,
        precision=precision,
        loader_workers=loader_workers,
        threads=_pinned(draft, "threads", spare_cores - loader_workers, earlier),
        slurm_job_id=place.allocation.job_id if place.allocation else None,
        exclusive=place.exclusive,
    )


def _pinned(draft: Spec, key: str, spare_cores: int, earlier: Sequence[Spec]) -> int:
    """`auto` keeps the value that it first took in the study, so that a later count joins the same curve."""
    if draft.config.get(key) != "auto":
        return int(getattr(draft, key))
    for spec in earlier:
        if spec.device == draft.device and spec.config.get(key) == "auto":
            return int(getattr(spec, key))
    return max(1, min(spare_cores, MOST_THREADS_UNASKED))
