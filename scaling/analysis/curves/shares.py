"""The details of where a point's time went: by phase, by rank, and on the link between the ranks."""

import statistics
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from scaling.analysis.curves.breakdown import Breakdown
from scaling.analysis.curves.summary import AllReduce, RankFigures
from scaling.record.result import Diagnosis, GradientBucket, RankResult
from scaling.record.store import Run

MAX_STEPS_SHOWN = 120  # In the report's chart of each rank's steps.


def mean_of_each(launches: Sequence[Mapping[str, float] | None]) -> dict[str, float] | None:
    """Return the mean over the launches of each named figure. Skip launches without figures; None if none has any."""
    with_figures = [figures for figures in launches if figures]
    if not with_figures:
        return None
    return {name: statistics.fmean(figures[name] for figures in with_figures) for name in with_figures[0]}


def rank_figures(runs: Sequence[Run], breakdowns: Sequence[Breakdown | None]) -> list[RankFigures]:
    """Return the figures of each rank in one of the launches: that whose ranks differed most, or else the newest.

    `breakdowns` has an entry for each launch. Ranks are not averaged over launches, which may have had other nodes.
    """
    spreads = {index: _work_spread(step) for index, step in enumerate(breakdowns) if step}
    if spreads:
        newest_first = reversed(spreads)  # max() takes the first of equal values, so the newest wins a tie.
        chosen = max(newest_first, key=lambda index: spreads[index])
    else:
        chosen = len(runs) - 1
    ranks = runs[chosen].result.ranks
    return [_figures_of_rank(rank, row, breakdowns[chosen]) for row, rank in enumerate(ranks)]


def _work_spread(step: Breakdown) -> float:
    """Return the own work of a launch's slowest rank over that of its fastest, or 0 if some rank shows no work."""
    totals_s = step.own_s.sum(axis=1)
    return float(totals_s.max() / totals_s.min()) if totals_s.min() > 0 else 0.0


def _figures_of_rank(rank: RankResult, row: int, step: Breakdown | None) -> RankFigures:
    """Return a rank's step times. `step` is its launch's breakdown, in whose arrays the rank has that row."""
    median_s, p99_s = np.percentile(rank.window.step_s, [50, 99]).tolist()
    input_s = None
    compute_s = None
    busy_s = []
    if step:
        if "input" in step.parts_s:
            input_s = float(step.input_s[row].mean())
        if "compute" in step.parts_s:
            compute_s = float(step.own_s[row].mean())
        if rank.window.marks:  # Without these per-step records, the arrays are of extra steps after the timed ones.
            busy_s = _downsampled(step.own_s[row] + step.input_s[row])
    return RankFigures(
        rank=rank.rank,
        host=rank.environment.host,
        gpu=rank.environment.device_uuid,
        step_p50_s=median_s,
        step_p99_s=p99_s,
        input_s=input_s,
        compute_s=compute_s,
        steps=len(rank.window.step_s),
        busy_s=busy_s,
    )


def _downsampled(times_s: NDArray[np.float64]) -> list[float]:
    """Return at most MAX_STEPS_SHOWN values, each the mean of some consecutive times, to the microsecond."""
    if not len(times_s):
        return []
    groups = np.array_split(times_s, min(MAX_STEPS_SHOWN, len(times_s)))
    return [round(sum(group.tolist()) / len(group), 6) for group in groups]


def newest_diagnosis(runs: Sequence[Run]) -> Diagnosis | None:
    """Return what rank 0 measured after its timed steps, in the newest of the launches that has such measurements."""
    for run in reversed(runs):
        diagnosis = run.result.ranks[0].diagnosis
        if diagnosis:
            return diagnosis
    return None


def gradient_buckets(runs: Sequence[Run]) -> list[GradientBucket]:
    """Return DDP's buckets of gradients as the newest launch timed them, or an empty list if none did."""
    diagnosis = newest_diagnosis(runs)
    return diagnosis.buckets if diagnosis else []


def all_reduce(runs: Sequence[Run]) -> AllReduce | None:
    """Return the latency and bandwidth of an all-reduce, as medians over the launches, or None if none timed any.

    Each launch times a sweep of all-reduces of growing sizes. On a slow link a sweep may end early, so the bandwidth
    comes only from those that reached the largest size.
    """
    diagnoses = [run.result.ranks[0].diagnosis for run in runs]
    sweeps = [diagnosis.all_reduce for diagnosis in diagnoses if diagnosis and diagnosis.all_reduce]
    if not sweeps:
        return None
    largest_bytes = max(sweep[-1].bytes for sweep in sweeps)
    seconds = statistics.median(sweep[-1].seconds for sweep in sweeps if sweep[-1].bytes == largest_bytes)
    latency_s = statistics.median(min(timed.seconds for timed in sweep) for sweep in sweeps)
    bus_bytes_per_s = ring_factor(runs[0].spec.gpus) * largest_bytes / seconds
    return AllReduce(latency_s, largest_bytes, seconds, bus_bytes_per_s)


def ring_factor(ranks: int) -> float:
    """Return the bytes that each rank sends for one byte of a ring all-reduce.

    nccl-tests multiplies an all-reduce's bytes a second by this to get its "bus bandwidth".
    """
    return 2 * (ranks - 1) / ranks
