"""Throughput at counts that were not measured. These classes are `plan --json`, field for field."""

import dataclasses
import math
from dataclasses import dataclass

from scaling.analysis.curves.summary import Curve, Interval, Point
from scaling.analysis.findings.codes import Note, Remark
from scaling.analysis.forecast import law, step_model
from scaling.analysis.forecast.step_model import AS_MEASURED, Link, WhatIf


@dataclass(frozen=True, kw_only=True)
class Prediction:
    gpus: int
    nodes: int | None = None
    basis: str | None = None  # "measured", "table", "step model" or "law"; None where there is no figure
    samples_per_s: float | None = None
    step_s: float | None = None
    speedup: float | None = None
    speedup_interval: Interval | None = None
    efficiency: float | None = None
    reason: Remark | None = None  # why there is no figure


@dataclass(frozen=True)
class SelfTest:
    """The largest count, as predicted without it."""

    gpus: int
    predicted_speedup: float
    speedup_interval: Interval
    measured_speedup: float
    error: float
    held: bool  # by the interval
    used_its_link: bool  # the hidden count's all-reduce, since no other crossed nodes


def as_known(curve: Curve, point: Point) -> Prediction:
    return Prediction(
        gpus=point.gpus,
        nodes=point.nodes,
        basis="measured" if curve.kind == "measured" else "table",
        samples_per_s=point.samples_per_s,
        step_s=point.step_s,
        speedup=point.speedup,
        speedup_interval=point.speedup_ci,
        efficiency=point.efficiency,
    )


def next_counts(curve: Curve) -> list[int]:
    return [factor * curve.points[-1].gpus for factor in (2, 4)]


def usual_counts(curve: Curve) -> list[int]:
    """The next two, and the baseline's doublings that the curve passed over."""
    first, last = curve.baseline_gpus, curve.points[-1].gpus
    doublings = {first << power for power in range((last // first).bit_length())}
    return sorted(doublings - {point.gpus for point in curve.points}) + next_counts(curve)


def predict(curve: Curve, gpus: int, what_if: WhatIf = AS_MEASURED) -> Prediction:
    per_node = what_if.gpus_per_node or curve.gpus_per_node
    nodes = math.ceil(gpus / per_node) if per_node else None
    across = (nodes or 1) > 1
    stated = what_if.between_nodes if across else what_if.within_node
    known = next((point for point in curve.points if point.gpus == gpus), None)
    changed = what_if.batch_size or what_if.compression or (stated and gpus > 1)
    if known and not changed and (what_if.gpus_per_node is None or known.nodes in (None, nodes)):
        return as_known(curve, known)

    def unknown(reason: Remark) -> Prediction:
        return Prediction(gpus=gpus, nodes=nodes, reason=reason)

    if gpus < curve.baseline_gpus:
        return unknown(Note.BELOW_BASELINE(gpus=curve.baseline_gpus, device=curve.device))
    if (total := curve.work.get("global_batch_size")) and total % gpus:
        return unknown(Note.INDIVISIBLE(total=total, gpus=gpus))
    link = stated or step_model.measured_link(curve, across)
    inside = what_if.within_node or step_model.measured_link(curve, False)
    if across and per_node != 1 and link and inside and inside.bytes_per_s < link.bytes_per_s:
        link = dataclasses.replace(link, bytes_per_s=inside.bytes_per_s)  # a ring is as fast as its slowest link
    modelled = step_model.can_model(curve)
    if modelled and (link or gpus == 1):
        return _by_step_model(curve, gpus, nodes, link, what_if)
    if across and not any(point.nodes > 1 if point.nodes else point.gpus > (per_node or 0) for point in curve.points):
        return unknown(Note.NEEDS_NODES(nodes=nodes, per_node=per_node, modelled=modelled, by_law=not modelled))
    if len(curve.points) == 1 or changed:
        return unknown(Note.NO_BANDWIDTH(across=across, within=not across) if modelled else Note.NO_LAW())
    least, likely, most = (share * gpus / curve.baseline_gpus for share in law.efficiency(curve.points, gpus))
    rate = curve.points[0].samples_per_s
    return Prediction(
        gpus=gpus,
        nodes=nodes,
        basis="law",
        samples_per_s=rate * likely if rate else None,
        speedup=likely,
        speedup_interval=(least, most),
        efficiency=likely * curve.baseline_gpus / gpus,
    )


def _by_step_model(curve: Curve, gpus: int, nodes: int | None, link: Link | None, what_if: WhatIf) -> Prediction:
    first, step_s = curve.points[0], step_model.step_s(curve, gpus, link, what_if)
    samples = step_model.samples_per_step(curve, gpus, what_if)
    # Over the baseline as it would be under the same what-if.
    own_link = (what_if.between_nodes if (first.nodes or 1) > 1 else what_if.within_node) or step_model.link_at(
        first, curve
    )
    baseline_s = step_model.step_s(curve, first.gpus, own_link, what_if).likely
    baseline_rate = step_model.samples_per_step(curve, first.gpus, what_if) / baseline_s
    most, likely, least = (samples / seconds / baseline_rate for seconds in step_s)
    return Prediction(
        gpus=gpus,
        nodes=nodes,
        basis="step model",
        samples_per_s=samples / step_s.likely,
        step_s=step_s.likely,
        speedup=likely,
        speedup_interval=(least, most),
        efficiency=likely * first.gpus / gpus,
    )


def self_test(curve: Curve) -> SelfTest | None:
    if len(curve.points) < 3:
        return None
    rest, hidden = dataclasses.replace(curve, points=curve.points[:-1]), curve.points[-1]
    prediction = predict(rest, hidden.gpus)
    if borrowed := prediction.speedup is None:
        prediction = predict(rest, hidden.gpus, WhatIf(between_nodes=step_model.link_at(hidden, curve)))
    if prediction.speedup is None or prediction.speedup_interval is None:
        return None
    low, high = prediction.speedup_interval
    error = prediction.speedup / hidden.speedup - 1
    return SelfTest(
        hidden.gpus, prediction.speedup, (low, high), hidden.speedup, error, low <= hidden.speedup <= high, borrowed
    )
