"""One GPU's readings over a timed window, as a few figures."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from scaling.record.result import GpuReadings


@dataclass(frozen=True)
class GpuFigures:
    """Means, but for the peaks of memory and temperature."""

    energy_j: float | None
    utilization: float | None
    power_w: float | None
    sm_clock_mhz: float | None
    memory_clock_mhz: float | None
    peak_memory_bytes: int | None
    peak_temperature_c: float | None
    throttle_reasons: list[str] | None


def gpu_figures(readings: GpuReadings | None) -> GpuFigures:
    samples = readings.samples if readings else []
    return GpuFigures(
        energy_j=readings.energy_j if readings else None,
        utilization=mean_of_known([sample.utilization for sample in samples]),
        power_w=mean_of_known([sample.power_w for sample in samples]),
        sm_clock_mhz=mean_of_known([sample.sm_clock_mhz for sample in samples]),
        memory_clock_mhz=mean_of_known([sample.memory_clock_mhz for sample in samples]),
        peak_memory_bytes=max((s.memory_bytes for s in samples if s.memory_bytes is not None), default=None),
        peak_temperature_c=max((s.temperature_c for s in samples if s.temperature_c is not None), default=None),
        throttle_reasons=all_reasons([sample.throttle_reasons for sample in samples]),
    )


def mean_of_known(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return statistics.fmean(known) if known else None


def all_reasons(lists: Sequence[list[str] | None]) -> list[str] | None:
    """Empty means not throttled, and None means not known."""
    known = [reasons for reasons in lists if reasons is not None]
    return sorted({reason for reasons in known for reason in reasons}) if known else None
