"""Findings that don't come from `lost`: the hardware, the data, and how far the curve can be trusted."""

import itertools
import math
import statistics
from collections.abc import Iterator, Mapping, Sequence

from scaling.analysis.curves.figures import samples_per_s
from scaling.analysis.curves.gpu import gpu_figures, mean_of_known
from scaling.analysis.curves.labels import is_script
from scaling.analysis.curves.summary import Curve, Finding
from scaling.analysis.findings.causes import WORTH_NAMING, input_remedy, really_loses
from scaling.analysis.units import bit_rate, duration, size
from scaling.record.spec import count_of
from scaling.record.store import Run

ByCount = Mapping[int, Sequence[Run]]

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


def symptom_findings(curve: Curve, by_count: ByCount, causes: Sequence[Finding]) -> list[Finding]:
    """At most one of each kind, and none of a kind that `causes` has."""
    found = {finding.code: finding for finding in causes}
    for look in (_starved, _cliff, _slow_link, _throttling, _padding, _drift, _noise):
        for finding in itertools.islice(look(curve, by_count), 1):
            found.setdefault(finding.code, finding)
    return [finding for finding in found.values() if finding not in causes]


def _starved(curve: Curve, by_count: ByCount) -> Iterator[Finding]:
    """The baseline's own waste is in no share of `lost`, and makes the curve look better than it is."""
    first, ranks = curve.points[0], count_of(curve.baseline_gpus, curve.device)
    if first.parts_s and first.step_s and first.parts_s.get("input", 0.0) >= WAITING_SHARE * first.step_s:
        waits = f"{duration(first.parts_s['input'])} of a step of {duration(first.step_s)}"
        yield Finding("input_bound", f"Even on {ranks}, training waits for input for {waits}. {input_remedy(curve)}")
    elif (
        "input" in (first.parts_s or ())
        and first.gpu_utilization is not None
        and first.gpu_utilization < LOW_UTILIZATION
    ):
        message = (
            f"On {ranks}, a GPU is busy only {first.gpu_utilization:.0%} of the time, and not for lack of input: a "
            f"batch of {by_count[first.gpus][0].spec.micro_batch} is too small to keep it so. "
            f"Try {'a larger one' if is_script(curve.work) else 'batch_size=max'}."
        )
        yield Finding("small_batch", message)


def _cliff(curve: Curve, by_count: ByCount) -> Iterator[Finding]:
    for inside, across in itertools.pairwise(curve.points):
        network = across.lost["communication"] is None or (
            (across.lost["communication"] or 0.0) - (inside.lost["communication"] or 0.0) >= WORTH_NAMING
        )
        falls = across.efficiency < CLIFF * inside.efficiency and really_loses(across, curve, by_count)
        if inside.nodes == 1 < (across.nodes or 1) and inside.gpus > 1 and falls and network:
            rates = ""
            if inside.all_reduce and across.all_reduce:
                before, after = (bit_rate(link.bus_bytes_per_s) for link in (inside.all_reduce, across.all_reduce))
                rates = f", and the bus bandwidth from {before} to {after}"
            message = (
                f"At the node boundary, efficiency falls from {inside.efficiency:.0%} on "
                f"{count_of(inside.gpus, curve.device)} to {across.efficiency:.0%} on {across.gpus}{rates}. Stay on "
                f"one node with gpus={inside.gpus}, or send less with ddp.compression or accumulation."
            )
            yield Finding("node_cliff", message)


def _slow_link(curve: Curve, by_count: ByCount) -> Iterator[Finding]:
    for point in reversed(curve.points):
        link, run = point.all_reduce, by_count[point.gpus][-1]
        if link is None or link.bytes < LEAST_BYTES_FOR_A_RATE:
            continue
        environments = [rank.environment for rank in run.result.ranks]
        measured = f"an all-reduce of {size(link.bytes)} reaches {bit_rate(link.bus_bytes_per_s)}"
        gbit = run.spec.network_gbit or min(environment.infiniband_gbit or 0.0 for environment in environments)
        if run.spec.nodes > 1 and link.bus_bytes_per_s < LINK_SHARE * gbit * 1e9 / 8:
            fix = "NCCL may have fallen back to TCP: run with NCCL_DEBUG=INFO, and check NCCL_IB_HCA and "
            fix = f"{fix}NCCL_SOCKET_IFNAME" if curve.device == "cuda" else "Check GLOO_SOCKET_IFNAME"
            yield Finding("slow_link", f"Between nodes, {measured}, on a network of {gbit:g} Gbit/s. {fix}.")
        linked = run.spec.nodes == 1 and all(environment.nvlinks for environment in environments)
        if linked and link.bytes >= 8 * LEAST_BYTES_FOR_A_RATE and link.bus_bytes_per_s < NVLINK_LEAST_BYTES_PER_S:
            message = (
                f"On {count_of(point.gpus, curve.device)} with NVLink, {measured}, which is PCIe's speed. See whether "
                "nvidia-smi topo -m links them all, and that NCCL_P2P_DISABLE is unset."
            )
            yield Finding("slow_link", message)


def _throttling(curve: Curve, by_count: ByCount) -> Iterator[Finding]:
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
                clock = f", at {mhz:,.0f} MHz against the baseline's {usual_mhz:,.0f}" if slower else ""
                message = (
                    f"On {count_of(gpus, curve.device)}, rank {rank.rank} ({rank.environment.host}, "
                    f"{rank.environment.device_uuid}) was throttled in {share:.0%} of its readings "
                    f"({', '.join(sorted(set().union(*reasons)))}){clock}. Tell the admin, or try another node."
                )
                yield Finding("throttling", message)


def _padding(curve: Curve, by_count: ByCount) -> Iterator[Finding]:
    if (share := curve.points[0].padding_share or 0.0) >= PADDING_SHARE:
        buckets = len(curve.work.get("data.buckets_s", ()))
        message = (
            f"{share:.0%} of each batch is padding, with {buckets} duration bucket{'s' * (buckets != 1)}. Try "
            f"data.max_buckets={max(8, 2 * buckets)}, or a narrower range of data.min_duration and data.max_duration."
        )
        yield Finding("padding", message)


def _drift(curve: Curve, by_count: ByCount) -> Iterator[Finding]:
    for gpus, runs in sorted(by_count.items()):
        changes = [_change(run.result.ranks[0].window.step_s) for run in runs]
        if min(changes) > DRIFT or max(changes) < 1 / DRIFT:
            change = statistics.geometric_mean(changes) - 1
            message = (
                f"On {count_of(gpus, curve.device)}, the last third of each launch's steps took {abs(change):.0%} "
                f"{'longer' if change > 0 else 'less'} than the first, so the rate depends on how long it is timed. "
                f"Try warmup={runs[0].spec.warmup + 2 * runs[0].spec.steps}."
            )
            yield Finding("drift", message)
    rates = [[samples_per_s(run.result) for run in runs] for runs in by_count.values()]
    for rising in (True, False):
        steady = all(len(own) >= 3 and own == sorted(own, reverse=not rising) for own in rates)
        if len(rates) > 1 and steady and (ratio := min(max(own) / min(own) for own in rates)) > DRIFT:
            message = (
                f"At every count, each launch was {'faster' if rising else 'slower'} than the one before, by "
                f"{ratio - 1:.0%} or more in all. The machine was changing: try cluster.exclusive=true."
            )
            yield Finding("drift", message)


def _change(step_s: Sequence[float]) -> float:
    """The last third's mean over the first's, or 1 where noise could explain it."""
    third = len(step_s) // 3
    if third < 5 or min(step_s) <= 0:
        return 1.0
    first, last = statistics.fmean(step_s[:third]), statistics.fmean(step_s[-third:])
    noise = math.sqrt(statistics.fmean([(a - b) ** 2 for a, b in itertools.pairwise(step_s)]) / third)
    return last / first if abs(last - first) > 4 * noise else 1.0


def _noise(curve: Curve, by_count: ByCount) -> Iterator[Finding]:
    for point in reversed(curve.points[1:]):
        if point.speedup_ci and point.speedup_ci[1] - point.speedup_ci[0] > WIDEST_INTERVAL * point.speedup:
            message = (
                f"The speedup on {count_of(point.gpus, curve.device)} lies anywhere from {point.speedup_ci[0]:.2f} to "
                f"{point.speedup_ci[1]:.2f}, which is too wide to plan by. Add launches with "
                f"repeats={max(3, point.launches)}, or try cluster.exclusive=true."
            )
            yield Finding("noisy", message)
