"""The figures of one launch, from its ranks' windows."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from scaling.analysis.curves.gpu import GpuFigures, gpu_figures
from scaling.analysis.curves.replicas import counted_windows
from scaling.record.result import Result
from scaling.record.store import Run


@dataclass(frozen=True)
class LaunchFigures:
    samples_per_s: float
    samples_per_step: float
    work_per_s: dict[str, float]  # by unit, such as audio_s
    padding_share: float | None
    step_s: float  # the mean
    step_times_s: list[float]  # of the slowest rank
    losses: list[float]  # by step, the mean over ranks
    peak_memory_bytes: list[int | None]  # by rank
    passes_over_data: float | None  # above 1, samples repeated inside the timed window
    joules_per_sample: float | None  # of the GPUs alone
    gpus: list[GpuFigures]  # by rank


def samples_per_s(result: Result) -> float:
    """Return the samples of all ranks over the slowest rank's time."""
    samples = sum(window.samples for window in counted_windows(result))
    return samples / max(rank.window.window_s for rank in result.ranks)


def work_per_sample(runs: Sequence[Run], stated: Mapping[str, float]) -> dict[str, float]:
    """By unit. A factory may have done none of one in some launch, whereas a script's was then not counted."""
    launches = [launch_figures(run.result) for run in runs]
    counted = {
        unit: statistics.fmean(
            one.work_per_s.get(unit, 0.0) / one.samples_per_s
            for one in launches
            if unit in one.work_per_s or not runs[0].spec.model.is_script
        )
        for unit in dict.fromkeys(unit for one in launches for unit in one.work_per_s)
    }
    return {unit: amount for unit, amount in (counted | dict(stated)).items() if stated.get(unit) != 0}


def launch_figures(result: Result) -> LaunchFigures:
    windows = [rank.window for rank in result.ranks]
    slowest = max(windows, key=lambda window: window.window_s)
    counted = counted_windows(result)
    samples = sum(window.samples for window in counted)
    steps = len(slowest.step_s)
    units = sorted({unit for window in windows for unit in window.work})
    work = {unit: sum(window.work.get(unit, 0.0) for window in counted) for unit in units}
    padded_s = work.pop("padded_audio_s", None)  # padding is a cost, and never counted as work
    samples_per_epoch = result.ranks[0].workload.samples_per_epoch
    gpus = [gpu_figures(window.gpu) for window in windows]
    energies_j = [gpu.energy_j for gpu in gpus]
    return LaunchFigures(
        samples_per_s=samples_per_s(result),
        samples_per_step=samples / steps,
        work_per_s={unit: amount / slowest.window_s for unit, amount in work.items()},
        padding_share=1 - work["audio_s"] / padded_s if padded_s and "audio_s" in work else None,
        step_s=slowest.window_s / steps,
        step_times_s=slowest.step_s,
        losses=[statistics.fmean(losses) for losses in zip(*(window.loss for window in windows), strict=True)],
        peak_memory_bytes=[window.peak_memory_bytes for window in windows],
        passes_over_data=samples / samples_per_epoch if samples_per_epoch else None,
        joules_per_sample=None if None in energies_j else sum(filter(None, energies_j)) / samples,
        gpus=gpus,
    )


def step_percentiles_s(step_times_s: list[float]) -> dict[str, float]:
    return {f"p{percent}": float(np.percentile(step_times_s, percent)) for percent in (50, 90, 99)}
