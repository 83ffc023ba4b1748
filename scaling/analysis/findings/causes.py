"""Findings that name where efficiency went, the largest loss first."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from scaling.analysis.curves.breakdown import Breakdown, ByRankAndStep
from scaling.analysis.curves.figures import samples_per_s
from scaling.analysis.curves.shares import breakdowns, costs
from scaling.analysis.curves.summary import Curve, Point
from scaling.analysis.findings.codes import Finding, Remark
from scaling.analysis.findings.remedies import (
    EXCLUSIVE,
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
from scaling.analysis.findings.windows import Pausing, pausing
from scaling.record.spec import WITH_FSDP

WORTH_EXPLAINING = 0.1  # of the efficiency
WORTH_NAMING = 0.05  # a part's share in that
BEYOND_THE_LINK = 4  # times what the all-reduce takes on its own


def cause_findings(curve: Curve, by_count: ByCount) -> list[Remark]:
    losing = [point for point in curve.points[1:] if really_loses(point, curve, by_count)]
    losing = [point for point in losing if point.lost["other"] is not None]
    found = []
    for part, explain in EXPLAIN.items():
        clear = [point for point in losing if point.lost[part] and _stands_out(part, point, curve, by_count)]
        worst = max(clear, key=lambda point: point.lost[part] or 0.0, default=None)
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


def _lost_s(part: str, point: Point) -> float:
    return (point.lost[part] or 0.0) * (point.step_s or 0.0)


def _stands_out(part: str, point: Point, curve: Curve, by_count: ByCount) -> bool:
    """From zero: by its interval or, as a few launches give a wide one, in every pairing of launches."""
    if (interval := point.lost_ci[part]) is None or interval[0] > 0:
        return True
    now, then = ([cost[part] for cost in costs(by_count[n], point.lost)] for n in (point.gpus, curve.baseline_gpus))
    return min(now) > max(then)


def _pauses(part: str, point: Point, by_count: ByCount) -> Pausing | None:
    """If they make up most of that part's loss."""
    pauses = pausing(by_count[point.gpus])
    return pauses if pauses and pauses.per_step_s > _lost_s(part, point) / 2 else None


def _input(point: Point, curve: Curve, by_count: ByCount) -> Remark:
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


def _straggler(point: Point, curve: Curve, by_count: ByCount) -> Remark:
    runs, added_s = by_count[point.gpus], (point.parts_s or {})["straggler"]
    launches, alone = breakdowns(runs), remedies(by_count, (EXCLUSIVE, saving(point, added_s)))
    # By launch, rank and third of the window: how far it was behind the fastest.
    behind_s = [_behind_s(one) for _, one in launches]
    worst = max(range(len(launches)), key=lambda launch: behind_s[launch].mean(axis=1).max())
    ranks, mean_s = launches[worst][0].result.ranks, behind_s[worst].mean(axis=1)
    slow, fast = ranks[int(mean_s.argmax())], ranks[int(mean_s.argmin())]
    if pauses := _pauses("straggler", point, by_count):
        late = mean_s.max() > added_s / 2 and f"rank {slow.rank}"
        return Finding.PAUSES(pauses=pauses, who=late, gain=saving(point, pauses.per_step_s / 2))
    calls = [(rank.workload.script and rank.workload.script.calls) or 0 for rank in (slow, fast)]
    if calls[0] > (1 + WORTH_NAMING) * calls[1]:
        return Finding.EXTRA_CALLS(rank=slow.rank, calls=calls[0], usual=calls[1], steps=len(slow.window.step_s))
    # In every third of every launch that had it. Another launch may have had other nodes.
    same = [
        behind[slow.rank]
        for (run, _), behind in zip(launches, behind_s, strict=True)
        if run.result.ranks[slow.rank].environment.host == slow.environment.host
    ]
    if mean_s.max() < added_s / 2 or min(thirds.min() for thirds in same) < mean_s.max() / 4:
        return Finding.UNEVEN_STEPS(alone, added_s=added_s)
    fastest_s, alike = float(_work_s(launches[worst][1]).mean(axis=1).min()), int((mean_s > mean_s.max() / 2).sum()) - 1
    where = {"rank": slow.rank, "host": slow.environment.host, "gpu": slow.environment.device_uuid}
    return Finding.SLOW_RANK(alone, slow_s=fastest_s + float(mean_s.max()), fastest_s=fastest_s, alike=alike, **where)


def _work_s(launch: Breakdown) -> ByRankAndStep:
    return launch.own_s if "input" in launch.parts_s else launch.own_s + launch.input_s


def _behind_s(launch: Breakdown) -> ByRankAndStep:
    work_s = _work_s(launch)
    thirds = np.stack([part.mean(axis=1) for part in np.array_split(work_s, min(3, work_s.shape[1]), axis=1)], axis=1)
    return np.asarray(thirds - thirds[thirds.mean(axis=1).argmin()])


def _communication(point: Point, curve: Curve, by_count: ByCount) -> Remark:
    spec, exposed_s = by_count[point.gpus][0].spec, (point.parts_s or {})["communication"]
    waits_s, before_s = point.waits_s or {}, curve.points[0].waits_s or {}
    kind = max(waits_s, key=lambda kind: waits_s[kind] - before_s.get(kind, 0.0), default="exchange")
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
    return Finding.COMMUNICATION(less, exposed_s=exposed_s, link=link, gain=not less and gain)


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
