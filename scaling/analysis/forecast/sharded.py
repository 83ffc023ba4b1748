"""The time that a sharding strategy's own collectives add to a step."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

from scaling.analysis.forecast.links import Link
from scaling.record.result import Traffic, Transfer


def shards(traffic: Traffic | None, gpus: int, per_node: int | None) -> int:
    """The ranks among which the optimizer's work is divided."""
    return 1 if not traffic else min(gpus, per_node or gpus) if traffic.optimizer_among == "node" else gpus


def exposed_s(
    traffic: Traffic,
    gpus: int,
    per_node: int | None,
    links: Sequence[Link],
    *,
    slower: float,
    batches: float,
    hiding_s: Mapping[str, float] | None,
) -> float:
    """The first link joins all ranks, and is `slower` than measured. `hiding_s` is the step's computing by phase, on
    GPUs, where all but the first unit's collective run beside it. Under gloo they block.
    """
    in_node, by_phase, first = min(gpus, per_node or gpus), defaultdict[str, float](float), dict[str, float]()
    for transfer in traffic.transfers:
        ranks = {"all": gpus, "node": in_node, "nodes": math.ceil(gpus / in_node)}[transfer.among]
        is_inside = transfer.among == "node" and in_node < gpus
        if ranks == 1 or (is_inside and len(links) < 2):
            continue
        link, factor = (links[1], 1.0) if is_inside else (links[0], slower)
        sizes = list(filter(None, transfer.sizes))
        seconds = factor * _share(transfer, ranks, hiding_s is None) * sum(link.seconds(size, ranks) for size in sizes)
        seconds *= batches if transfer.each_batch else 1
        by_phase[transfer.phase] += seconds
        first[transfer.phase] = first.get(transfer.phase, 0.0) + seconds / len(sizes)
    return sum(max(first[phase], total - (hiding_s or {}).get(phase, 0.0)) for phase, total in by_phase.items())


def _share(transfer: Transfer, ranks: int, is_gloo: bool) -> float:
    """Of an all-reduce of the same tensor, which is a reduce-scatter and an all-gather. gloo's reduce-scatter is a
    whole all-reduce. A broadcast uses the link in one direction, and under gloo goes down a tree, level by level.
    """
    if transfer.collective == "broadcast":
        return ranks / (2 * (ranks - 1)) * (math.log2(ranks) if is_gloo else 1)
    return 1.0 if transfer.collective == "all_reduce" or (is_gloo and transfer.collective == "reduce_scatter") else 0.5
