"""The time of a training step at any count, from a study's diagnosis.

A step is the sum of three parts:
- the baseline's computing, scaled to a rank's samples;
- the exposed communication, which is the part of the collectives that the computing cannot hide;
- the residual, which is what the measured counts took beyond those: stragglers, input, and competition for a node.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from scaling.analysis.curves.summary import Curve, Point
from scaling.analysis.findings.training_notes import WithoutDdp
from scaling.analysis.forecast import law, margins, sharded
from scaling.analysis.forecast.links import Link, all_reduce_s, link_at, sent_in
from scaling.analysis.forecast.margins import Range
from scaling.record.result import GradientBucket
from scaling.record.spec import DdpSpec

MAX_CORRECTION = 1.5  # of the modelled communication, to match the measured one. The rest is left to the residual.
# These three are logarithms of the factor by which a step may be off.
UNCERTAINTY_PER_DOUBLING = 0.03  # from the nearest measured count
BATCH_UNCERTAINTY = 0.25  # times the logarithm of the change in a batch: time is not quite in proportion to its size
ONE_LAUNCH_NOISE = 0.03
MIN_SHARE_COMPUTING = 0.1  # of the baseline's step, however much of it the link seems to explain
MIN_RESIDUAL = 0.5  # A measured count is never taken to compute more than twice as fast as the baseline.


@dataclass(frozen=True)
class WhatIf:
    """Other hardware or settings to predict for. What is not given stays as it was measured."""

    between_nodes: tuple[Link, ...] = ()
    within_node: tuple[Link, ...] = ()
    gpus_per_node: int | None = None
    batch_size: int | None = None
    compression: str | None = None

    def node_size(self, curve: Curve) -> int | None:
        """Return the number of GPUs in a node: as it is stated here, or else as the curve measured it."""
        return self.gpus_per_node or curve.gpus_per_node


AS_MEASURED = WhatIf()


class _Cases(NamedTuple):
    """A figure in the best, the likely and the worst case."""

    best: float
    likely: float
    worst: float


class _LinkFit(NamedTuple):
    """How the modelled communication of a measured count compares with the measured one."""

    correction: float  # the factor on the modelled time
    explained_s: float  # the part of the measured step that the link then accounts for


def can_model(curve: Curve) -> bool:
    """Return whether the curve has the phases and message sizes that the model needs.

    A script may leave DDP out on one rank. If it does so on more, its communication is unknown. So is that of ranks
    which divide the model.
    """
    exchanges_by_hand = any(isinstance(note, WithoutDdp) and max(note.counts) > 1 for note in curve.notes)
    baseline = curve.points[0]
    is_diagnosed = bool(sent_in(curve) and baseline.phases_s and baseline.samples_per_step)
    return is_diagnosed and not exchanges_by_hand and not curve.splits_model


def samples_per_step(curve: Curve, gpus: int, what_if: WhatIf) -> float:
    """Return the samples that all the ranks together train on in one step."""
    baseline = curve.points[0]
    assert baseline.samples_per_step
    if curve.work["global_batch_size"]:
        return baseline.samples_per_step
    measured_batch = int(curve.work["batch_size"])
    batch = what_if.batch_size or measured_batch
    return baseline.samples_per_step * gpus / baseline.gpus * batch / measured_batch


def step_s(curve: Curve, gpus: int, links: Sequence[Link], what_if: WhatIf) -> Range:
    """Return the predicted time of a step on that many GPUs, with its interval.

        step time = computing x residual + communication that computing does not hide

    The residual is the slowdown that the measured counts showed beyond their communication. The first of `links` joins
    all the ranks, and a second is the one within a node. For one rank there are no links.
    """
    residuals = _residuals(curve, gpus, what_if)
    computing_s = _computing_s(curve, gpus, what_if)
    local_s = computing_s * _residual_at(residuals, gpus)
    best_s, likely_s, worst_s = (local_s + seconds for seconds in _communication_s(curve, gpus, links, what_if))

    margin = _margin(curve, gpus, what_if, computing_s, likely_s)
    low_s = best_s / margin
    high_s = worst_s * margin
    if gpus > curve.points[-1].gpus:
        # Past the measured counts, real clusters stray from this model as they do from the scaling law. So the interval
        # is widened to the law's for the residual, though its low end cannot beat the time of the computing alone.
        residual = margins.cost_range(residuals, gpus)
        low_s = min(low_s, max(computing_s / margin, likely_s * residual.low / residual.likely))
        high_s = max(high_s, likely_s * residual.high / residual.likely)
    return Range(low_s, likely_s, high_s)


def _margin(curve: Curve, gpus: int, what_if: WhatIf, computing_s: float, likely_s: float) -> float:
    """Return the factor by which a predicted step time, `likely_s`, may be too short or too long.

    It combines the noise of the nearest measured point with the distance from that point, in GPUs and in batch size.
    The batch size affects only `computing_s`, the part of the step that is computing.
    """
    nearest = min(curve.points, key=lambda point: abs(math.log(gpus / point.gpus)))
    doublings = math.log2(gpus / nearest.gpus)
    batch_change = math.log(_micro_batch(curve, gpus, what_if) / _micro_batch(curve, nearest.gpus, AS_MEASURED))
    batch_uncertainty = BATCH_UNCERTAINTY * batch_change * computing_s / likely_s
    noise = law.observe(nearest).noise if nearest.speedup_ci else ONE_LAUNCH_NOISE
    return math.exp(math.hypot(UNCERTAINTY_PER_DOUBLING * doublings, batch_uncertainty, noise))


def _communication_s(curve: Curve, gpus: int, links: Sequence[Link], what_if: WhatIf) -> _Cases:
    """Return the time in which a step waits for communication, in the best, likely and worst case of the link.

    `links` starts with the link that joins all the ranks, whose speed is uncertain. On several nodes, it may also have
    the link within a node.
    """
    if not links:
        return _Cases(0.0, 0.0, 0.0)
    main_link, *node_links = links
    # If a point of the curve measured this link, apply the factor that makes the model match that point.
    measured_at = next((point for point in curve.points if link_at(point, curve) == main_link), None)
    correction = _fit_link(curve, measured_at).correction if measured_at else 1.0

    def wait_s(slowdown: float) -> float:
        return correction * _exposed_s(curve, gpus, [main_link.slowed(slowdown), *node_links], what_if)

    slowdowns = _link_slowdown(main_link, gpus, what_if.node_size(curve))
    return _Cases(wait_s(slowdowns.best), wait_s(slowdowns.likely), wait_s(slowdowns.worst))


def _micro_batch(curve: Curve, gpus: int, what_if: WhatIf) -> float:
    """Return the samples of one forward pass on one rank.

    With a fixed global batch, a rank's share is split evenly into the fewest passes that keep within the batch size.
    """
    max_batch = float(what_if.batch_size or curve.work["batch_size"])
    if not curve.work["global_batch_size"]:
        return max_batch
    rank_samples = float(curve.work["global_batch_size"] / gpus)
    return rank_samples / math.ceil(rank_samples / max_batch)


def _computing_s(curve: Curve, gpus: int, what_if: WhatIf) -> float:
    """Return the time that one rank computes in a step on that many GPUs, scaled from the baseline's.

    Input, forward and backward are proportional to the rank's samples, and the optimizer to the size of the rank's
    shard. The rest of the step is fixed.
    """
    baseline = curve.points[0]
    assert baseline.phases_s and baseline.step_s and baseline.samples_per_step
    # The baseline's step without its communication. The parts below are capped so that they fit into it.
    total_s = max(MIN_SHARE_COMPUTING * baseline.step_s, baseline.step_s - _fit_link(curve, baseline).explained_s)
    passes_s = min(total_s, sum(baseline.phases_s[phase] for phase in ("input", "forward", "backward")))
    optimizer_s = min(total_s - passes_s, baseline.phases_s["optimizer"])
    fixed_s = total_s - passes_s - optimizer_s

    rank_samples = samples_per_step(curve, gpus, what_if) / gpus
    baseline_rank_samples = baseline.samples_per_step / baseline.gpus
    shards = sharded.optimizer_shards(curve.traffic, gpus, what_if.node_size(curve))
    baseline_shards = sharded.optimizer_shards(curve.traffic, baseline.gpus, curve.gpus_per_node)
    return fixed_s + passes_s * rank_samples / baseline_rank_samples + optimizer_s * baseline_shards / shards


def _exposed_s(curve: Curve, gpus: int, links: Sequence[Link], what_if: WhatIf) -> float:
    """Return how long a step waits for DDP's buckets and for a sharding strategy's collectives."""
    if gpus == 1:
        return 0.0
    return _buckets_exposed_s(curve, gpus, links, what_if) + _sharding_exposed_s(curve, gpus, links, what_if)


def _buckets_exposed_s(curve: Curve, gpus: int, links: Sequence[Link], what_if: WhatIf) -> float:
    """Return how long DDP's all-reduces go on after backward.

    The buckets leave in turn, each when its gradients are ready and the link is free.
    """
    batch_ratio = _micro_batch(curve, gpus, what_if) / _micro_batch(curve, curve.baseline_gpus, AS_MEASURED)
    compression = what_if.compression or curve.compression or "none"
    powersgd_rank = curve.work["ddp.powersgd_rank"] or DdpSpec.powersgd_rank
    sent_s = -math.inf  # Time 0 is the end of backward.
    for bucket in curve.gradient_buckets:
        ready_s = -batch_ratio * bucket.lead_s  # `lead_s` is how long before that end its gradients were ready.
        sending_s = sum(all_reduce_s(links, size, gpus) for size in _messages(bucket, compression, powersgd_rank))
        sent_s = max(sent_s, ready_s) + sending_s
    return (curve.exchanges or 1) * max(0.0, sent_s)


def _messages(bucket: GradientBucket, compression: str, powersgd_rank: int) -> list[float]:
    """Return the bytes of each all-reduce that a bucket takes."""
    if compression == "none":
        return [bucket.bytes]
    if compression == "powersgd":  # The vectors go as they are, and then each of the matrices' two factors.
        factor_bytes = min(bucket.matrix_bytes, powersgd_rank * bucket.matrix_side_bytes) / 2
        return [bucket.bytes - bucket.matrix_bytes, factor_bytes, factor_bytes]
    return [bucket.bytes / 2]  # fp16 or bf16


def _sharding_exposed_s(curve: Curve, gpus: int, links: Sequence[Link], what_if: WhatIf) -> float:
    """Return how long a step waits for the collectives of ZeRO, FSDP or HSDP."""
    baseline = curve.points[0]
    if not (curve.traffic and baseline.phases_s and baseline.samples_per_step):
        return 0.0
    micro_batch = _micro_batch(curve, gpus, what_if)
    batches = samples_per_step(curve, gpus, what_if) / gpus / micro_batch
    share_of_baseline = micro_batch / (baseline.samples_per_step / baseline.gpus)
    batch_s = {phase: share_of_baseline * seconds for phase, seconds in baseline.phases_s.items()}
    in_node = min(gpus, what_if.node_size(curve) or gpus)
    ranks = sharded.Ranks(gpus, in_node, links, uses_gloo=curve.device != "cuda")
    return sharded.exposed_s(curve.traffic, ranks, batches, batch_s)


def _link_slowdown(link: Link, gpus: int, per_node: int | None) -> _Cases:
    """Return how many times as long a collective may take on this layout as where the link was measured.

    The ranks on a node may all share one network card, and then their number changes nothing. Or each may have its own,
    and then fewer ranks are slower. The best and the worst case span both, with the link's own uncertainty on top. The
    likely case counts half of a possible slowdown, on a logarithmic scale, and no gain.
    """
    with_own_cards = 1.0
    if link.joins_nodes and link.per_node and per_node:
        with_own_cards = link.per_node / min(gpus, per_node)
    fastest = min(1.0, with_own_cards)
    slowest = max(1.0, with_own_cards)
    return _Cases(fastest / link.uncertainty, math.sqrt(slowest), slowest * link.uncertainty)


def _fit_link(curve: Curve, point: Point) -> _LinkFit:
    """Compare the modelled communication time of a measured point with its measured one.

    Return the correction, which is measured over modelled within a factor of MAX_CORRECTION, and the corrected time,
    which is at most the measured one. The difference is blamed on the link, so a prediction for another link drops it.
    """
    baseline = curve.points[0]
    link = link_at(point, curve)
    modelled_s = _exposed_s(curve, point.gpus, [link], AS_MEASURED) if link else 0.0
    if not (modelled_s and point.parts_s and baseline.parts_s):
        return _LinkFit(correction=1.0, explained_s=0.0)  # There is nothing to compare.
    # The part "other" has no known cause. It counts, since on a slow link it is mostly the link's jitter.
    measured_s = point.parts_s["communication"] + point.parts_s["other"]
    if baseline.gpus == 1:  # One rank makes DDP's copies too, and those are no fault of the link.
        measured_s -= baseline.parts_s["communication"] + baseline.parts_s["other"]
    measured_s = max(0.0, measured_s)
    correction = min(MAX_CORRECTION, max(1 / MAX_CORRECTION, measured_s / modelled_s))
    return _LinkFit(correction=correction, explained_s=min(measured_s, correction * modelled_s))


def _residuals(curve: Curve, gpus: int, what_if: WhatIf) -> law.Series:
    """Return the factor by which computing was slower than modelled, at each measured count.

    The slowdown comes from stragglers, input and competition for a node. It is a factor, and not a time, since it grows
    with the batch. The factors are returned as a `Series`, so that the scaling law can extrapolate them to `gpus`.
    """
    observations = []
    for point in curve.points:
        if point.gpus == curve.baseline_gpus or point.parts_s:
            local_s = (point.step_s or 0.0) - _fit_link(curve, point).explained_s
            factor = max(MIN_RESIDUAL, local_s / _computing_s(curve, point.gpus, AS_MEASURED))
            observations.append(law.Observation(point.gpus, factor, point.nodes))
    per_node = what_if.node_size(curve)
    if not per_node:  # A user who states a link within a node implies that all the GPUs share one node.
        per_node = gpus if what_if.within_node else None
    return law.Series(observations, gpus_per_node=per_node, scaling="weak")


def _residual_at(residuals: law.Series, gpus: int) -> float:
    """Return the factor by which computing is slowed on that many GPUs, from the factors at the measured counts.

    If those were all on one node, it stops growing when the node is full, since ranks compete only within a node.
    """
    largest = residuals.last.gpus
    if residuals.spans_nodes(gpus) and not residuals.spans_nodes(largest):
        gpus = max(largest, residuals.gpus_per_node or largest)
    return margins.cost_range(residuals, gpus).likely
