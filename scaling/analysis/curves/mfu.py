"""Model FLOPs utilisation: the model's operations a second, over what its devices could do at most."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from scaling.analysis.curves.notes import AbovePeak, MfuPeak
from scaling.analysis.curves.summary import Point
from scaling.analysis.remarks import Remark
from scaling.record.store import Run


class Model(NamedTuple):
    """A GPU's dense peaks in TFLOP/s, as its maker publishes them. None where there is none for a precision."""

    name: str  # a pattern for the name that torch gives
    fp32: float
    tf32: float | None
    fp16: float
    bf16: float
    compute_units: int | None = None  # of a whole device, where its name does not tell it from a part of one


MODELS = (
    # From NVIDIA's data sheets. A MIG slice has another name, and matches none.
    Model(r"NVIDIA B200", 75.0, 1100.0, 2250.0, 2250.0),
    Model(r"NVIDIA (H100 80GB HBM3|H200|GH200 \d+GB?( HBM3e?)?)", 66.9, 494.7, 989.4, 989.4),
    Model(r"NVIDIA H[12]00 NVL", 60.0, 417.5, 835.5, 835.5),
    Model(r"NVIDIA H100 PCIe", 51.2, 378.0, 756.0, 756.0),
    Model(r"(NVIDIA )?A100[- ](SXM4-\d+GB|PCIE-\d+GB|\d+GB PCIe)", 19.5, 156.0, 312.0, 312.0),
    Model(r"NVIDIA L40S", 91.6, 183.0, 362.0, 362.0),
    Model(r"NVIDIA L4", 30.3, 60.0, 121.0, 121.0),
    Model(r"NVIDIA A10", 31.2, 62.5, 125.0, 125.0),
    Model(r"Tesla V100-SXM2-\d+GB", 15.7, None, 125.0, 125.0),
    Model(r"Tesla V100-PCIE-\d+GB", 14.0, None, 112.0, 112.0),
    Model(r"Tesla T4", 8.1, None, 65.0, 65.0),
    # The matrix peaks in AMD's data sheets and in ROCm's pages on each microarchitecture. Each is the compute units,
    # times the boost clock, times a unit's operations in a cycle. A partition has the GPU's name and fewer units.
    Model(r"AMD Instinct MI355X( OAM| VF)?", 157.3, None, 2516.6, 2516.6, 256),
    Model(r"AMD Instinct MI350X( OAM| VF)?", 144.2, None, 2306.9, 2306.9, 256),
    Model(r"AMD Instinct MI3(00|25)X( OAM| VF)?", 163.4, 653.7, 1307.4, 1307.4, 304),
    Model(r"AMD Instinct MI300A", 122.6, 490.3, 980.6, 980.6, 228),
    # A device is one of a module's two dies (GCDs), and has half of its peak. Some drivers give both one name.
    Model(r"AMD Instinct MI250X( ?/ ?MI250)?", 47.9, None, 191.5, 191.5, 110),
    Model(r"AMD Instinct (MI250X ?/ ?)?MI250", 45.3, None, 181.0, 181.0, 104),
    Model(r"AMD Instinct MI210", 45.3, None, 181.0, 181.0, 104),
    Model(r"AMD Instinct MI100", 46.1, None, 184.6, 92.3, 120),
)
TERA = 1e12


class Peak(NamedTuple):
    """The most operations that one device can do in a second."""

    flops_per_s: float
    source: str  # "stated", "measured" or "published"


def known_peak(device_name: str, precision: str, compute_units: int | None = None) -> float | None:
    """Return the published peak FLOP/s of that GPU in that precision, or None if our table does not settle it."""
    models = [model for model in MODELS if re.fullmatch(model.name, device_name)]
    if compute_units:
        models = [model for model in models if model.compute_units in (None, compute_units)]
    if len(models) != 1:
        return None
    tflops: float | None = getattr(models[0], precision)
    return tflops * TERA if tflops else None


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
    devices = {(rank.environment.device_name, rank.environment.compute_units) for rank in ranks}
    published = {known_peak(name, precision, compute_units) for name, compute_units in devices}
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
