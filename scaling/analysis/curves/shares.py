"""Where a point's time went, and its shares of the lost efficiency."""

import statistics
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from scaling.analysis.curves.breakdown import Breakdown, breakdown
from scaling.analysis.curves.figures import samples_per_s
from scaling.analysis.curves.intervals import difference_reach
from scaling.analysis.curves.summary import LOST_PHASES, AllReduce, Interval, Point, RankFigures
from scaling.record.result import GradientBucket
from scaling.record.store import Run

MOST_STEPS_SHOWN = 120


def breakdowns(runs: Sequence[Run]) -> list[tuple[Run, Breakdown]]:
    return [(run, one) for run in runs if (one := breakdown(run))]


def parts_s(launches: Sequence[Breakdown], step_s: float) -> dict[str, float] | None:
    """They add up to `step_s`: each launch gives its shares of its own step."""
    unseen = {part for one in launches for part in LOST_PHASES if part not in one.shares()}
    shares = mean_of_each([_without(unseen, one.shares()) for one in launches])
    return shares and {part: step_s * share for part, share in shares.items()}


def mean_of_each(launches: Sequence[Mapping[str, float] | None]) -> dict[str, float] | None:
    known = [one for one in launches if one]
    return {name: statistics.fmean(one[name] for one in known) for name in known[0]} if known else None


def lost(point: Point, baseline: Point) -> dict[str, float | None]:
    if not (point.parts_s and baseline.parts_s and point.step_s and baseline.step_s):
        return dict.fromkeys(LOST_PHASES)
    # What the baseline's step would shrink to if it scaled perfectly: all of it under weak scaling, 1/N under strong.
    ideal = point.efficiency * point.step_s / baseline.step_s
    unseen = point.parts_s.keys() ^ baseline.parts_s.keys()
    now, then = _without(unseen, point.parts_s), _without(unseen, baseline.parts_s)
    return {part: (now[part] - ideal * then[part]) / point.step_s if part in now else None for part in LOST_PHASES}


def costs(runs: Sequence[Run], shares: Mapping[str, float | None]) -> list[dict[str, float]]:
    """By launch, the rank-seconds that a sample spends in each part of which there is a share."""
    unseen = {part for part, share in shares.items() if share is None}
    return [
        {
            part: share * run.spec.gpus / samples_per_s(run.result)
            for part, share in _without(unseen, one.shares()).items()
        }
        for run, one in breakdowns(runs)
    ]


def lost_ci(
    shares: Mapping[str, float | None], runs: Sequence[Run], baseline: Sequence[Run]
) -> dict[str, Interval | None]:
    """A share is a part's cost less the baseline's, over the whole cost. Its noise is the launches' pull on that."""
    intervals: dict[str, Interval | None] = dict.fromkeys(LOST_PHASES)
    now, then = (costs(launches, shares) if shares["other"] is not None else [] for launches in (runs, baseline))
    if min(len(now), len(then)) < 2:
        return intervals
    whole = statistics.fmean(sum(cost.values()) for cost in now)
    for part, share in shares.items():
        if share is not None:
            pulls = [cost[part] - share * sum(cost.values()) for cost in now]
            reach = 0.0 if runs is baseline else difference_reach(pulls, [cost[part] for cost in then]) / whole
            intervals[part] = share - reach, share + reach
    return intervals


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


def _without(unseen: Collection[str], parts: Mapping[str, float]) -> dict[str, float]:
    """What a script does not show is left to `other`."""
    seen = {part: seconds for part, seconds in parts.items() if part not in unseen}
    return seen | {"other": parts["other"] + sum(parts.get(part, 0.0) for part in unseen)}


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
