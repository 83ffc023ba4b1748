"""How long an all-reduce takes, from a study's own sweep, an nccl-tests log, or a bandwidth that was stated."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from scaling.analysis.curves.shares import ring_factor
from scaling.analysis.curves.summary import AllReduce, Curve, Point
from scaling.importers.nccl_tests import Sweep
from scaling.record.result import message_sizes

# The factors by which a link may be slower or faster in training than it was measured or stated to be.
MEASURED_UNCERTAINTY = 1.15
STATED_UNCERTAINTY = 1.3
MIN_LATENCIES = 3  # An all-reduce shows a bandwidth if it takes at least that many times its latency.
MIN_SHARE_SWEPT = 0.9  # A sweep that got to this share of a model's bytes tells their time, whatever the bandwidth.
# On a busy host, a small all-reduce mostly waits for ranks to be scheduled, which looks like a slow link. So one of
# under MIN_SCALABLE_BYTES is scaled up by MAX_SCALING_OF_SMALL at most.
MIN_SCALABLE_BYTES = 2_000_000
MAX_SCALING_OF_SMALL = 10
MIN_SHARE_SENDING = 0.1  # of a measured all-reduce's time. Noise can make the latency seem to take all of it.


@dataclass(frozen=True)
class Link:
    """What joins some ranks. A ring all-reduce on it takes a latency for each hop, plus the time for its bytes."""

    sizes: tuple[float, ...]  # in bytes, in ascending order
    sending_s: tuple[float, ...]  # for that many bytes on the bus, without the latency
    hop_s: float = 0.0  # An all-reduce of next to nothing takes this for each rank but one.
    uncertainty: float = STATED_UNCERTAINTY
    ranks: int | None = None  # on which it was measured
    nodes: int | None = None

    @property
    def per_node(self) -> int | None:
        """The ranks on each node when the link was measured, or None if it was only stated."""
        return math.ceil(self.ranks / self.nodes) if self.ranks and self.nodes else None

    @property
    def joins_nodes(self) -> bool:
        """Return whether it was measured on several nodes."""
        return (self.nodes or 1) > 1

    def seconds(self, size: float, ranks: int) -> float:
        """Return the time of an all-reduce of `size` bytes. Past the largest known size, the bandwidth stays."""
        if size > self.sizes[-1]:
            sending_s = self.sending_s[-1] * size / self.sizes[-1]
        else:
            sending_s = float(np.interp(size, (0, *self.sizes), (0, *self.sending_s)))
        return self.hop_s * (ranks - 1) + ring_factor(ranks) * sending_s

    def at(self, size: float, ranks: int) -> AllReduce:
        """Return the latency, time and bus bandwidth of an all-reduce of `size` bytes."""
        seconds = self.seconds(size, ranks)
        return AllReduce(
            latency_s=self.seconds(0, ranks),
            bytes=round(size),
            seconds=seconds,
            bus_bytes_per_s=ring_factor(ranks) * size / seconds,
        )

    def slowed(self, factor: float) -> "Link":
        """Return a link on which everything takes `factor` times as long."""
        sending_s = tuple(factor * seconds for seconds in self.sending_s)
        return dataclasses.replace(self, sending_s=sending_s, hop_s=factor * self.hop_s)


def all_reduce_s(links: Sequence[Link], size: float, ranks: int) -> float:
    """Return the time of an all-reduce whose ring passes these links, of which the slowest sets the pace.

    The first link joins all the ranks. Any other is the one within a node.
    """
    joining, *inner = links
    inner_s = [link.seconds(size, min(ranks, link.ranks or ranks)) for link in inner]
    return max([joining.seconds(size, ranks), *inner_s])


def sent_in(curve: Curve) -> list[int]:
    """Return the sizes, in bytes, of the messages in which the curve's gradients are sent."""
    return message_sizes(curve.gradient_buckets, curve.traffic)


def shows_bandwidth(all_reduce: AllReduce) -> bool:
    """Return whether the all-reduce is large enough that most of its time goes on its bytes, and not on latency."""
    return all_reduce.seconds >= MIN_LATENCIES * all_reduce.latency_s


def link_at(point: Point, planned: Curve) -> Link | None:
    """Return the latency and bandwidth of the link between a point's ranks, from the all-reduces that it timed.

    `planned` is the curve for which the link will be used. Return None if no all-reduce was timed, or if the largest
    was too small to show a bandwidth and that curve's model sends more.
    """
    sweep = point.all_reduce
    if sweep is None:
        return None
    if not shows_bandwidth(sweep) and _is_smaller_than_gradients(sweep, planned):
        return None  # Its time is mostly latency, and cannot be scaled up to the model's bytes.
    if sweep.bytes < MIN_SCALABLE_BYTES and sum(sent_in(planned)) > MAX_SCALING_OF_SMALL * sweep.bytes:
        return None
    # Noise can make the latency seem to take all of the time, so a share is always kept for the bytes.
    without_latency_s = max(sweep.seconds - sweep.latency_s, MIN_SHARE_SENDING * sweep.seconds)
    return Link(
        sizes=(sweep.bytes,),
        sending_s=(without_latency_s / ring_factor(point.gpus),),
        hop_s=sweep.latency_s / (point.gpus - 1),
        uncertainty=MEASURED_UNCERTAINTY,
        ranks=point.gpus,
        nodes=point.nodes or 1,
    )


def _is_smaller_than_gradients(all_reduce: AllReduce, curve: Curve) -> bool:
    """Return whether the all-reduce has clearly fewer bytes than the curve's gradient messages together."""
    return all_reduce.bytes < MIN_SHARE_SWEPT * sum(sent_in(curve))


def measured_links(curve: Curve, planned: Curve | None = None) -> list[Link]:
    """Return the network links that a curve's points measured.

    A link is left out if its all-reduces were too small to predict for the curve `planned`, by default `curve` itself.
    """
    links = [link_at(point, planned or curve) for point in curve.points]
    return [link for link in links if link]


def logged_link(sweep: Sweep) -> Link:
    """Return the link that an nccl-tests log measured, with the time of an all-reduce at each of its sizes.

    The latency is the time at 0 bytes on the line through the two smallest sizes.
    """
    sizes, times_s = zip(*sorted(sweep.seconds.items()), strict=True)
    latency_s = 0.0
    if len(sizes) > 1:
        s_per_byte = max(0.0, (times_s[1] - times_s[0]) / (sizes[1] - sizes[0]))
        latency_s = max(0.0, times_s[0] - s_per_byte * sizes[0])
    latency_s = min(latency_s, 0.99 * min(times_s))  # Every size keeps some time for its bytes.
    sending_s = tuple((seconds - latency_s) / ring_factor(sweep.ranks) for seconds in times_s)
    return Link(
        sizes=sizes,
        sending_s=sending_s,
        hop_s=latency_s / (sweep.ranks - 1),
        uncertainty=MEASURED_UNCERTAINTY,
        ranks=sweep.ranks,
        nodes=sweep.nodes,
    )


def stated_link(curve: Curve, bytes_per_s: float, *, across: bool) -> Link:
    """Return a link with the bus bandwidth that the user stated: between nodes if `across`, and else within one.

    Its latency is that of the curve's last measured link of the same kind, or 0 if there is none.
    """
    measured = of_kind(measured_links(curve), across)
    hop_s = measured[-1].hop_s if measured else 0.0
    # A link is given as times for sizes. This one sends `bytes_per_s` bytes in one second.
    return Link(sizes=(bytes_per_s,), sending_s=(1.0,), hop_s=hop_s)


def of_kind(links: Sequence[Link], across: bool) -> tuple[Link, ...]:
    """Return the links between nodes if `across`, and otherwise those within a node."""
    return tuple(link for link in links if link.joins_nodes == across)


def nearest(links: Sequence[Link], gpus: int, per_node: int | None) -> Link | None:
    """Return the link whose ranks were laid out most like `gpus` ranks with `per_node` on each node.

    The ranks on a node are compared first, since each may bring a network card, and then the total of ranks. Of equally
    near links, the last is returned. Return None if there are no links.
    """
    in_node = min(gpus, per_node or gpus)

    def distance(link: Link) -> tuple[float, float]:
        """Return how far the link's ranks on a node, and its ranks in all, are from those wanted. 0 if unknown."""
        by_node = abs(math.log((link.per_node or in_node) / in_node))
        by_count = abs(math.log((link.ranks or gpus) / gpus))
        return by_node, by_count

    return min(reversed(links), key=distance, default=None)
