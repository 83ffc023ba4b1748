"""Fitting a request to the hardware: the device, and the ranks on each node."""

from collections.abc import Sequence
from dataclasses import dataclass

from scaling.config.request import Request
from scaling.errors import UsageError
from scaling.execution.place import Place
from scaling.execution.resolve_auto import need_cuda, too_many
from scaling.execution.submit import Partition
from scaling.record.rules import check_device

MOST_CPU_RANKS_UNASKED = 16


@dataclass(frozen=True)
class Shape:
    device: str
    layouts: list[list[int]]  # for each count, the ranks on each node
    per_node: int | None = None  # the ranks that a node has room for


def shape_in(place: Place, request: Request) -> Shape:
    device = _device(request, place)
    slots = place.slots(device, request.spec.training.threads)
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
        raise UsageError(too_many(max(counts), slots, device, place))
    return Shape(device, [fill(gpus, slots) for gpus in counts], room)


def shape_on(partition: Partition, request: Request) -> Shape:
    device = "cpu" if request.spec.device == "cpu" else "cuda"
    check_device(request.spec.but(device=device))
    counts = request.gpus or powers_of_two(partition.gpus_per_node)
    layouts = [fill(gpus, [partition.gpus_per_node] * gpus) for gpus in counts]
    if (
        partition.nodes is not None and len(layouts[-1]) > partition.nodes
    ):  # SLURM would take the job, and never start it
        raise UsageError(
            f"gpus={counts[-1]} needs {len(layouts[-1])} nodes of {partition.gpus_per_node}, and the partition "
            f"has {partition.nodes}. Use a smaller count, or check cluster.partition and cluster.gpus_per_node."
        )
    return Shape(device, layouts, partition.gpus_per_node)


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
    if request.spec.device == "cpu" or (
        request.spec.device == "auto" and request.gpus is None and no_gpus and not in_gpu_job
    ):
        return "cpu"
    need_cuda(f"gpus={max(request.gpus)}" if request.gpus else f"device={request.spec.device}", place)
    return "cuda"
