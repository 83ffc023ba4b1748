"""A step's time at any count: the baseline's computing, and the part of the all-reduce that backward cannot hide.

What a measured count took beyond that is its residual: stragglers, input, and ranks that compete for a node.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from scaling.analysis.curves.summary import Curve, Point
from scaling.analysis.findings.codes import Note, having
from scaling.analysis.forecast import law, sharded
from scaling.analysis.forecast.links import Link, link_at, sent_in
from scaling.record.result import GradientBucket
from scaling.record.spec import DdpSpec

MOST_MISFIT = 1.5
MARGIN_PER_DOUBLING = 0.03
BATCH_DOUBT = 0.25  # times the logarithm of the change in a batch: time is not quite in proportion to its size
ONE_LAUNCH_NOISE = 0.03


@dataclass(frozen=True)
class WhatIf:
    """What is not given stays as it was measured."""

    between_nodes: tuple[Link, ...] = ()
    within_node: tuple[Link, ...] = ()
    gpus_per_node: int | None = None
    batch_size: int | None = None
    compression: str | None = None


AS_MEASURED = WhatIf()


def can_model(curve: Curve) -> bool:
    """A script may leave DDP out on one rank, and the model still holds."""
    by_hand = any(max(note.evidence["counts"]) > 1 for note in having(curve.notes, Note.WITHOUT_DDP))
    first = curve.points[0]
    return bool(sent_in(curve) and first.phases_s and first.samples_per_step and not by_hand)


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


def step_s(curve: Curve, gpus: int, links: Sequence[Link], what_if: WhatIf) -> law.Range:
    """The first of the links that the ring passes is the one that joins all its ranks. One rank has none."""
    nearest = min(curve.points, key=lambda point: abs(math.log(gpus / point.gpus)))
    per_node = what_if.gpus_per_node or curve.gpus_per_node
    local_s, residual = _computing_s(curve, gpus, what_if), _residual_s(curve, gpus, per_node)
    # Most of a residual is computing that has slowed, and so grows with the batch.
    scale = local_s / _computing_s(curve, gpus, AS_MEASURED)
    fit = next((_fit(curve, point)[0] for point in curve.points if link_at(point, curve) in links[:1]), 1.0)
    least, likely, most = (
        max(0.5 * local_s, local_s + scale * extra_s) + fit * _exposed_s(curve, gpus, links, what_if, slower)
        for extra_s, slower in zip(residual, _slower(links, gpus, per_node), strict=True)
    )
    batch_change = math.log(_micro_batch(curve, gpus, what_if) / _micro_batch(curve, nearest.gpus, AS_MEASURED))
    noise = law.noise(nearest) if nearest.speedup_ci else ONE_LAUNCH_NOISE
    doublings = math.log2(gpus / nearest.gpus)
    margin = math.exp(math.hypot(MARGIN_PER_DOUBLING * doublings, BATCH_DOUBT * batch_change * local_s / likely, noise))
    found = law.Range(least / margin, likely, most * margin)
    if gpus <= curve.points[-1].gpus:
        return found
    # Real clusters surprise this model as they do the law, though they cannot beat the baseline's computing.
    wider = law.with_margins(likely, 1 - local_s / likely, doublings, gpus > (per_node or gpus), noise)
    return found.covering(wider._replace(least=max(wider.least, local_s / margin)))


def _slower(links: Sequence[Link], gpus: int, per_node: int | None) -> law.Range:
    """Than the link was measured. Each rank on a node may have a network card of its own, or all may share one."""
    if not links:
        return law.Range(1.0, 1.0, 1.0)
    link = links[0]
    cards = min(gpus, per_node) / link.per_node if per_node and link.per_node and (link.nodes or 1) > 1 else 1.0
    return law.Range(min(1.0, 1 / cards) / link.doubt, max(1.0, 1 / cards) ** 0.5, max(1.0, 1 / cards) * link.doubt)


def _micro_batch(curve: Curve, gpus: int, what_if: WhatIf) -> float:
    most, total = what_if.batch_size or curve.work["batch_size"], curve.work["global_batch_size"]
    return float(total / gpus / math.ceil(total / gpus / most) if total else most)


def _computing_s(curve: Curve, gpus: int, what_if: WhatIf) -> float:
    """The optimizer and DDP's own work don't shrink with a rank's samples, and the rest does. A sharded optimizer's
    work shrinks with the count.
    """
    first = curve.points[0]
    assert first.phases_s and first.step_s and first.samples_per_step
    local_s = max(0.1 * first.step_s, first.step_s - _fit(curve, first)[1])
    per_sample_s = min(local_s, sum(first.phases_s[phase] for phase in ("input", "forward", "backward")))
    share = samples_per_step(curve, gpus, what_if) / gpus / (first.samples_per_step / first.gpus)
    per_node = what_if.gpus_per_node or curve.gpus_per_node
    then, now = (
        sharded.shards(curve.traffic, first.gpus, curve.gpus_per_node),
        sharded.shards(curve.traffic, gpus, per_node),
    )
    optimizer_s = min(local_s - per_sample_s, first.phases_s["optimizer"])
    return local_s + per_sample_s * (share - 1) + optimizer_s * (then / now - 1)


def _exposed_s(curve: Curve, gpus: int, links: Sequence[Link], what_if: WhatIf, slower: float = 1.0) -> float:
    """Buckets leave in turn, each when its gradients are ready and the link is free. Time 0 is the end of backward."""
    if not links or gpus == 1:
        return 0.0
    stretch = _micro_batch(curve, gpus, what_if) / _micro_batch(curve, curve.baseline_gpus, AS_MEASURED)
    compression, done_s = what_if.compression or curve.compression or "none", -math.inf
    rank = curve.work["ddp.powersgd_rank"] or DdpSpec.powersgd_rank
    for bucket in curve.gradient_buckets:
        sizes = _messages(bucket, compression, rank)
        joining_s = sum(links[0].seconds(size, gpus) for size in sizes)
        inside_s = [sum(link.seconds(size, min(gpus, link.ranks or gpus)) for size in sizes) for link in links[1:]]
        done_s = max(done_s, -stretch * bucket.lead_s) + max([slower * joining_s, *inside_s])  # the slowest link's
    return (curve.exchanges or 1) * max(0.0, done_s) + _sharding_s(curve, gpus, links, what_if, slower)


def _sharding_s(curve: Curve, gpus: int, links: Sequence[Link], what_if: WhatIf, slower: float) -> float:
    first, samples = curve.points[0], samples_per_step(curve, gpus, what_if) / gpus
    if not (curve.traffic and first.phases_s and first.samples_per_step):
        return 0.0
    share, per_node = samples * first.gpus / first.samples_per_step, what_if.gpus_per_node or curve.gpus_per_node
    hiding_s = {phase: share * first.phases_s[phase] for phase in ("forward", "backward")}
    return sharded.exposed_s(
        curve.traffic,
        gpus,
        per_node,
        links,
        slower=slower,
        batches=samples / _micro_batch(curve, gpus, what_if),
        hiding_s=hiding_s if curve.device == "cuda" else None,
    )


def _fit(curve: Curve, point: Point) -> tuple[float, float]:
    """A count's measured communication over the modelled one, and its seconds that the link accounts for.

    The model's error belongs to the link. Left in the residual, it would outlive a what-if that replaces the link.
    """
    first, link = curve.points[0], link_at(point, curve)
    modelled_s = _exposed_s(curve, point.gpus, [link] if link else [], AS_MEASURED)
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


def _residual_s(curve: Curve, gpus: int, per_node: int | None) -> law.Range:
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
    # Once a node is full, its ranks have no more to compete for.
    slow, fast = law.growth(max(last.gpus, min(gpus, per_node or gpus)), last.gpus, curve.baseline_gpus)
    # The slowest of more ranks is only a little slower.
    slowest = law.growth(gpus, last.gpus, curve.baseline_gpus)[0]
    waiting = min(1.0, max(0.0, (last.parts_s or {}).get("straggler", 0.0) / (shares[-1] * computing[-1])))
    likely = waiting * math.sqrt(slowest) + (1 - waiting) * math.sqrt(slow * fast)
    most = waiting * slowest + (1 - waiting) * fast
    return law.Range(*(more * shares[-1] * local_s for more in (1.0, likely, most)))
