"""One GPU's readings over a timed window, as a few figures."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from scaling.record.result import GpuReadings


@dataclass(frozen=True)
class GpuFigures:
    """One GPU's readings over the timed steps. Utilisation, power and the clocks are means."""

    energy_j: float | None
    utilization: float | None
    power_w: float | None
    sm_clock_mhz: float | None
    memory_clock_mhz: float | None
    peak_memory_bytes: int | None
    peak_temperature_c: float | None
    throttle_reasons: list[str] | None


def gpu_figures(readings: GpuReadings | None) -> GpuFigures:
    """Return the means and peaks of one GPU's readings. A figure for which there is no reading is None."""
    samples = readings.samples if readings else []
    memory_sizes = [sample.memory_bytes for sample in samples if sample.memory_bytes is not None]
    temperatures_c = [sample.temperature_c for sample in samples if sample.temperature_c is not None]
    return GpuFigures(
        energy_j=readings.energy_j if readings else None,
        utilization=mean_of_known([sample.utilization for sample in samples]),
        power_w=mean_of_known([sample.power_w for sample in samples]),
        sm_clock_mhz=mean_of_known([sample.sm_clock_mhz for sample in samples]),
        memory_clock_mhz=mean_of_known([sample.memory_clock_mhz for sample in samples]),
        peak_memory_bytes=max(memory_sizes, default=None),
        peak_temperature_c=max(temperatures_c, default=None),
        throttle_reasons=all_reasons([sample.throttle_reasons for sample in samples]),
    )


def mean_of_known(values: Sequence[float | None]) -> float | None:
    """Return the mean of the values that are not None, or None if there are none."""
    numbers = [value for value in values if value is not None]
    return statistics.fmean(numbers) if numbers else None


def all_reasons(lists: Sequence[list[str] | None]) -> list[str] | None:
    """Return every reason for throttling that is in any of the lists, or None if all of the lists are None.

    An empty list means that a GPU was not throttled, and None that it is not known.
    """
    readings = [reasons for reasons in lists if reasons is not None]
    if not readings:
        return None
    return sorted({reason for reasons in readings for reason in reasons})
