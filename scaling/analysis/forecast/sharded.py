"""The time that a sharding strategy's own collectives add to a step."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from scaling.analysis.curves.shares import ring_factor
from scaling.analysis.forecast.links import Link, all_reduce_s
from scaling.record.result import Traffic, Transfer


@dataclass(frozen=True)
class Ranks:
    """The ranks of a launch, and what joins them."""

    count: int
    in_node: int
    links: Sequence[Link]  # the one that joins them all and then, on several nodes, the one within a node
    uses_gloo: bool  # as CPU ranks do. GPUs use NCCL.


@dataclass(frozen=True)
class _Stage:
    """One unit's forward or backward pass, with the times of the collectives before and after it."""

    gather_s: float
    compute_s: float
    scatter_s: float = 0.0
    between_nodes_s: float = 0.0  # HSDP's all-reduce of what was scattered


def optimizer_shards(traffic: Traffic | None, gpus: int, per_node: int | None) -> int:
    """Return the number of ranks among which the optimizer's work is divided."""
    if not traffic:
        return 1
    if traffic.optimizer_among == "node":
        return min(gpus, per_node or gpus)
    return gpus


def exposed_s(traffic: Traffic, ranks: Ranks, batches: float, batch_s: Mapping[str, float]) -> float:
    """Return how long a step of that many batches waits for the strategy's collectives.

    `batch_s` has the computing of one batch, by phase.
    """
    waited_s = 0.0
    overlapping = []
    for transfer in traffic.transfers:
        # gloo's collectives block, and ZeRO's broadcasts come when there is nothing left to compute.
        if ranks.uses_gloo or transfer.phase == "optimizer":
            repeats = batches if transfer.each_batch else 1
            waited_s += repeats * sum(_collective_s(transfer, size, ranks) for size in transfer.sizes)
        else:
            overlapping.append(transfer)
    if overlapping:
        # All batches but the last make only the transfers that every batch needs. The last makes them all.
        each_batch = [transfer for transfer in overlapping if transfer.each_batch]
        waited_s += (batches - 1) * _waited_s(_stages(each_batch, ranks, batch_s))
        waited_s += _waited_s(_stages(overlapping, ranks, batch_s))
    return waited_s


def _stages(transfers: Sequence[Transfer], ranks: Ranks, batch_s: Mapping[str, float]) -> list[_Stage]:
    """Return the stages of one batch under FSDP, in the order in which they run.

    A unit is a group of layers whose weights are gathered together, and a stage is one unit's forward or backward pass
    with its collectives. A transfer lists the units' bytes in backward's order. The last unit is the root, which holds
    the weights outside all others. `batch_s` has the computing time of one batch, by phase.
    """
    # The bytes of each unit's weights. Some transfers omit units, so the longest list is taken.
    unit_bytes = max((transfer.sizes for transfer in transfers), key=len, default=[])

    def seconds(collective: str, phase: str, unit: int) -> float:
        """Return the time of that unit's collectives of that kind in that phase."""
        return sum(
            _collective_s(transfer, transfer.sizes[unit], ranks)
            for transfer in transfers
            if (transfer.collective, transfer.phase) == (collective, phase) and unit < len(transfer.sizes)
        )

    # A unit's computing is proportional to its bytes. The root only calls the other units, so it gets none, unless
    # it holds all the weights.
    bytes_without_root = unit_bytes[:-1]
    work = [*bytes_without_root, 0] if any(bytes_without_root) else unit_bytes
    forward = []
    backward = []
    for unit, size in enumerate(work):
        share = size / sum(work)
        forward.append(_Stage(gather_s=seconds("all_gather", "forward", unit), compute_s=share * batch_s["forward"]))
        backward.append(
            _Stage(
                gather_s=seconds("all_gather", "backward", unit),
                compute_s=share * batch_s["backward"],
                scatter_s=seconds("reduce_scatter", "backward", unit),
                between_nodes_s=seconds("all_reduce", "backward", unit),
            )
        )
    return [*reversed(forward), *backward]


def _waited_s(stages: Sequence[_Stage]) -> float:
    """Simulate one batch as FSDP schedules it, and return the time in which the GPU does not compute.

    Gathers and reduce-scatters take turns on one link. The all-reduces between nodes have the network to themselves.
    """
    if not stages:
        return 0.0
    # Each of these is a time since the start of the batch.
    gathered_s = stages[0].gather_s  # When the latest gather of weights ends. No computing hides the first.
    link_s = gathered_s  # When the link is free again.
    computed_s = 0.0  # When the GPU can start on the next stage.
    scattered_s = 0.0  # When the latest reduce-scatter of gradients ends.
    network_s = 0.0  # When the latest all-reduce between nodes ends.
    next_gathers_s = [stage.gather_s for stage in stages[1:]] + [0.0]
    for stage, next_gather_s in zip(stages, next_gathers_s, strict=True):
        start_s = max(computed_s, gathered_s)
        computed_s = start_s + stage.compute_s
        if next_gather_s:  # The next unit's weights are fetched while this one computes.
            gathered_s = link_s = max(link_s, start_s) + next_gather_s
        if stage.scatter_s:
            computed_s = max(computed_s, scattered_s)  # There is one buffer for the gradients on their way.
            scattered_s = link_s = max(link_s, computed_s) + stage.scatter_s
        if stage.between_nodes_s:
            network_s = max(network_s, computed_s, scattered_s) + stage.between_nodes_s
    return max(computed_s, link_s, network_s) - sum(stage.compute_s for stage in stages)


def _collective_s(transfer: Transfer, size: int, ranks: Ranks) -> float:
    """Return the time of one of the transfer's collectives, on a whole tensor of `size` bytes."""
    if transfer.among == "nodes":  # Each rank sends its shard, so the whole tensor crosses its node's network.
        members = math.ceil(ranks.count / ranks.in_node)
        links = ranks.links[:1]
    elif transfer.among == "node" and ranks.in_node < ranks.count:
        # It stays within each of several nodes, and so uses only the link within a node.
        members = ranks.in_node
        links = ranks.links[1:]
    else:
        members = ranks.count
        links = ranks.links
    if members == 1 or not size or not links:
        return 0.0
    return _share_of_all_reduce(transfer.collective, members, ranks.uses_gloo) * all_reduce_s(links, size, members)


def _share_of_all_reduce(collective: str, members: int, uses_gloo: bool) -> float:
    """Return a collective's time over that of an all-reduce of the same tensor among as many ranks.

    An all-reduce is a reduce-scatter and then an all-gather, so each of those takes half as a rule.
    """
    if collective == "all_reduce":
        return 1.0
    if collective == "broadcast":  # The tensor passes once, or under gloo once for each level of a tree.
        passes = math.log2(members) if uses_gloo else 1.0
        return passes / ring_factor(members)
    if uses_gloo and collective == "reduce_scatter":  # gloo does a whole all-reduce, and keeps a part.
        return 1.0
    if uses_gloo and members == 2:
        # Each rank sends its shard in two halves, and only when the other has asked for them. Two ranks have one
        # connection, where the later rank's request queues behind its own first half. So two halves take three turns.
        return 0.75
    return 0.5
