"""Findings that don't come from `lost`: the hardware, the data, and how far the curve can be trusted."""

import itertools
import math
import statistics
from collections.abc import Iterator, Sequence

from scaling.analysis.curves.figures import samples_per_s
from scaling.analysis.curves.gpu import gpu_figures, mean_of_known
from scaling.analysis.curves.summary import Curve
from scaling.analysis.findings.causes import WORTH_NAMING, really_loses
from scaling.analysis.findings.codes import Finding, Remark
from scaling.analysis.findings.remedies import EXCLUSIVE, ByCount, feeding, more_launches, remedies, sending_less
from scaling.analysis.findings.windows import pausing

WAITING_SHARE = 0.25  # of the baseline's step
CLIFF = 0.85  # of the efficiency on one node
LINK_SHARE = 0.25  # of the network's rate
NVLINK_LEAST_BYTES_PER_S = 20e9  # about what PCIe gives
LEAST_BYTES_FOR_A_RATE = 4e6
HARMFUL_THROTTLES = {"hardware_slowdown", "software_thermal", "hardware_thermal", "power_brake"}
THROTTLED_SHARE, CLOCK_DROP = 0.1, 0.9
PADDING_SHARE = 0.2
LOW_UTILIZATION = 0.6
DRIFT = 1.1
WIDEST_INTERVAL = 0.3  # of the speedup


def symptom_findings(curve: Curve, by_count: ByCount, causes: Sequence[Remark]) -> list[Remark]:
    """At most one of each kind, and none of a kind that `causes` has."""
    looks = (_starved, _cliff, _slow_link, _throttling, _padding, _drift, _noise)
    found = [finding for look in looks for finding in itertools.islice(look(curve, by_count), 1)]
    return [finding for finding in found if all(finding.code.kind != cause.code.kind for cause in causes)]


def _starved(curve: Curve, by_count: ByCount) -> Iterator[Remark]:
    """The baseline's own waste is in no share of `lost`, and makes the curve look better than it is."""
    first, spec = curve.points[0], by_count[curve.baseline_gpus][0].spec
    if (wait_s := (first.parts_s or {}).get("input")) is None:
        return
    if first.step_s and wait_s >= WAITING_SHARE * first.step_s:
        advice = feeding(by_count, first, pauses.per_step_s if (pauses := pausing(by_count[first.gpus])) else 0.0)
        yield Finding.STARVED(gpus=first.gpus, wait_s=wait_s, step_s=first.step_s, **advice)
    elif (busy := first.gpu_utilization) is not None and busy < LOW_UTILIZATION:
        gain, batch = 1 / max(busy, 0.01), spec.training.micro_batch
        larger = remedies(by_count, ({"batch_size": "max"}, gain))
        yield Finding.IDLE_GPU(larger, gpus=first.gpus, busy=busy, batch=batch, gain=not larger and gain)


def _cliff(curve: Curve, by_count: ByCount) -> Iterator[Remark]:
    for inside, across in itertools.pairwise(curve.points):
        network = across.lost["communication"] is None or (
            (across.lost["communication"] or 0.0) - (inside.lost["communication"] or 0.0) >= WORTH_NAMING
        )
        falls = across.efficiency < CLIFF * inside.efficiency and really_loses(across)
        if inside.nodes == 1 < (across.nodes or 1) and inside.gpus > 1 and falls and network:
            less = sending_less(
                by_count, curve, across, (1 - across.efficiency / inside.efficiency) * (across.step_s or 0)
            )
            yield Finding.NODE_CLIFF(
                less, inside=inside, across=across, before=inside.all_reduce, after=across.all_reduce
            )


def _slow_link(curve: Curve, by_count: ByCount) -> Iterator[Remark]:
    for point in reversed(curve.points):
        link, run = point.all_reduce, by_count[point.gpus][-1]
        if link is None or link.bytes < LEAST_BYTES_FOR_A_RATE:
            continue
        environments = [rank.environment for rank in run.result.ranks]
        gbit = run.spec.place.network_gbit or min(environment.infiniband_gbit or 0.0 for environment in environments)
        if run.spec.place.nodes > 1 and link.bus_bytes_per_s < LINK_SHARE * gbit * 1e9 / 8:
            yield Finding.SLOW_NETWORK(link=link, gbit=gbit)
        linked = run.spec.place.nodes == 1 and all(environment.nvlinks for environment in environments)
        if linked and link.bytes >= 8 * LEAST_BYTES_FOR_A_RATE and link.bus_bytes_per_s < NVLINK_LEAST_BYTES_PER_S:
            yield Finding.SLOW_NVLINK(link=link, gpus=point.gpus)


def _throttling(curve: Curve, by_count: ByCount) -> Iterator[Remark]:
    """A busy GPU is often at its power cap. That is a problem only where it runs slower than the baseline's did."""
    usual_mhz = mean_of_known(
        [gpu_figures(r.window.gpu).sm_clock_mhz for run in by_count[curve.baseline_gpus] for r in run.result.ranks]
    )
    for gpus in sorted(by_count, reverse=True):
        for rank in (rank for run in by_count[gpus] for rank in run.result.ranks if rank.window.gpu):
            samples, mhz = rank.window.gpu.samples if rank.window.gpu else [], gpu_figures(rank.window.gpu).sm_clock_mhz
            slower = mhz and usual_mhz and mhz < CLOCK_DROP * usual_mhz
            harmful = HARMFUL_THROTTLES | ({"power_cap"} if slower else set())
            reasons = [harmful.intersection(sample.throttle_reasons or ()) for sample in samples]
            if samples and (share := sum(map(bool, reasons)) / len(samples)) >= THROTTLED_SHARE:
                yield Finding.THROTTLING(
                    gpus=gpus,
                    rank=rank.rank,
                    host=rank.environment.host,
                    gpu=rank.environment.device_uuid,
                    share=share,
                    reasons=sorted(set().union(*reasons)),
                    mhz=slower and mhz,
                    usual_mhz=usual_mhz,
                )


def _padding(curve: Curve, by_count: ByCount) -> Iterator[Remark]:
    if (share := curve.points[0].padding_share or 0.0) >= PADDING_SHARE:
        buckets = len(curve.work.get("data.buckets_s", ()))
        more = [({"data.max_buckets": min(64, max(8, 2 * buckets))}, 1 / (1 - share / 2))] if buckets else []
        yield Finding.PADDING(remedies(by_count, *more), share=share, buckets=buckets)


def _drift(curve: Curve, by_count: ByCount) -> Iterator[Remark]:
    for gpus, runs in sorted(by_count.items()):
        steps_s = [run.result.ranks[0].window.step_s for run in runs]
        changes = list(map(_change, steps_s))
        if min(changes) > DRIFT or max(changes) < 1 / DRIFT:
            change, timing = statistics.geometric_mean(changes) - 1, runs[0].spec.timing
            # Waiting helps only with a start that fades: steps that got faster, and then stayed so.
            faded = change < 0 and all(_change(one[len(one) // 2 :]) > 1 / math.sqrt(DRIFT) for one in steps_s)
            later = remedies(by_count, {"warmup": timing.warmup + timing.steps // 2}) if faded else []
            yield Finding.STEPS_DRIFT(later, gpus=gpus, longer=max(0, change), less=max(0, -change))
    rates = [[samples_per_s(run.result) for run in runs] for runs in by_count.values()]
    for rising in (True, False):
        steady = all(len(own) >= 3 and own == sorted(own, reverse=not rising) for own in rates)
        if len(rates) > 1 and steady and (change := min(max(own) / min(own) for own in rates) - 1) > DRIFT - 1:
            yield Finding.LAUNCHES_DRIFT(
                remedies(by_count, EXCLUSIVE), rising=rising, falling=not rising, change=change
            )


def _change(step_s: Sequence[float]) -> float:
    """The last third's mean over the first's, or 1 where noise could explain it."""
    third = len(step_s) // 3
    if third < 5 or min(step_s) <= 0:
        return 1.0
    first, last = statistics.fmean(step_s[:third]), statistics.fmean(step_s[-third:])
    noise = math.sqrt(statistics.fmean([(a - b) ** 2 for a, b in itertools.pairwise(step_s)]) / third)
    return last / first if abs(last - first) > 4 * noise else 1.0


def _noise(curve: Curve, by_count: ByCount) -> Iterator[Remark]:
    for point in reversed(curve.points[1:]):
        if point.speedup_ci and point.speedup_ci[1] - point.speedup_ci[0] > WIDEST_INTERVAL * point.speedup:
            steadier = remedies(by_count, more_launches(by_count), EXCLUSIVE)
            yield Finding.NOISY(steadier, gpus=point.gpus, low=point.speedup_ci[0], high=point.speedup_ci[1])
