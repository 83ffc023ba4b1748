"""Findings that name where efficiency went, the largest loss first."""

import dataclasses
from collections.abc import Callable
from typing import Any

from scaling.analysis.curves.figures import samples_per_s
from scaling.analysis.curves.summary import Curve, Point
from scaling.analysis.findings.codes import Finding, Remark
from scaling.analysis.findings.remedies import EXCLUSIVE, TRACE, ByCount, feeding, remedies, sending_less

WORTH_EXPLAINING = 0.1  # of the efficiency
WORTH_NAMING = 0.05  # a part's share in that
BEYOND_THE_LINK = 4  # times what the all-reduce takes on its own


def cause_findings(curve: Curve, by_count: ByCount) -> list[Remark]:
    losing = [point for point in curve.points[1:] if really_loses(point, curve, by_count)]
    losing = [point for point in losing if point.lost["other"] is not None]
    found = []
    for part, explain in EXPLAIN.items():
        worst = max(losing, key=lambda point: point.lost[part] or 0.0, default=None)
        if worst and (share := worst.lost[part] or 0.0) >= (WORTH_EXPLAINING if part == "other" else WORTH_NAMING):
            cause = explain(worst, curve, by_count)
            found.append(dataclasses.replace(cause, evidence={"gpus": worst.gpus, "share": share, **cause.evidence}))
    if losing and not found:
        point = min(losing, key=lambda point: point.efficiency)
        return [Finding.NO_ONE_CAUSE(remedies(by_count, TRACE), gpus=point.gpus, share=1 - point.efficiency)]
    return sorted(found, key=lambda cause: -cause.evidence["share"])


def really_loses(point: Point, curve: Curve, by_count: ByCount) -> bool:
    """Beyond the noise: by its interval or, as a few launches give a wide one, in every pairing of launches."""
    if 1 - point.efficiency < WORTH_EXPLAINING:
        return False
    if point.efficiency_ci is None or point.efficiency_ci[1] < 1:
        return True
    best = max(samples_per_s(run.result) for run in by_count[point.gpus]) / point.gpus
    baseline = min(samples_per_s(run.result) for run in by_count[curve.baseline_gpus]) / curve.baseline_gpus
    return best < (1 - WORTH_EXPLAINING) * baseline


def _then_and_now(part: str, point: Point, curve: Curve) -> dict[str, Any]:
    then_s, now_s = ((one.parts_s or {})[part] for one in (curve.points[0], point))
    return {"then_s": then_s, "now_s": now_s, "baseline": curve.baseline_gpus}


def _input(point: Point, curve: Curve, by_count: ByCount) -> Remark:
    return Finding.INPUT(**_then_and_now("input", point, curve), **feeding(by_count, by_count[point.gpus][0].spec))


def _compute(point: Point, curve: Curve, by_count: ByCount) -> Remark:
    spec, first = by_count[point.gpus][0].spec, by_count[curve.baseline_gpus][0].spec
    training, evidence = spec.training, _then_and_now("compute", point, curve)
    if training.ddp.sync_batch_norm:
        return Finding.BATCH_NORM(remedies(by_count, {"ddp.sync_batch_norm": False}), **evidence)
    if training.global_batch_size:
        evidence["ideal"] = f"{first.gpus}/{spec.gpus}"
        larger = remedies(by_count, {"global_batch_size": 2 * training.global_batch_size})
        optimizer_s = (point.phases_s or {}).get("optimizer", 0.0)
        if optimizer_s * (1 - first.gpus / spec.gpus) >= (point.lost["compute"] or 0.0) * (point.step_s or 0.0) / 2:
            return Finding.OPTIMIZER(larger, optimizer_s=optimizer_s, **evidence)
        if (batch := training.micro_batch) < first.training.micro_batch:
            return Finding.SHRUNK_BATCH(larger, batch=batch, baseline_batch=first.training.micro_batch, **evidence)
    fewer = [{key: 1} for key in ("threads", "loader_workers") if getattr(training, key) > 1]
    fewer += [{"cluster.gpus_per_node": spec.layout[0] // 2}] if spec.layout[0] > 1 else []
    return Finding.COMPUTE(remedies(by_count, *fewer)[:1], **evidence)


def _straggler(point: Point, curve: Curve, by_count: ByCount) -> Remark:
    ranks, alone = sorted(point.ranks, key=lambda rank: rank.compute_s or 0.0), remedies(by_count, EXCLUSIVE)
    slow_s, fast_s, added_s = ranks[-1].compute_s or 0.0, ranks[0].compute_s or 0.0, (point.parts_s or {})["straggler"]
    if slow_s - fast_s < added_s / 2:
        return Finding.UNEVEN_STEPS(alone, added_s=added_s)
    alike = sum((rank.compute_s or 0.0) > (slow_s + fast_s) / 2 for rank in ranks) - 1
    return Finding.SLOW_RANK(alone, rank=ranks[-1], fastest_s=fast_s, alike=alike)


def _communication(point: Point, curve: Curve, by_count: ByCount) -> Remark:
    spec, exposed_s = by_count[point.gpus][0].spec, (point.parts_s or {})["communication"]
    if link := point.all_reduce:
        buckets = curve.gradient_buckets
        whole_s = link.seconds * max(1, sum(one.bytes for one in buckets) / link.bytes) + link.latency_s * len(buckets)
        if exposed_s > BEYOND_THE_LINK * whole_s:
            return Finding.BEYOND_THE_LINK(remedies(by_count, TRACE), exposed_s=exposed_s, whole_s=whole_s)
    less = sending_less(by_count, spec)
    return Finding.COMMUNICATION(less, exposed_s=exposed_s, link=link, script=spec.model.is_script and not less)


def _other(point: Point, curve: Curve, by_count: ByCount) -> Remark:
    unseen = [part for part, share in point.lost.items() if share is None]
    return (Finding.UNSEEN if unseen else Finding.UNEXPLAINED)(remedies(by_count, TRACE), parts=unseen)


EXPLAIN: dict[str, Callable[[Point, Curve, ByCount], Remark]] = {
    "input": _input,
    "compute": _compute,
    "straggler": _straggler,
    "communication": _communication,
    "other": _other,
}
