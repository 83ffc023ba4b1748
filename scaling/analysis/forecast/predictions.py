"""Throughput at counts that were not measured. `Prediction` is part of `plan --json`, field for field."""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from scaling.analysis.curves.summary import Curve, Interval, Point
from scaling.analysis.findings.batches import IdenticalInputs, IdenticalLoaders
from scaling.analysis.forecast import batches, margins, step_model
from scaling.analysis.forecast.law import Series
from scaling.analysis.forecast.links import Link, measured_links, nearest, of_kind
from scaling.analysis.forecast.margins import CALIBRATED, Calibration, Range
from scaling.analysis.forecast.reasons import (
    BelowBaseline,
    IndivisibleBatch,
    NeedsNodes,
    NoBandwidth,
    NoInnerLink,
    NoLaw,
    NoWholeReplicas,
    OtherLayout,
    SameBatches,
    TooFewCores,
)
from scaling.analysis.forecast.step_model import AS_MEASURED, WhatIf
from scaling.analysis.remarks import Remark, having


@dataclass(frozen=True, kw_only=True)
class Prediction:
    """The figures at one count, whether measured or predicted, or the reason why it has none."""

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


def as_known(curve: Curve, point: Point) -> Prediction:
    """Return a point of the curve as a `Prediction`, with its figures as they were measured or imported."""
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
    """Return the samples of one optimizer step on that many GPUs, or None if an imported table does not tell."""
    if curve.work:  # A study's curve has its config.
        if curve.work["global_batch_size"]:
            return int(curve.work["global_batch_size"])
        batch_size = what_if.batch_size or curve.work["batch_size"]
        return int(batch_size * curve.work["accumulation"] * _replicas_at(curve, gpus))
    if curve.global_batch_size:
        return curve.global_batch_size
    batch_size = what_if.batch_size or curve.batch_size
    return gpus * batch_size if batch_size else None


def _replicas_at(curve: Curve, gpus: int) -> int:
    """Return the whole replicas on that many GPUs: as measured, or else with the layout of the largest count."""
    point = next((point for point in curve.points if point.gpus == gpus), curve.points[-1])
    return max(1, gpus // _ranks_per_replica(point))


def _ranks_per_replica(point: Point) -> int:
    return point.gpus // (point.replicas or point.gpus)


def _with_last_layout(curve: Curve) -> list[Point]:
    """Return the curve's last points, as far back as they have the layout of its largest count."""
    layout = curve.points[-1].layout
    points = itertools.takewhile(lambda point: point.layout == layout, reversed(curve.points))
    return list(points)[::-1]


def next_counts(curve: Curve) -> list[int]:
    """Return twice and four times the curve's largest count."""
    return [factor * curve.points[-1].gpus for factor in (2, 4)]


def default_counts(curve: Curve) -> list[int]:
    """Return the default counts to predict: the baseline's doublings that the curve skipped, and its next two."""
    measured = [point.gpus for point in curve.points]
    skipped = []
    gpus = curve.baseline_gpus
    while gpus <= measured[-1]:
        if gpus not in measured:
            skipped.append(gpus)
        gpus *= 2
    return skipped + next_counts(curve)


def series_of(curve: Curve, what_if: WhatIf = AS_MEASURED, siblings: Sequence[Curve] = ()) -> Series:
    """Return the curve's cost at each count, as the scaling law takes it.

    `siblings` are a table's curves at all its batch sizes, whose figures are then pooled.
    """
    of_one_layout = dataclasses.replace(curve, points=_with_last_layout(curve))
    observations = batches.observations_of(of_one_layout, siblings, what_if.batch_size)
    return Series(observations, what_if.node_size(curve), curve.scaling)


def predict(
    curve: Curve,
    gpus: int,
    what_if: WhatIf = AS_MEASURED,
    siblings: Sequence[Curve] = (),
    calibration: Calibration = CALIBRATED,
) -> Prediction:
    """Return the rate, speedup and efficiency on that many GPUs, or the reason why they cannot be predicted.

    A count that was measured is returned as it is, unless `what_if`, the other hardware or settings to predict for,
    changes it. Otherwise the step model is preferred, which adds up a step's computing and communication. Where that
    lacks data, the scaling law extends the trend of the measured efficiencies. `siblings` are a table's curves at all
    its batch sizes.
    """
    nodes = _nodes(curve, gpus, what_if)
    measured = next((point for point in curve.points if point.gpus == gpus), None)
    if measured:
        same_layout = what_if.gpus_per_node is None or measured.nodes in (None, nodes)
        if same_layout and not _changes_the_step(curve, gpus, what_if):
            return dataclasses.replace(as_known(curve, measured), nodes=measured.nodes or nodes)
    links = links_for(curve, gpus, what_if)
    series = series_of(curve, what_if, siblings)
    reason = _why_no_figure(curve, gpus, what_if, links)
    links_are_known = bool(links) or gpus == 1
    if not reason and step_model.can_model(curve) and links_are_known:
        return _by_step_model(curve, gpus, links, what_if)
    reason = reason or _why_not_by_law(curve, gpus, what_if, series)
    if reason:
        return Prediction(gpus=gpus, nodes=nodes, reason=reason)
    cost = _raised_to_plausible(margins.cost_range(series, gpus, calibration), curve, gpus, what_if)
    return _by_law(curve, gpus, cost, what_if, siblings)


def _nodes(curve: Curve, gpus: int, what_if: WhatIf) -> int | None:
    """Return the number of nodes that so many GPUs take, or None if the size of a node is not known."""
    per_node = what_if.node_size(curve)
    return math.ceil(gpus / per_node) if per_node else None


def _spans_nodes(curve: Curve, gpus: int, what_if: WhatIf) -> bool:
    """Return whether that many GPUs are known to need more than one node."""
    return (_nodes(curve, gpus, what_if) or 1) > 1


def _changes_the_step(curve: Curve, gpus: int, what_if: WhatIf) -> bool:
    """Return whether `what_if` states a batch size, a compression, or a link that this many GPUs would use."""
    stated_links = what_if.between_nodes if _spans_nodes(curve, gpus, what_if) else what_if.within_node
    changes_link = bool(stated_links) and gpus > 1
    return bool(what_if.batch_size or what_if.compression or changes_link)


def _why_no_figure(curve: Curve, gpus: int, what_if: WhatIf, links: Sequence[Link]) -> Remark | None:
    """Return the reason why neither the step model nor the law can predict this count, if there is one."""
    if gpus < curve.baseline_gpus:
        return BelowBaseline(curve.baseline_gpus, curve.device)
    if having(curve.findings, IdenticalLoaders, IdenticalInputs):
        return SameBatches()
    fixed_batch = curve.work.get("global_batch_size")
    of_one_layout = _with_last_layout(curve)
    layout_changes = len(of_one_layout) < len(curve.points)
    if layout_changes and (len(of_one_layout) == 1 or gpus < of_one_layout[0].gpus):
        return OtherLayout()
    ranks_per_replica = _ranks_per_replica(curve.points[-1])
    if gpus % ranks_per_replica:
        return NoWholeReplicas(gpus, ranks_per_replica)
    if fixed_batch and fixed_batch % (gpus // ranks_per_replica) != 0:
        return IndivisibleBatch(global_batch=fixed_batch, gpus=gpus)
    if curve.max_cpu_ranks and gpus > curve.max_cpu_ranks and _stays_on_the_measured_machine(curve, what_if):
        return TooFewCores(curve.max_cpu_ranks)
    gathers_in_a_node = curve.traffic and any(transfer.among == "node" for transfer in curve.traffic.transfers)
    nodes = _nodes(curve, gpus, what_if) or 1
    shares_nodes = 1 < nodes < gpus  # Several nodes, with several ranks on some.
    needs_inner_link = step_model.can_model(curve) and gathers_in_a_node and shares_nodes  # As HSDP does.
    if needs_inner_link and len(links) == 1:  # Only the link between the nodes is known.
        return NoInnerLink()
    return None


def _stays_on_the_measured_machine(curve: Curve, what_if: WhatIf) -> bool:
    """Return whether nothing is known of any other hardware: neither the size of a node nor a stated link."""
    return not (what_if.node_size(curve) or what_if.between_nodes or what_if.within_node)


def _why_not_by_law(curve: Curve, gpus: int, what_if: WhatIf, series: Series) -> Remark | None:
    """Return the reason why the trend of the measured counts (the scaling law) cannot predict this one, or None.

    It is called when the step model, which adds up a step's computing and communication, could not be used.
    """
    modelled = step_model.can_model(curve)
    across = _spans_nodes(curve, gpus, what_if)
    if across and not series.spans_nodes(series.last.gpus):  # A trend on one node says nothing of a second.
        nodes = _nodes(curve, gpus, what_if)
        return NeedsNodes(nodes=nodes, per_node=series.gpus_per_node, has_step_model=modelled)
    has_one_count = len(series.observations) == 1
    needs_step_model = has_one_count or _changes_the_step(curve, gpus, what_if)
    if modelled and needs_step_model:  # The curve has the step's phases, so only the link was missing.
        return NoBandwidth(across_nodes=across)
    return NoLaw() if has_one_count else None


def _raised_to_plausible(cost: Range, curve: Curve, gpus: int, what_if: WhatIf) -> Range:
    """Return a predicted cost (1 / efficiency) with its interval, raised where the measured curve makes it implausible.

    The efficiency stays below 100% unless a measured count passed that. And if it fell at the last measured count, it
    does not rise again at a larger one.
    """
    efficiencies = [point.efficiency for point in curve.points]
    was_superlinear = max(efficiencies) > 1 + 1e-9
    min_cost = 0.0 if was_superlinear else 1.0
    likely = max(cost.likely, min_cost)
    is_falling = len(efficiencies) > 1 and efficiencies[-1] < efficiencies[-2]
    as_measured = not _changes_the_step(curve, gpus, what_if)
    if is_falling and as_measured and gpus > curve.points[-1].gpus:
        likely = max(likely, 1 / efficiencies[-1])
    high = cost.high * likely / cost.likely  # The high end rises by the same factor as the likely cost.
    return Range(max(cost.low, min_cost), likely, high)


def _by_law(curve: Curve, gpus: int, cost: Range, what_if: WhatIf, siblings: Sequence[Curve]) -> Prediction:
    """Return the figures at a count from its cost (1 / efficiency), as the scaling law has predicted that.

    `what_if` may ask for another batch size. The baseline's figures at that size then come from `siblings`, which are a
    table's curves at all its batch sizes.
    """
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
    if curve.splits_model and rate:  # The baseline may have another layout, and so another share of the batch.
        step_s = (global_batch(curve, gpus, what_if) or 0) / rate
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
    """Return that rate in tokens a second, by the tokens in a sample at the largest count. None if unknown."""
    last = curve.points[-1]
    if not (samples_per_s and last.tokens_per_s and last.samples_per_s):
        return None
    return samples_per_s * last.tokens_per_s / last.samples_per_s


def links_for(curve: Curve, gpus: int, what_if: WhatIf) -> list[Link]:
    """Return the links that an all-reduce among that many ranks passes.

    On one node, that is the link within it. On several, it is the link between nodes, followed by the one within a node
    if that is used and known. Links that the user states in `what_if` are preferred to those that the curve measured.
    The list is empty for one rank, and if the first link is unknown.
    """
    if gpus == 1:
        return []
    per_node = what_if.node_size(curve)
    ranks_in_node = min(gpus, per_node or gpus)
    measured = measured_links(curve)
    inside = nearest(what_if.within_node or of_kind(measured, across=False), ranks_in_node, per_node)
    if ranks_in_node == gpus:
        return [inside] if inside else []
    between = nearest(what_if.between_nodes or of_kind(measured, across=True), gpus, per_node)
    if not between:
        return []
    if inside and ranks_in_node > 1:
        return [between, inside]
    return [between]


def _by_step_model(curve: Curve, gpus: int, links: Sequence[Link], what_if: WhatIf) -> Prediction:
    """Return the figures at a count from the model of a step's computing and communication over those links."""
    baseline = curve.points[0]
    step_s = step_model.step_s(curve, gpus, links, what_if)
    # The speedup is over the baseline as it would be under the same what-if.
    baseline_s = step_model.step_s(curve, baseline.gpus, links_for(curve, baseline.gpus, what_if), what_if).likely
    baseline_rate = step_model.samples_per_step(curve, baseline.gpus, what_if) / baseline_s
    ideal = gpus / baseline.gpus
    samples = step_model.samples_per_step(curve, gpus, what_if)
    ideal_step_s = samples / (baseline_rate * ideal)
    cost = _raised_to_plausible(Range(*(seconds / ideal_step_s for seconds in step_s)), curve, gpus, what_if)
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
