"""A step's time at any count: the baseline's computing, and the part of the all-reduce that backward cannot hide.

What a measured count took beyond that is its residual: stragglers, input, and ranks that compete for a node.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from scaling.analysis.curves.shares import ring_factor
from scaling.analysis.curves.summary import Curve, Point
from scaling.analysis.forecast import law
from scaling.record.result import GradientBucket
from scaling.record.spec import DdpSpec

MEASURED_LINK_DOUBT, STATED_LINK_DOUBT = 1.15, 1.3
MOST_MISFIT = 1.5
MARGIN_PER_DOUBLING = 0.03
BATCH_DOUBT = 0.25  # times the logarithm of the change in a batch: time is not quite in proportion to its size
ONE_LAUNCH_NOISE = 0.03


@dataclass(frozen=True)
class Link:
    bytes_per_s: float  # on the bus, latency aside
    hop_s: float = 0.0  # an all-reduce of next to nothing takes this for each rank but one
    doubt: float = STATED_LINK_DOUBT

    def seconds(self, size: float, ranks: int) -> float:
        return self.hop_s * (ranks - 1) + ring_factor(ranks) * size / self.bytes_per_s


@dataclass(frozen=True)
class WhatIf:
    """None leaves it as it was measured."""

    between_nodes: Link | None = None
    within_node: Link | None = None
    gpus_per_node: int | None = None
    batch_size: int | None = None
    compression: str | None = None


AS_MEASURED = WhatIf()


def link_at(point: Point, planned: Curve) -> Link | None:
    """None where the sweep ended before it showed a bandwidth, and the planned model sends more."""
    if (sweep := point.all_reduce) is None:
        return None
    if sweep.seconds < 3 * sweep.latency_s and sweep.bytes < 0.9 * sum(one.bytes for one in planned.gradient_buckets):
        return None
    sending_s = max(sweep.seconds - sweep.latency_s, 0.1 * sweep.seconds)
    rate = ring_factor(point.gpus) * sweep.bytes / sending_s
    return Link(rate, sweep.latency_s / (point.gpus - 1), MEASURED_LINK_DOUBT)


def measured_link(curve: Curve, between_nodes: bool, planned: Curve | None = None) -> Link | None:
    """At the largest count of that kind."""
    links = [link_at(point, planned or curve) for point in curve.points if ((point.nodes or 1) > 1) == between_nodes]
    return next(filter(None, reversed(links)), None)


def stated_link(curve: Curve, bytes_per_s: float, *, between_nodes: bool) -> Link:
    measured = measured_link(curve, between_nodes)
    return Link(bytes_per_s, measured.hop_s if measured else 0.0)


def links_of(curves: Sequence[Curve], planned: Curve) -> tuple[Link | None, Link | None, int | None]:
    """Another study's newest links between nodes and within one, and the size of the nodes that the first joins."""
    across, inside = ([one for one in curves if measured_link(one, kind, planned)] for kind in (True, False))
    within = measured_link(inside[-1], False, planned) if inside else None
    return (
        (measured_link(across[-1], True, planned), within, across[-1].gpus_per_node) if across else (None, within, None)
    )


def can_model(curve: Curve) -> bool:
    return bool(curve.gradient_buckets and curve.points[0].phases_s and curve.points[0].samples_per_step)


def samples_per_step(curve: Curve, gpus: int, what_if: WhatIf) -> float:
    first = curve.points[0]
    assert first.samples_per_step
    if curve.work["global_batch_size"]:
        return first.samples_per_step
    return (
        first.samples_per_step
        * gpus
        / first.gpus
        * (what_if.batch_size or curve.work["batch_size"])
        / int(curve.work["batch_size"])
    )


def step_s(curve: Curve, gpus: int, link: Link | None, what_if: WhatIf) -> law.Range:
    """`link` is None only for one rank."""
    nearest = min(curve.points, key=lambda point: abs(math.log(gpus / point.gpus)))
    local_s, residual = _computing_s(curve, gpus, what_if), _residual_s(curve, gpus)
    # Most of a residual is computing that has slowed, and so grows with the batch.
    scale = local_s / _computing_s(curve, gpus, AS_MEASURED)
    doubt = link.doubt if link else 1.0
    fit = next((_fit(curve, point)[0] for point in curve.points if link and link_at(point, curve) == link), 1.0)
    least, likely, most = (
        max(0.5 * local_s, local_s + scale * extra_s) + fit * _exposed_s(curve, gpus, link, what_if, slower)
        for extra_s, slower in zip(residual, (1 / doubt, 1.0, doubt), strict=True)
    )
    batch_change = math.log(_micro_batch(curve, gpus, what_if) / _micro_batch(curve, nearest.gpus, AS_MEASURED))
    noise = law.noise(nearest) if nearest.speedup_ci else ONE_LAUNCH_NOISE
    doublings = math.log2(gpus / nearest.gpus)
    margin = math.exp(math.hypot(MARGIN_PER_DOUBLING * doublings, BATCH_DOUBT * batch_change * local_s / likely, noise))
    return law.Range(least / margin, likely, most * margin)


def _micro_batch(curve: Curve, gpus: int, what_if: WhatIf) -> float:
    most, total = what_if.batch_size or curve.work["batch_size"], curve.work["global_batch_size"]
    return float(total / gpus / math.ceil(total / gpus / most) if total else most)


def _computing_s(curve: Curve, gpus: int, what_if: WhatIf) -> float:
    """The optimizer and DDP's own work don't shrink with a rank's samples. The rest does."""
    first = curve.points[0]
    assert first.phases_s and first.step_s and first.samples_per_step
    local_s = max(0.1 * first.step_s, first.step_s - _fit(curve, first)[1])
    per_sample_s = min(local_s, sum(first.phases_s[phase] for phase in ("input", "forward", "backward")))
    share = samples_per_step(curve, gpus, what_if) / gpus / (first.samples_per_step / first.gpus)
    return local_s + per_sample_s * (share - 1)


def _exposed_s(curve: Curve, gpus: int, link: Link | None, what_if: WhatIf, slower: float = 1.0) -> float:
    """Buckets leave in turn, each when its gradients are ready and the link is free. Time 0 is the end of backward."""
    if link is None or gpus == 1:
        return 0.0
    stretch = _micro_batch(curve, gpus, what_if) / _micro_batch(curve, curve.baseline_gpus, AS_MEASURED)
    compression, done_s = what_if.compression or curve.work["ddp.compression"], -math.inf
    rank = curve.work["ddp.powersgd_rank"] or DdpSpec.powersgd_rank
    for bucket in curve.gradient_buckets:
        sending_s = sum(link.seconds(size, gpus) for size in _messages(bucket, compression, rank))
        done_s = max(done_s, -stretch * bucket.lead_s) + slower * sending_s
    return max(0.0, done_s)


def _fit(curve: Curve, point: Point) -> tuple[float, float]:
    """A count's measured communication over the modelled one, and its seconds that the link accounts for.

    The model's error belongs to the link. Left in the residual, it would outlive a what-if that replaces the link.
    """
    first, modelled_s = curve.points[0], _exposed_s(curve, point.gpus, link_at(point, curve), AS_MEASURED)
    if not (modelled_s and point.parts_s and first.parts_s):
        return 1.0, 0.0
    # With what is unexplained, which on a slow link is mostly the link's own jitter. One rank makes DDP's copies too.
    own_s, measured_s = (parts["communication"] + parts["other"] for parts in (first.parts_s, point.parts_s))
    measured_s = max(0.0, measured_s - own_s * (first.gpus == 1))
    ratio = min(MOST_MISFIT, max(1 / MOST_MISFIT, measured_s / modelled_s))
    return ratio, min(measured_s, ratio * modelled_s)


def _messages(bucket: GradientBucket, compression: str, powersgd_rank: int) -> list[float]:
    if compression == "powersgd":  # the vectors as they are, and then each of the two factors
        factors = min(bucket.matrix_bytes, powersgd_rank * bucket.matrix_side_bytes)
        return [bucket.bytes - bucket.matrix_bytes, factors / 2, factors / 2]
    return [bucket.bytes if compression == "none" else bucket.bytes / 2]


def _residual_s(curve: Curve, gpus: int) -> law.Range:
    """As a share of the computing, since under strong scaling that shrinks."""
    points = [point for point in curve.points if point.gpus == curve.baseline_gpus or point.parts_s]
    computing = [_computing_s(curve, point.gpus, AS_MEASURED) for point in points]
    shares = [
        ((point.step_s or 0.0) - _fit(curve, point)[1]) / local_s - 1
        for point, local_s in zip(points, computing, strict=True)
    ]
    last, local_s = points[-1], _computing_s(curve, gpus, AS_MEASURED)
    if gpus <= last.gpus or len(points) == 1 or shares[-1] <= 0:
        share = float(np.interp(math.log(gpus), [math.log(point.gpus) for point in points], shares))
        return law.Range(*[share * local_s] * 3)
    slow, fast = law.growth(gpus, last.gpus, curve.baseline_gpus)
    # Once a node is full, its ranks have no more to compete for.
    full = curve.gpus_per_node is not None and last.gpus >= curve.gpus_per_node
    likely = slow if full else math.sqrt(slow * fast)
    # The slowest of more ranks is only a little slower.
    waiting = min(1.0, max(0.0, (last.parts_s or {}).get("straggler", 0.0) / (shares[-1] * computing[-1])))
    likely, fast = waiting * math.sqrt(slow) + (1 - waiting) * likely, waiting * slow + (1 - waiting) * fast
    return law.Range(*(more * shares[-1] * local_s for more in (1.0, likely, fast)))
