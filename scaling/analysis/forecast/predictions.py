"""Throughput at counts that were not measured. These classes are `plan --json`, field for field."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass

from scaling.analysis.curves.summary import Curve, Interval, Point
from scaling.analysis.findings.batches import IdenticalInputs, IdenticalLoaders
from scaling.analysis.forecast import batches, margins, step_model
from scaling.analysis.forecast.law import Series
from scaling.analysis.forecast.links import Link, link_at, measured_links, nearest, of_kind
from scaling.analysis.forecast.margins import CALIBRATED, Calibration, Range
from scaling.analysis.forecast.notes import (
    BelowBaseline,
    IndivisibleBatch,
    NeedsNodes,
    NoBandwidth,
    NoInnerLink,
    NoLaw,
    SameBatches,
)
from scaling.analysis.forecast.step_model import AS_MEASURED, WhatIf
from scaling.analysis.remarks import Remark, having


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


def series_of(curve: Curve, what_if: WhatIf = AS_MEASURED, siblings: Sequence[Curve] = ()) -> Series:
    """Return what the law knows of a curve. `siblings` are a table's curves at all its batch sizes."""
    observations = batches.observations_of(curve, siblings, what_if.batch_size)
    return Series(observations, what_if.gpus_per_node or curve.gpus_per_node, curve.scaling)


def predict(
    curve: Curve,
    gpus: int,
    what_if: WhatIf = AS_MEASURED,
    siblings: Sequence[Curve] = (),
    calibration: Calibration = CALIBRATED,
) -> Prediction:
    """Return the figures at a count: as measured, by the step model or by the law, or else the reason for none."""
    nodes = _nodes(curve, gpus, what_if)
    known = next((point for point in curve.points if point.gpus == gpus), None)
    same_layout = known is not None and (what_if.gpus_per_node is None or known.nodes in (None, nodes))
    if known and same_layout and not _changes_the_step(curve, gpus, what_if):
        return dataclasses.replace(as_known(curve, known), nodes=known.nodes or nodes)
    links = links_for(curve, gpus, what_if)
    series = series_of(curve, what_if, siblings)
    reason = _why_no_figure(curve, gpus, what_if, links)
    if not reason and step_model.can_model(curve) and (links or gpus == 1):
        return _by_step_model(curve, gpus, links, what_if)
    reason = reason or _why_not_by_law(curve, gpus, what_if, series)
    if reason:
        return Prediction(gpus=gpus, nodes=nodes, reason=reason)
    cost = _within_reason(margins.cost_range(series, gpus, calibration), curve, gpus, what_if)
    return _by_law(curve, gpus, cost, what_if, siblings)


def _nodes(curve: Curve, gpus: int, what_if: WhatIf) -> int | None:
    per_node = what_if.gpus_per_node or curve.gpus_per_node
    return math.ceil(gpus / per_node) if per_node else None


def _spans_nodes(curve: Curve, gpus: int, what_if: WhatIf) -> bool:
    return (_nodes(curve, gpus, what_if) or 1) > 1


def _changes_the_step(curve: Curve, gpus: int, what_if: WhatIf) -> bool:
    """Return whether the what-if bears on a step at this count."""
    stated_links = what_if.between_nodes if _spans_nodes(curve, gpus, what_if) else what_if.within_node
    return bool(what_if.batch_size or what_if.compression or (stated_links and gpus > 1))


def _why_no_figure(curve: Curve, gpus: int, what_if: WhatIf, links: Sequence[Link]) -> Remark | None:
    """Return the reason why neither method can predict this count, if there is one."""
    if gpus < curve.baseline_gpus:
        return BelowBaseline(curve.baseline_gpus, curve.device)
    if having(curve.findings, IdenticalLoaders, IdenticalInputs):
        return SameBatches()
    total = curve.work.get("global_batch_size")
    if total and total % gpus:
        return IndivisibleBatch(global_batch=total, gpus=gpus)
    gathers_in_a_node = curve.traffic and any(transfer.among == "node" for transfer in curve.traffic.transfers)
    shares_nodes = 1 < (_nodes(curve, gpus, what_if) or 1) < gpus
    if step_model.can_model(curve) and gathers_in_a_node and shares_nodes and len(links) == 1:
        return NoInnerLink()
    return None


def _why_not_by_law(curve: Curve, gpus: int, what_if: WhatIf, series: Series) -> Remark | None:
    """Return the reason why the law cannot predict this count, if there is one."""
    modelled = step_model.can_model(curve)
    across = _spans_nodes(curve, gpus, what_if)
    if across and not series.spans_nodes(series.last.gpus):
        nodes = _nodes(curve, gpus, what_if)
        return NeedsNodes(nodes=nodes, per_node=series.gpus_per_node, has_step_model=modelled)
    has_one_count = len(series.observations) == 1
    if modelled and (has_one_count or _changes_the_step(curve, gpus, what_if)):
        return NoBandwidth(across_nodes=across)
    return NoLaw() if has_one_count else None


def _within_reason(cost: Range, curve: Curve, gpus: int, what_if: WhatIf) -> Range:
    """Return the cost, raised so that efficiency does not recover on a falling curve, or pass an ideal never passed."""
    efficiencies = [point.efficiency for point in curve.points]
    least = 1.0 if max(efficiencies) <= 1 + 1e-9 else 0.0
    likely = max(cost.likely, least)
    is_falling = len(efficiencies) > 1 and efficiencies[-1] < efficiencies[-2]
    as_measured = not _changes_the_step(curve, gpus, what_if)
    if is_falling and as_measured and gpus > curve.points[-1].gpus:
        likely = max(likely, 1 / efficiencies[-1])
    return Range(max(cost.low, least), likely, cost.high * likely / cost.likely)


def _by_law(curve: Curve, gpus: int, cost: Range, what_if: WhatIf, siblings: Sequence[Curve]) -> Prediction:
    baseline = curve.points[0]
    ideal = gpus / baseline.gpus
    baseline_rate = baseline.samples_per_s
    baseline_step_s = baseline.step_s
    if what_if.batch_size:
        baseline_step_s = batches.baseline_step_s(siblings, what_if.batch_size)
        baseline_rate = baseline.gpus * what_if.batch_size / baseline_step_s
    rate = baseline_rate * ideal / cost.likely if baseline_rate else None
    step_s = None
    if baseline.step_s and baseline_step_s and curve.scaling:
        share_of_batch = 1 / ideal if curve.scaling == "strong" else 1.0
        step_s = baseline_step_s * share_of_batch * cost.likely
    return Prediction(
        gpus=gpus,
        nodes=_nodes(curve, gpus, what_if),
        basis="law",
        samples_per_s=rate,
        tokens_per_s=_in_tokens(curve, rate),
        step_s=step_s,
        speedup=ideal / cost.likely,
        speedup_interval=(ideal / cost.high, ideal / cost.low),
        efficiency=1 / cost.likely,
    )


def _in_tokens(curve: Curve, samples_per_s: float | None) -> float | None:
    last = curve.points[-1]
    if not (samples_per_s and last.tokens_per_s and last.samples_per_s):
        return None
    return samples_per_s * last.tokens_per_s / last.samples_per_s


def links_for(curve: Curve, gpus: int, what_if: WhatIf) -> list[Link]:
    """The link that joins that many ranks and, where that is between nodes, the one within them."""
    per_node, own = what_if.gpus_per_node or curve.gpus_per_node, measured_links(curve)
    inside = nearest(what_if.within_node or of_kind(own, False), min(gpus, per_node or gpus), per_node)
    if gpus <= (per_node or gpus):
        return [inside] if inside and gpus > 1 else []
    between = nearest(what_if.between_nodes or of_kind(own, True), gpus, per_node)
    return [between, *([inside] if inside and per_node != 1 else [])] if between else []


def _by_step_model(curve: Curve, gpus: int, links: Sequence[Link], what_if: WhatIf) -> Prediction:
    baseline = curve.points[0]
    step_s = step_model.step_s(curve, gpus, links, what_if)
    # The speedup is over the baseline as it would be under the same what-if.
    baseline_s = step_model.step_s(curve, baseline.gpus, links_for(curve, baseline.gpus, what_if), what_if).likely
    baseline_rate = step_model.samples_per_step(curve, baseline.gpus, what_if) / baseline_s
    ideal = gpus / baseline.gpus
    samples = step_model.samples_per_step(curve, gpus, what_if)
    ideal_step_s = samples / (baseline_rate * ideal)
    cost = _within_reason(Range(*(seconds / ideal_step_s for seconds in step_s)), curve, gpus, what_if)
    rate = baseline_rate * ideal / cost.likely
    return Prediction(
        gpus=gpus,
        nodes=_nodes(curve, gpus, what_if),
        basis="step model",
        samples_per_s=rate,
        tokens_per_s=_in_tokens(curve, rate),
        step_s=ideal_step_s * cost.likely,
        speedup=ideal / cost.likely,
        speedup_interval=(ideal / cost.high, ideal / cost.low),
        efficiency=1 / cost.likely,
    )


def up_to(curve: Curve, gpus: int) -> Curve:
    """Return the curve without its counts above `gpus`."""
    return dataclasses.replace(curve, points=[point for point in curve.points if point.gpus <= gpus])


def self_test(curve: Curve, per_node: int | None = None, siblings: Sequence[Curve] = ()) -> SelfTest | None:
    """Hide the largest count that the smaller ones can predict, and compare the prediction with it."""
    what_if = WhatIf(gpus_per_node=None if curve.gpus_per_node else per_node)
    for hidden in reversed(curve.points[1:]):
        smaller = up_to(curve, hidden.gpus - 1)
        prediction = predict(smaller, hidden.gpus, what_if, [up_to(other, hidden.gpus - 1) for other in siblings])
        link = link_at(hidden, curve) if prediction.speedup is None else None
        if link:
            lent = dataclasses.replace(what_if, between_nodes=of_kind([link], True), within_node=of_kind([link], False))
            prediction = predict(smaller, hidden.gpus, lent)
        if prediction.speedup and prediction.speedup_interval:
            slowest, fastest = prediction.speedup_interval
            return SelfTest(
                gpus=hidden.gpus,
                predicted_speedup=prediction.speedup,
                speedup_interval=prediction.speedup_interval,
                measured_speedup=hidden.speedup,
                error=prediction.speedup / hidden.speedup - 1,
                held=slowest <= hidden.speedup <= fastest,
                used_its_link=link is not None,
            )
    return None
