"""Fitting a request to the hardware: the device, and the ranks on each node."""

from collections.abc import Sequence
from dataclasses import dataclass

from scaling.config.request import Request
from scaling.errors import UsageError
from scaling.execution.place import Place
from scaling.execution.resolve_auto import require_cuda, too_many_message
from scaling.execution.submit import Partition
from scaling.record.rules import check_device

MAX_AUTO_CPU_RANKS = 16  # when `gpus` is not given


@dataclass(frozen=True)
class Shape:
    """The device that a request runs on, and how the ranks of each of its counts are spread over the nodes."""

    device: str
    layouts: list[list[int]]  # for each count, the ranks on each node
    per_node: int | None = None  # the ranks that a node has room for


def shape_in(place: Place, request: Request) -> Shape:
    """Return the device and the ranks per node that a request gets on the machines at hand.

    Without `gpus`, the counts are the powers of two that fit. Raise UsageError if a count does not fit.
    """
    device = _choose_device(request, place)
    is_manual = request.cluster.name == "manual"
    slots = _slots(place, request, device)  # the ranks that each machine has room for
    max_auto_count = sum(slots) if device == "cuda" else min(sum(slots), MAX_AUTO_CPU_RANKS)
    counts = request.gpus or powers_of_two(max_auto_count)
    per_node: int | None = slots[0]
    if is_manual:  # The user starts as many nodes like this one as the largest count needs.
        slots = slots * max(counts)  # Repeat the list: no count needs more nodes than it has ranks.
    elif device == "cpu" and not place.allocation:
        # On a lone machine, CPU ranks have no limit. They may outnumber the cores, and a note then says so.
        slots = [max(counts)]
        per_node = None
    if max(counts) > sum(slots):
        raise UsageError(too_many_message(max(counts), slots, device, place))
    return Shape(device, [fill(gpus, slots) for gpus in counts], per_node)


def _slots(place: Place, request: Request, device: str) -> list[int]:
    """Return the ranks that each machine has room for, within `cluster.gpus_per_node` where that applies.

    That key applies in a scheduler's allocation and under cluster=manual, and not on a lone machine.
    """
    slots = place.slots(device, request.spec.training.threads)
    per_node = request.cluster.site.gpus_per_node
    is_manual = request.cluster.name == "manual"
    key_applies = place.allocation or is_manual
    if not per_node or not key_applies:
        return slots
    if device == "cpu" and not place.allocation:  # CPU ranks that the user starts by hand may outnumber the cores.
        return [per_node]
    return [min(per_node, ranks) for ranks in slots]


def shape_on(partition: Partition, request: Request) -> Shape:
    """Return the device and the ranks per node that a request gets in jobs on a partition."""
    device = "cpu" if request.spec.device == "cpu" else "cuda"
    check_device(request.spec.but(device=device))
    counts = request.gpus or powers_of_two(partition.gpus_per_node)
    slots = [partition.gpus_per_node] * max(counts)  # of more nodes than any count can need
    layouts = [fill(gpus, slots) for gpus in counts]
    nodes_needed = len(layouts[-1])  # by the largest count, which comes last
    # A scheduler would take a job that is larger than the partition, and never start it.
    if partition.nodes is not None and nodes_needed > partition.nodes:
        raise UsageError(
            f"gpus={counts[-1]} needs {nodes_needed} nodes of {partition.gpus_per_node}, and the partition "
            f"has {partition.nodes}. Use a smaller count, or check cluster.partition and cluster.gpus_per_node."
        )
    return Shape(device, layouts, partition.gpus_per_node)


def powers_of_two(limit: int) -> list[int]:
    """Return 1, 2, 4 and so on, up to the limit."""
    return [2**power for power in range(limit.bit_length())]


def fill(gpus: int, slots: Sequence[int]) -> list[int]:
    """Spread `gpus` ranks over nodes that have room for `slots` each, and return the ranks on each node that is used.

    A node is filled before the next is used, so 12 ranks on nodes of 8 give [8, 4].
    """
    layout: list[int] = []
    while sum(layout) < gpus:
        layout.append(min(slots[len(layout)], gpus - sum(layout)))
    return layout


def _choose_device(request: Request, place: Place) -> str:
    """Return "cpu" or "cuda" for a request. Raise UsageError if it needs GPUs that a machine does not have.

    `device=auto` falls back to the CPU only if nothing suggests that the user expects GPUs.
    """
    if request.spec.device == "cpu":
        return "cpu"
    asks_for_gpus = request.spec.device != "auto" or request.gpus is not None
    has_gpus = any(machine.gpus for machine in place.machines)
    # A job that was given GPUs and cannot find them must fail, and not measure CPUs at the price of GPUs.
    job_was_given_gpus = place.allocation and any(machine.allotted_gpus for machine in place.machines)
    expects_gpus = asks_for_gpus or has_gpus or job_was_given_gpus
    if not expects_gpus:
        return "cpu"
    override = f"gpus={max(request.gpus)}" if request.gpus else f"device={request.spec.device}"
    require_cuda(override, place)
    return "cuda"
