"""The figures of one launch, from its ranks' windows."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from scaling.analysis.curves.gpu import GpuFigures, gpu_figures
from scaling.analysis.curves.replicas import counted_samples, counted_work
from scaling.record.result import Result
from scaling.record.store import Run


@dataclass(frozen=True)
class LaunchFigures:
    """The figures of one launch's timed steps."""

    samples_per_s: float  # Of all ranks together.
    samples_per_step: float  # The global batch size that was observed.
    work_per_s: dict[str, float]  # The rate by unit, such as "audio_s".
    padding_share: float | None  # The fraction of the audio in the batches that is padding.
    step_s: float  # The slowest rank's mean step time.
    step_times_s: list[float]  # The slowest rank's time for each step.
    losses: list[float]  # The training loss by step, as the mean over the ranks.
    peak_memory_bytes: list[int | None]  # By rank.
    passes_over_data: float | None  # Above 1, samples were repeated in the timed steps.
    joules_per_sample: float | None  # Of the GPUs alone. None unless every GPU gave its energy.
    gpus: list[GpuFigures]  # By rank.


def samples_per_s(result: Result) -> float:
    """Return a launch's throughput: the samples of all replicas, divided by the slowest rank's time."""
    return counted_samples(result) / max(rank.window.window_s for rank in result.ranks)


def work_per_sample(runs: Sequence[Run], stated: Mapping[str, float]) -> dict[str, float]:
    """Return the mean work in one sample of those launches, by unit, such as "tokens" or "flops".

    An amount that the user `stated` replaces the one that was counted, and a stated 0 removes the unit.
    """
    launches = [launch_figures(run.result) for run in runs]
    units = dict.fromkeys(unit for launch in launches for unit in launch.work_per_s)
    amounts = {}
    for unit in units:
        # A launch that lacks the unit did none of that work, unless it is a script's: then it was only not counted.
        counted = launches
        if runs[0].spec.model.kind.counts_work_sometimes:
            counted = [launch for launch in launches if unit in launch.work_per_s]
        amounts[unit] = statistics.fmean(launch.work_per_s.get(unit, 0.0) / launch.samples_per_s for launch in counted)
    amounts.update(stated)
    return {unit: amount for unit, amount in amounts.items() if stated.get(unit) != 0}


def launch_figures(result: Result) -> LaunchFigures:
    """Return the rates, step times, losses and GPU readings of one launch.

    Samples and work are summed over the replicas, without those that only repeat another's batches. Times are those of
    the slowest rank.
    """
    windows = [rank.window for rank in result.ranks]
    slowest = max(windows, key=lambda window: window.window_s)
    samples = counted_samples(result)
    steps = len(slowest.step_s)
    work = counted_work(result)
    padded_s = work.pop("padded_audio_s", None)  # Padding is a cost, and never counted as work.
    samples_per_epoch = result.first_stage.workload.samples_per_epoch
    gpus = [gpu_figures(window.gpu) for window in windows]
    energies_j = [gpu.energy_j for gpu in gpus if gpu.energy_j is not None]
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
        joules_per_sample=sum(energies_j) / samples if len(energies_j) == len(gpus) else None,
        gpus=gpus,
    )


def step_percentiles_s(step_times_s: list[float]) -> dict[str, float]:
    """Return the 50th, 90th and 99th percentile of the step times, as "p50", "p90" and "p99"."""
    return {f"p{percent}": float(np.percentile(step_times_s, percent)) for percent in (50, 90, 99)}
