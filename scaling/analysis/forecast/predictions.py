"""Throughput at counts that were not measured. These classes are `plan --json`, field for field."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass

from scaling.analysis.curves.summary import Curve, Interval, Point
from scaling.analysis.findings.codes import Finding, Note, Remark, having
from scaling.analysis.forecast import batches, law, step_model
from scaling.analysis.forecast.links import Link, link_at, measured_links, nearest, of_kind
from scaling.analysis.forecast.step_model import AS_MEASURED, WhatIf


@dataclass(frozen=True, kw_only=True)
class Prediction:
    gpus: int
    nodes: int | None = None
    basis: str | None = None  # "measured", "table", "step model" or "law"; None where there is no figure
    samples_per_s: float | None = None
    tokens_per_s: float | None = None
    step_s: float | None = None
    speedup: float | None = None
    speedup_interval: Interval | None = None
    efficiency: float | None = None
    reason: Remark | None = None  # why there is no figure
    global_batch_size: int | None = None
    work_ratio: float | None = None  # the samples needed to reach the target, over the baseline's
    work_ratio_interval: Interval | None = None
    speedup_to_target: float | None = None
    speedup_to_target_interval: Interval | None = None


@dataclass(frozen=True)
class SelfTest:
    """The largest count that follows from the smaller ones, as they predict it."""

    gpus: int
    predicted_speedup: float
    speedup_interval: Interval
    measured_speedup: float
    error: float
    held: bool  # by the interval
    used_its_link: bool  # the hidden count's all-reduce, since no smaller count had one of its kind


def as_known(curve: Curve, point: Point) -> Prediction:
    return Prediction(
        gpus=point.gpus,
        nodes=point.nodes,
        basis="measured" if curve.kind == "measured" else "table",
        samples_per_s=point.samples_per_s,
        tokens_per_s=point.tokens_per_s,
        step_s=point.step_s,
        speedup=point.speedup,
        speedup_interval=point.speedup_ci,
        efficiency=point.efficiency,
    )


def global_batch(curve: Curve, gpus: int, what_if: WhatIf) -> int | None:
    if curve.work:
        each = what_if.batch_size or curve.work["batch_size"]
        return int(curve.work["global_batch_size"] or each * curve.work["accumulation"] * gpus)
    return curve.global_batch_size or (gpus * (what_if.batch_size or curve.batch_size or 0) or None)


def next_counts(curve: Curve) -> list[int]:
    return [factor * curve.points[-1].gpus for factor in (2, 4)]


def usual_counts(curve: Curve) -> list[int]:
    """The next two, and the baseline's doublings that the curve passed over."""
    first, last = curve.baseline_gpus, curve.points[-1].gpus
    doublings = {first << power for power in range((last // first).bit_length())}
    return sorted(doublings - {point.gpus for point in curve.points}) + next_counts(curve)


def predict(curve: Curve, gpus: int, what_if: WhatIf = AS_MEASURED, kin: Sequence[Curve] = ()) -> Prediction:
    """`kin` are a table's curves at all its batch sizes."""
    per_node = what_if.gpus_per_node or curve.gpus_per_node
    nodes = math.ceil(gpus / per_node) if per_node else None
    across = (nodes or 1) > 1
    stated = what_if.between_nodes if across else what_if.within_node
    known = next((point for point in curve.points if point.gpus == gpus), None)
    changed = what_if.batch_size or what_if.compression or (stated and gpus > 1)
    if known and not changed and (what_if.gpus_per_node is None or known.nodes in (None, nodes)):
        return dataclasses.replace(as_known(curve, known), nodes=known.nodes or nodes)

    def unknown(reason: Remark) -> Prediction:
        return Prediction(gpus=gpus, nodes=nodes, reason=reason)

    if gpus < curve.baseline_gpus:
        return unknown(Note.BELOW_BASELINE(gpus=curve.baseline_gpus, device=curve.device))
    if having(curve.findings, Finding.IDENTICAL_LOADERS, Finding.IDENTICAL_INPUTS):
        return unknown(Note.SAME_BATCHES())
    if (total := curve.work.get("global_batch_size")) and total % gpus:
        return unknown(Note.INDIVISIBLE(total=total, gpus=gpus))
    links, modelled = links_for(curve, gpus, what_if), step_model.can_model(curve)
    gathers_inside = curve.traffic and any(transfer.among == "node" for transfer in curve.traffic.transfers)
    if modelled and gathers_inside and across and per_node != 1 and len(links) == 1:
        return unknown(Note.NO_INNER_LINK())
    if modelled and (links or gpus == 1):
        return _by_step_model(curve, gpus, nodes, links, what_if)
    seen = batches.seen_with(curve, kin, what_if.batch_size)
    if across and not any(one.is_across(per_node) for one in seen):
        return unknown(Note.NEEDS_NODES(nodes=nodes, per_node=per_node, modelled=modelled, by_law=not modelled))
    has_law = len(seen) > 1 and not (changed and modelled)
    if not (cost := law.cost(seen, gpus, per_node, curve.scaling == "strong") if has_law else None):
        return unknown(Note.NO_BANDWIDTH(across=across, within=not across) if modelled else Note.NO_LAW())
    most, likely, least = (gpus / curve.baseline_gpus / one for one in cost)
    rate, step_s = curve.points[0].samples_per_s, curve.points[0].step_s
    if what_if.batch_size:
        step_s = batches.baseline_s(kin, what_if.batch_size)
        rate = curve.baseline_gpus * what_if.batch_size / step_s
    shrunk = {"weak": 1.0, "strong": curve.baseline_gpus / gpus}.get(curve.scaling or "")
    return Prediction(
        gpus=gpus,
        nodes=nodes,
        basis="law",
        samples_per_s=rate * likely if rate else None,
        tokens_per_s=_in_tokens(curve, rate and rate * likely),
        step_s=step_s * shrunk * cost.likely if step_s and shrunk and curve.points[0].step_s else None,
        speedup=likely,
        speedup_interval=(least, most),
        efficiency=1 / cost.likely,
    )


def _in_tokens(curve: Curve, samples: float | None) -> float | None:
    last = curve.points[-1]
    return (
        samples * last.tokens_per_s / last.samples_per_s
        if samples and last.tokens_per_s and last.samples_per_s
        else None
    )


def links_for(curve: Curve, gpus: int, what_if: WhatIf) -> list[Link]:
    """The link that joins that many ranks and, where that is between nodes, the one within them."""
    per_node, own = what_if.gpus_per_node or curve.gpus_per_node, measured_links(curve)
    inside = nearest(what_if.within_node or of_kind(own, False), min(gpus, per_node or gpus), per_node)
    if gpus <= (per_node or gpus):
        return [inside] if inside and gpus > 1 else []
    between = nearest(what_if.between_nodes or of_kind(own, True), gpus, per_node)
    return [between, *([inside] if inside and per_node != 1 else [])] if between else []


def _by_step_model(curve: Curve, gpus: int, nodes: int | None, links: Sequence[Link], what_if: WhatIf) -> Prediction:
    first, step_s = curve.points[0], step_model.step_s(curve, gpus, links, what_if)
    if nodes is None and not what_if.within_node and law.may_cross(batches.seen_with(curve, ()), gpus):
        step_s = law.allowing_a_boundary(step_s)
    samples = step_model.samples_per_step(curve, gpus, what_if)
    # Over the baseline as it would be under the same what-if.
    baseline_s = step_model.step_s(curve, first.gpus, links_for(curve, first.gpus, what_if), what_if).likely
    baseline_rate = step_model.samples_per_step(curve, first.gpus, what_if) / baseline_s
    most, likely, least = (samples / seconds / baseline_rate for seconds in step_s)
    return Prediction(
        gpus=gpus,
        nodes=nodes,
        basis="step model",
        samples_per_s=samples / step_s.likely,
        tokens_per_s=_in_tokens(curve, samples / step_s.likely),
        step_s=step_s.likely,
        speedup=likely,
        speedup_interval=(least, most),
        efficiency=likely * first.gpus / gpus,
    )


def self_test(curve: Curve, per_node: int | None = None, kin: Sequence[Curve] = ()) -> SelfTest | None:
    what_if = WhatIf(gpus_per_node=None if curve.gpus_per_node else per_node)
    for hidden in reversed(curve.points[1:]):
        rest, *rest_of_kin = (
            dataclasses.replace(one, points=[point for point in one.points if point.gpus < hidden.gpus])
            for one in (curve, *kin)
        )
        prediction, link = predict(rest, hidden.gpus, what_if, rest_of_kin), link_at(hidden, curve)
        if link and (borrowed := prediction.speedup is None):
            lent = dataclasses.replace(what_if, between_nodes=of_kind([link], True), within_node=of_kind([link], False))
            prediction = predict(rest, hidden.gpus, lent)
        if prediction.speedup and (interval := prediction.speedup_interval):
            error, held = prediction.speedup / hidden.speedup - 1, interval[0] <= hidden.speedup <= interval[1]
            return SelfTest(
                hidden.gpus, prediction.speedup, interval, hidden.speedup, error, held, bool(link and borrowed)
            )
    return None
