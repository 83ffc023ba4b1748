"""How long an all-reduce takes, from a study's own sweep, an nccl-tests log, or a bandwidth that was stated."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from scaling.analysis.curves.shares import ring_factor
from scaling.analysis.curves.summary import AllReduce, Curve, Point
from scaling.importers.nccl_tests import Sweep
from scaling.record.result import message_sizes

MEASURED_DOUBT, STATED_DOUBT = 1.15, 1.3


@dataclass(frozen=True)
class Link:
    sizes: tuple[float, ...]  # in bytes, in order
    sending_s: tuple[float, ...]  # of that many bytes on the bus, latency aside
    hop_s: float = 0.0  # an all-reduce of next to nothing takes this for each rank but one
    doubt: float = STATED_DOUBT
    ranks: int | None = None  # on which it was measured
    nodes: int | None = None

    @property
    def per_node(self) -> int | None:
        return math.ceil(self.ranks / self.nodes) if self.ranks and self.nodes else None

    def seconds(self, size: float, ranks: int) -> float:
        sending_s = np.interp(size, (0, *self.sizes), (0, *self.sending_s)) * max(1, size / self.sizes[-1])
        return self.hop_s * (ranks - 1) + ring_factor(ranks) * float(sending_s)

    def at(self, size: float, ranks: int) -> AllReduce:
        seconds = self.seconds(size, ranks)
        return AllReduce(self.seconds(0, ranks), round(size), seconds, ring_factor(ranks) * size / seconds)


def sent_in(curve: Curve) -> list[int]:
    return message_sizes(curve.gradient_buckets, curve.traffic)


def shows_bandwidth(all_reduce: AllReduce) -> bool:
    """Return whether it is large enough that most of its time is not latency."""
    return all_reduce.seconds >= 3 * all_reduce.latency_s


def link_at(point: Point, planned: Curve) -> Link | None:
    """None where the sweep ended before it showed a bandwidth, and the planned model sends more."""
    if (sweep := point.all_reduce) is None:
        return None
    if not shows_bandwidth(sweep) and sweep.bytes < 0.9 * sum(sent_in(planned)):
        return None
    sending_s = max(sweep.seconds - sweep.latency_s, 0.1 * sweep.seconds) / ring_factor(point.gpus)
    hop_s = sweep.latency_s / (point.gpus - 1)
    return Link((sweep.bytes,), (sending_s,), hop_s, MEASURED_DOUBT, point.gpus, point.nodes or 1)


def measured_links(curve: Curve, planned: Curve | None = None) -> list[Link]:
    return [link for point in curve.points if (link := link_at(point, planned or curve))]


def logged_link(sweep: Sweep) -> Link:
    """Where a log starts at large sizes, its first two say what part of them is latency."""
    sizes, times_s = zip(*sorted(sweep.seconds.items()), strict=True)
    slope = max(0.0, (times_s[1] - times_s[0]) / (sizes[1] - sizes[0])) if len(sizes) > 1 else math.inf
    latency_s = min(max(0.0, times_s[0] - slope * sizes[0]), 0.99 * min(times_s))
    sending_s = tuple((seconds - latency_s) / ring_factor(sweep.ranks) for seconds in times_s)
    return Link(sizes, sending_s, latency_s / (sweep.ranks - 1), MEASURED_DOUBT, sweep.ranks, sweep.nodes)


def stated_link(curve: Curve, bytes_per_s: float, *, across: bool) -> Link:
    measured = of_kind(measured_links(curve), across)
    return Link((bytes_per_s,), (1.0,), measured[-1].hop_s if measured else 0.0)


def of_kind(links: Sequence[Link], across: bool) -> tuple[Link, ...]:
    return tuple(link for link in links if ((link.nodes or 1) > 1) == across)


def nearest(links: Sequence[Link], gpus: int, per_node: int | None) -> Link | None:
    """By the ranks on a node, since each may bring a network card, and then by the count. Of equals, the last."""

    def distance(link: Link) -> tuple[float, float]:
        on_a_node = min(gpus, per_node or gpus)
        return abs(math.log((link.per_node or on_a_node) / on_a_node)), abs(math.log((link.ranks or gpus) / gpus))

    return min(reversed(links), key=distance, default=None)
