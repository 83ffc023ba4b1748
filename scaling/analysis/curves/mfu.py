"""Model FLOPs utilisation: the model's operations a second, over what its devices could do at most."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from scaling.analysis.curves.notes import AbovePeak, MfuPeak
from scaling.analysis.curves.summary import Point
from scaling.analysis.remarks import Remark
from scaling.record.store import Run

# NVIDIA's dense peaks in TFLOP/s, by the name that CUDA gives: fp32, tf32, and fp16 or bf16. A MIG slice matches none.
PEAK_TFLOPS = {
    r"NVIDIA B200": (75.0, 1100.0, 2250.0),
    r"NVIDIA (H100 80GB HBM3|H200|GH200 \d+GB?( HBM3e?)?)": (66.9, 494.7, 989.4),
    r"NVIDIA H[12]00 NVL": (60.0, 417.5, 835.5),
    r"NVIDIA H100 PCIe": (51.2, 378.0, 756.0),
    r"(NVIDIA )?A100[- ](SXM4-\d+GB|PCIE-\d+GB|\d+GB PCIe)": (19.5, 156.0, 312.0),
    r"NVIDIA L40S": (91.6, 183.0, 362.0),
    r"NVIDIA L4": (30.3, 60.0, 121.0),
    r"NVIDIA A10": (31.2, 62.5, 125.0),
    r"Tesla V100-SXM2-\d+GB": (15.7, None, 125.0),
    r"Tesla V100-PCIE-\d+GB": (14.0, None, 112.0),
    r"Tesla T4": (8.1, None, 65.0),
}
COLUMNS = {"fp32": 0, "tf32": 1, "fp16": 2, "bf16": 2}  # The index of each precision in those peaks.
TERA = 1e12


class Peak(NamedTuple):
    """The most operations that one device can do in a second."""

    flops_per_s: float
    source: str  # "stated", "measured" or "published"


def known_peak(device_name: str, precision: str) -> float | None:
    """Return NVIDIA's peak FLOP/s for that GPU and precision, or None if it is not in our table. We never guess."""
    for pattern, peaks in PEAK_TFLOPS.items():
        if re.fullmatch(pattern, device_name):
            tflops = peaks[COLUMNS[precision]]
            return tflops * TERA if tflops else None
    return None


def peak_of(runs: Sequence[Run]) -> Peak | None:
    """Return the peak FLOP/s of one device of those launches, or None if it is unknown.

    It is the one that the user last stated, or else the best that a rank measured, or else the published one if all
    devices have the same.
    """
    stated = [run.spec.timing.peak_flops_per_s for run in runs if run.spec.timing.peak_flops_per_s]
    if stated:
        return Peak(stated[-1], "stated")
    ranks = [rank for run in runs for rank in run.result.ranks]
    measured = [rank.peak_flops_per_s for rank in ranks if rank.peak_flops_per_s]
    if measured:
        return Peak(max(measured), "measured")
    precision = _fastest_precision(runs[-1])
    published = {known_peak(rank.environment.device_name, precision) for rank in ranks}
    common_peak = published.pop() if len(published) == 1 else None
    return Peak(common_peak, "published") if common_peak else None


def _fastest_precision(run: Run) -> str:
    """Return the precision whose peak applies to a launch: the fastest that a script used, or the one that was set."""
    script = run.result.ranks[0].workload.script
    return script.fastest_precision if script else run.spec.training.precision


def with_mfu(points: Sequence[Point], runs: Sequence[Run]) -> tuple[list[Point], list[Remark]]:
    """Return a curve's points with their model FLOPs utilisation (MFU), and a note on the peak that was used.

    An MFU above 100% shows that the peak or the count of operations is wrong, so then no point gets one.
    """
    peak = peak_of(runs)
    if peak is None:
        return list(points), []
    tflops = peak.flops_per_s / TERA
    shares = [point.work_per_s.get("flops", 0.0) / point.gpus / peak.flops_per_s for point in points]
    if max(shares) > 1:
        return list(points), [AbovePeak(tflops=tflops, source=peak.source)]
    notes: list[Remark] = [MfuPeak(tflops=tflops, source=peak.source)] if any(shares) else []
    # A share of 0 means that the point's operations were not counted, so its MFU is unknown.
    points_with_mfu = [replace(point, mfu=share or None) for point, share in zip(points, shares, strict=True)]
    return points_with_mfu, notes
