"""Where a point's time went: by phase, by rank, and on the link."""

import statistics
from collections.abc import Mapping, Sequence

import numpy as np

from scaling.analysis.curves.breakdown import Breakdown, breakdown
from scaling.analysis.curves.summary import AllReduce, RankFigures
from scaling.record.result import GradientBucket
from scaling.record.store import Run

MOST_STEPS_SHOWN = 120


def breakdowns(runs: Sequence[Run]) -> list[tuple[Run, Breakdown]]:
    return [(run, one) for run in runs if (one := breakdown(run))]


def mean_of_each(launches: Sequence[Mapping[str, float] | None]) -> dict[str, float] | None:
    known = [one for one in launches if one]
    return {name: statistics.fmean(one[name] for one in known) for name in known[0]} if known else None


def rank_figures(runs: Sequence[Run], launches: Sequence[tuple[Run, Breakdown]]) -> list[RankFigures]:
    """Of the launch whose ranks were most unlike, since another launch may have had other nodes."""

    def spread(launch: tuple[Run, Breakdown]) -> float:
        own_s = launch[1].own_s.sum(axis=1)
        return float(own_s.max() / own_s.min()) if own_s.min() > 0 else 0.0

    run, one = max(reversed(launches), key=spread) if launches else (runs[-1], None)
    figures = []
    for place, rank in enumerate(run.result.ranks):
        median_s, worst_s = np.percentile(rank.window.step_s, [50, 99]).tolist()
        busy_s = one.own_s[place] + one.input_s[place] if one and rank.window.marks else np.array([])
        groups = np.array_split(busy_s, min(MOST_STEPS_SHOWN, len(busy_s))) if len(busy_s) else []
        figures.append(
            RankFigures(
                rank=rank.rank,
                host=rank.environment.host,
                gpu=rank.environment.device_uuid,
                step_p50_s=median_s,
                step_p99_s=worst_s,
                input_s=float(one.input_s[place].mean()) if one and "input" in one.parts_s else None,
                compute_s=float(one.own_s[place].mean()) if one and "compute" in one.parts_s else None,
                steps=len(rank.window.step_s),
                busy_s=[round(sum(group.tolist()) / len(group), 6) for group in groups],
            )
        )
    return figures


def gradient_buckets(runs: Sequence[Run]) -> list[GradientBucket]:
    return next((one.buckets for run in reversed(runs) if (one := run.result.ranks[0].diagnosis)), [])


def all_reduce(runs: Sequence[Run]) -> AllReduce | None:
    sweeps = [one.all_reduce for run in runs if (one := run.result.ranks[0].diagnosis) and one.all_reduce]
    if not sweeps:
        return None
    size, ranks = max(sweep[-1].bytes for sweep in sweeps), runs[0].spec.gpus
    seconds = statistics.median(sweep[-1].seconds for sweep in sweeps if sweep[-1].bytes == size)
    latency_s = statistics.median(min(time.seconds for time in sweep) for sweep in sweeps)
    return AllReduce(latency_s, size, seconds, ring_factor(ranks) * size / seconds)


def ring_factor(ranks: int) -> float:
    """The bytes that each rank sends for a byte that is all-reduced. It makes nccl-tests' bus bandwidth."""
    return 2 * (ranks - 1) / ranks
