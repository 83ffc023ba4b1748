"""Findings that name where efficiency went, the largest loss first."""

from collections.abc import Callable, Mapping, Sequence

from scaling.analysis.curves.figures import samples_per_s
from scaling.analysis.curves.labels import is_script
from scaling.analysis.curves.summary import Curve, Finding, Point
from scaling.analysis.units import bit_rate, duration, size
from scaling.record.spec import count_of
from scaling.record.store import Run

WORTH_EXPLAINING = 0.1  # of the efficiency
WORTH_NAMING = 0.05  # a part's share in that
BEYOND_THE_LINK = 4  # times what the all-reduce takes on its own


def cause_findings(curve: Curve, by_count: Mapping[int, Sequence[Run]]) -> list[Finding]:
    losing = [point for point in curve.points[1:] if really_loses(point, curve, by_count)]
    losing = [point for point in losing if point.lost["other"] is not None]
    found: list[tuple[float, Finding]] = []
    for part, explain in EXPLAIN.items():
        worst = max(losing, key=lambda point: point.lost[part] or 0.0, default=None)
        if worst and (share := worst.lost[part] or 0.0) >= (WORTH_EXPLAINING if part == "other" else WORTH_NAMING):
            code, text = explain(worst, curve, by_count)
            opening = f"On {count_of(worst.gpus, curve.device)}, {100 * share:.0f} points of efficiency go to"
            found.append((share, Finding(code, f"{opening} {text}")))
    findings = [finding for _, finding in sorted(found, key=lambda pair: -pair[0])]
    if losing and not findings:
        point = min(losing, key=lambda point: point.efficiency)
        message = (
            f"On {count_of(point.gpus, curve.device)}, {100 * (1 - point.efficiency):.0f} points of efficiency are "
            "lost, and no one cause stands out. Try profile=true for a trace."
        )
        findings.append(Finding("inconclusive", message))
    return findings


def really_loses(point: Point, curve: Curve, by_count: Mapping[int, Sequence[Run]]) -> bool:
    """Beyond the noise: by its interval or, as a few launches give a wide one, in every pairing of launches."""
    if 1 - point.efficiency < WORTH_EXPLAINING:
        return False
    if point.efficiency_ci is None or point.efficiency_ci[1] < 1:
        return True
    best = max(samples_per_s(run.result) for run in by_count[point.gpus]) / point.gpus
    baseline = min(samples_per_s(run.result) for run in by_count[curve.baseline_gpus]) / curve.baseline_gpus
    return best < (1 - WORTH_EXPLAINING) * baseline


def input_remedy(curve: Curve) -> str:
    if is_script(curve.work):
        return "Give its DataLoader more workers, with the cores for them."
    cache = " or data.cache=true" if curve.work.get("data.cache") is False else ""
    return f"Try loader_workers={max(2, 2 * curve.work['loader_workers'])}{cache}, with the cores for it."


def _then_and_now(part: str, point: Point, curve: Curve) -> str:
    before, after = (duration((one.parts_s or {})[part]) for one in (curve.points[0], point))
    return f"{after} a step, against {before} on {count_of(curve.baseline_gpus, curve.device)}"


def _input(point: Point, curve: Curve, by_count: Mapping[int, Sequence[Run]]) -> tuple[str, str]:
    return "input_bound", f"waiting for input: {_then_and_now('input', point, curve)}. {input_remedy(curve)}"


def _compute(point: Point, curve: Curve, by_count: Mapping[int, Sequence[Run]]) -> tuple[str, str]:
    spec, first = by_count[point.gpus][0].spec, by_count[curve.baseline_gpus][0].spec
    evidence = _then_and_now("compute", point, curve)
    if spec.ddp.sync_batch_norm:
        return "compute_slowdown", (
            f"computing, with its batch norm over all ranks: it takes {evidence}. Try ddp.sync_batch_norm=false."
        )
    if spec.global_batch_size:
        evidence += f", where {first.gpus}/{spec.gpus} of that would be ideal"
        larger = f"Try global_batch_size={2 * spec.global_batch_size}."
        optimizer_s = (point.phases_s or {}).get("optimizer", 0.0)
        if optimizer_s * (1 - first.gpus / spec.gpus) >= (point.lost["compute"] or 0.0) * (point.step_s or 0.0) / 2:
            return "small_batch", (
                f"a batch too small beside the optimizer, whose {duration(optimizer_s)} don't shrink: computing takes "
                f"{evidence}. {larger}"
            )
        if spec.micro_batch < first.micro_batch:
            return "small_batch", (
                f"a batch too small for the device, or else ranks that compete for a node: at {spec.micro_batch} "
                f"samples a rank in place of {first.micro_batch}, computing takes {evidence}. {larger}"
            )
    shared = "cores, caches or memory bandwidth" if spec.device == "cpu" else "the host's cores, power or cooling"
    keys = (f"{key}=1" for key in ("threads", "loader_workers") if getattr(spec, key) > 1)
    remedy = next(keys, "fewer ranks on a node, with cluster.gpus_per_node")
    return "compute_slowdown", (
        f"computing that slows on every rank: even the fastest takes {evidence}. The ranks may be competing for "
        f"{shared}. Try {remedy}."
    )


def _straggler(point: Point, curve: Curve, by_count: Mapping[int, Sequence[Run]]) -> tuple[str, str]:
    ranks = sorted(point.ranks, key=lambda rank: rank.compute_s or 0.0)
    slow_s, fast_s, added_s = ranks[-1].compute_s or 0.0, ranks[0].compute_s or 0.0, (point.parts_s or {})["straggler"]
    if slow_s - fast_s < added_s / 2:
        return "uneven_steps", (
            f"waiting for whichever rank is slowest in each step, {duration(added_s)} on average. No rank is always "
            "the slow one. Give all ranks batches of the same size, and try cluster.exclusive=true."
        )
    slow, alike = ranks[-1], sum((rank.compute_s or 0.0) > (slow_s + fast_s) / 2 for rank in ranks) - 1
    where = slow.host + (f", {slow.gpu}" if slow.gpu else "")
    others = f" {alike} more {'is' if alike == 1 else 'are'} nearly as slow." if alike else ""
    return "slow_rank", (
        f"a slow rank: rank {slow.rank} ({where}) computes for {duration(slow_s)} a step, and the fastest for "
        f"{duration(fast_s)}.{others} Check what else runs there, and try cluster.exclusive=true or another node."
    )


def _communication(point: Point, curve: Curve, by_count: Mapping[int, Sequence[Run]]) -> tuple[str, str]:
    spec, exposed_s = by_count[point.gpus][0].spec, (point.parts_s or {})["communication"]
    evidence = f"{duration(exposed_s)} of each step is not hidden by backward"
    if link := point.all_reduce:
        buckets = curve.gradient_buckets
        whole_s = link.seconds * max(1, sum(one.bytes for one in buckets) / link.bytes) + link.latency_s * len(buckets)
        if exposed_s > BEYOND_THE_LINK * whole_s:
            return "inconclusive", (
                f"steps that take {duration(exposed_s)} longer together than alone, though all the gradients can be "
                f"sent in {duration(whole_s)}. The ranks may be competing for the host. Try profile=true for a trace."
            )
        evidence += (
            f", and an all-reduce of {size(link.bytes)} takes {duration(link.seconds)} "
            f"({bit_rate(link.bus_bytes_per_s)} on the bus)"
        )
    if spec.model.is_script:
        return (
            "communication_bound",
            f"communication: {evidence}. Try accumulating under no_sync, or a compression hook.",
        )
    more = (
        f"global_batch_size={4 * spec.global_batch_size}"
        if spec.global_batch_size
        else f"accumulation={4 * spec.accumulation}"
    )
    remedies = [more]
    if spec.ddp.compression != "powersgd" and not (spec.ddp.compression != "none" and spec.precision == "fp16"):
        remedies.insert(0, f"ddp.compression={'fp16' if spec.ddp.compression == 'none' else 'powersgd'}")
    return "communication_bound", f"communication: {evidence}. Try {' or '.join(remedies)}."


def _other(point: Point, curve: Curve, by_count: Mapping[int, Sequence[Run]]) -> tuple[str, str]:
    if unseen := [part for part, share in point.lost.items() if share is None]:
        return "inconclusive", f"what this script does not show, such as {' or '.join(unseen)}. Try profile=true."
    return "inconclusive", (
        "something that the short passes did not meet, such as a rare stall or a change in the machine's load. Try "
        "more steps and repeats, or profile=true for a trace."
    )


EXPLAIN: dict[str, Callable[[Point, Curve, Mapping[int, Sequence[Run]]], tuple[str, str]]] = {
    "input": _input,
    "compute": _compute,
    "straggler": _straggler,
    "communication": _communication,
    "other": _other,
}
