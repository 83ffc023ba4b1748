"""Findings that name where efficiency went, the largest loss first."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from scaling.analysis.curves.summary import Curve, Point
from scaling.analysis.findings.codes import Finding, Remark
from scaling.analysis.findings.remedies import (
    LEAST_GAIN,
    MORE_PASSES,
    TRACE,
    ByCount,
    Overrides,
    feeding,
    gathering_less,
    remedies,
    saving,
    sending_less,
)
from scaling.analysis.findings.stragglers import explain_straggler
from scaling.analysis.findings.windows import Pausing, pausing
from scaling.record.spec import WITH_FSDP

WORTH_EXPLAINING = 0.1  # of the efficiency
WORTH_NAMING = 0.05  # a part's share in that
SMALL_SHARE = 0.01
BEYOND_THE_LINK = 4  # times what the all-reduce takes on its own


def cause_findings(curve: Curve, by_count: ByCount) -> list[Remark]:
    """Return a finding for each large share or, if there is none, for each small one that is beyond the noise."""
    losing = [point for point in curve.points[1:] if 1 - point.efficiency >= WORTH_EXPLAINING]
    losing = [point for point in losing if point.lost["other"] is not None]
    with_intervals = [point for point in losing if point.lost_ci["other"]]
    found = _causes(losing, WORTH_NAMING, curve, by_count) or _causes(with_intervals, SMALL_SHARE, curve, by_count)
    surely_losing = [point for point in losing if really_loses(point)]
    if surely_losing and not found:
        point = min(surely_losing, key=lambda point: point.efficiency)
        return [Finding.NO_ONE_CAUSE(remedies(by_count, TRACE), gpus=point.gpus, share=1 - point.efficiency)]
    return sorted(found, key=lambda cause: -cause.evidence["share"])


def really_loses(point: Point) -> bool:
    """Return whether the point loses enough to explain, and its interval, if it has one, rules out no loss at all."""
    if 1 - point.efficiency < WORTH_EXPLAINING:
        return False
    return point.efficiency_ci is None or point.efficiency_ci[1] < 1


def _causes(points: Sequence[Point], min_share: float, curve: Curve, by_count: ByCount) -> list[Remark]:
    """Return a finding for each part that loses at least that share, at the point where it loses most."""
    found = []
    for part, explain in EXPLAIN.items():
        least = WORTH_EXPLAINING if part == "other" else min_share
        clear = [point for point in points if (point.lost[part] or 0.0) >= least and point.is_clear(part)]
        if not clear:
            continue
        worst = max(clear, key=lambda point: point.lost[part] or 0.0)
        cause = explain(worst, curve, by_count)
        evidence = {"gpus": worst.gpus, "share": worst.lost[part], **cause.evidence}
        found.append(dataclasses.replace(cause, evidence=evidence))
    return found


def _then_and_now(part: str, point: Point, curve: Curve) -> dict[str, Any]:
    then_s, now_s = ((one.parts_s or {})[part] for one in (curve.points[0], point))
    return {"then_s": then_s, "now_s": now_s, "baseline": curve.baseline_gpus}


def _lost_s(part: str, point: Point) -> float:
    return (point.lost[part] or 0.0) * (point.step_s or 0.0)


def _pauses(part: str, point: Point, by_count: ByCount) -> Pausing | None:
    """If they make up most of that part's loss."""
    pauses = pausing(by_count[point.gpus])
    return pauses if pauses and pauses.per_step_s > _lost_s(part, point) / 2 else None


def _input(point: Point, curve: Curve, by_count: ByCount) -> Remark:
    ranks = by_count[point.gpus][-1].result.ranks
    loading = [rank.rank for rank in ranks if rank.window.input]
    if ranks[0].workload.script and 0 < len(loading) < len(ranks):
        gain = saving(point, _lost_s("input", point))
        who = "rank " + ", ".join(map(str, loading))
        return Finding.LOADS_FOR_ALL(**_then_and_now("input", point, curve), who=who, gain=gain)
    stalled_s = pauses.per_step_s if (pauses := pausing(by_count[point.gpus])) else 0.0
    return Finding.INPUT(**_then_and_now("input", point, curve), **feeding(by_count, point, stalled_s))


def _compute(point: Point, curve: Curve, by_count: ByCount) -> Remark:
    run, first = by_count[point.gpus][0], by_count[curve.baseline_gpus][0].spec
    training, evidence, lost_s = run.spec.training, _then_and_now("compute", point, curve), _lost_s("compute", point)
    if pauses := _pauses("compute", point, by_count):
        return Finding.PAUSES(pauses=pauses, gain=saving(point, pauses.per_step_s / 2))
    if training.global_batch_size:
        evidence["ideal"] = f"{first.gpus}/{point.gpus}"
        larger = remedies(by_count, ({"global_batch_size": 2 * training.global_batch_size}, saving(point, lost_s / 2)))
        optimizer_s = (point.phases_s or {}).get("optimizer", 0.0)
        if optimizer_s * (1 - first.gpus / point.gpus) >= lost_s / 2:
            return Finding.OPTIMIZER(larger, optimizer_s=optimizer_s, **evidence)
        if (batch := training.micro_batch) < first.training.micro_batch:
            return Finding.SHRUNK_BATCH(larger, batch=batch, baseline_batch=first.training.micro_batch, **evidence)
    # Fewer threads help only where there are not cores for them all.
    ranks, fewer = run.spec.layout[0], list[Overrides]()
    if ranks * (training.threads + training.loader_workers) > run.result.ranks[0].environment.cores:
        fewer += [{key: value // 2} for key in ("threads", "loader_workers") if (value := getattr(training, key)) > 1]
    fewer += [{"cluster.gpus_per_node": ranks // 2}] if ranks > 1 else []
    return Finding.COMPUTE(remedies(by_count, *((one, saving(point, lost_s)) for one in fewer))[:1], **evidence)


def _communication(point: Point, curve: Curve, by_count: ByCount) -> Remark:
    spec, exposed_s = by_count[point.gpus][0].spec, (point.parts_s or {})["communication"]
    waits_s, before_s = point.waits_s or {}, curve.points[0].waits_s or {}
    kind = max(waits_s, key=lambda kind: waits_s[kind] - before_s.get(kind, 0.0), default="exchange")
    exchanges = curve.exchanges or 1
    if exchanges > 1 and kind == "exchange":  # first, since its repair is free
        return Finding.EXTRA_EXCHANGES(exchanges=exchanges, gain=saving(point, exposed_s * (1 - 1 / exchanges)))
    if curve.strategy in (*WITH_FSDP, "deepspeed") or (curve.strategy == "zero1" and kind == "collectives"):
        less = gathering_less(by_count, point, exposed_s)
        return Finding.SHARDING(less, exposed_s=exposed_s, strategy=curve.strategy, link=point.all_reduce)
    if kind != "exchange":
        code, key = (
            (Finding.BUFFERS, "broadcast_buffers") if kind == "buffers" else (Finding.COLLECTIVES, "sync_batch_norm")
        )
        gain = saving(point, wait_s := min(exposed_s, waits_s[kind]))
        found = remedies(by_count, ({f"ddp.{key}": False}, gain))
        return code(found, wait_s=wait_s, gain=not found and gain)
    if link := point.all_reduce:
        buckets = curve.gradient_buckets
        whole_s = link.seconds * max(1, sum(one.bytes for one in buckets) / link.bytes) + link.latency_s * len(buckets)
        if exposed_s > BEYOND_THE_LINK * whole_s * spec.training.accumulation:
            return Finding.BEYOND_THE_LINK(remedies(by_count, TRACE), exposed_s=exposed_s, whole_s=whole_s)
    less = sending_less(by_count, curve, point, exposed_s)
    gain = saving(point, exposed_s * (1 - 1 / MORE_PASSES))
    advises_by_hand = not less and gain >= LEAST_GAIN
    return Finding.COMMUNICATION(less, exposed_s=exposed_s, link=link, gain=advises_by_hand and gain)


def _other(point: Point, curve: Curve, by_count: ByCount) -> Remark:
    unseen = [part for part, share in point.lost.items() if share is None]
    return (Finding.UNSEEN if unseen else Finding.UNEXPLAINED)(remedies(by_count, TRACE), parts=unseen)


EXPLAIN: dict[str, Callable[[Point, Curve, ByCount], Remark]] = {
    "input": _input,
    "compute": _compute,
    "straggler": explain_straggler,
    "communication": _communication,
    "other": _other,
}
