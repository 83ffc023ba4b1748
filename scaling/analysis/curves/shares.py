"""A launch's step, cut into the parts that `lost` compares between counts."""

import statistics
from collections.abc import Collection, Sequence

import numpy as np

from scaling.analysis.curves.summary import LOST_PHASES, AllReduce, Point, RankFigures
from scaling.record.result import Diagnosis, GradientBucket, PhaseTimes
from scaling.record.store import Run

PHASES = ("input", "forward", "backward", "optimizer")


def diagnoses(run: Run) -> list[Diagnosis]:
    """Every rank's, or none."""
    found = [rank.diagnosis for rank in run.result.ranks if rank.diagnosis]
    steps = {len(times.input_s) for one in found for times in (one.together, one.alone)}
    return found if len(found) == len(run.result.ranks) and len(steps) == 1 else []


def parts_s(runs: Sequence[Run], step_s: float) -> dict[str, float] | None:
    """They add up to `step_s`: each launch gives its shares of its own step."""
    shares = [_shares(run) for run in runs if diagnoses(run)]
    unseen = {part for run in runs for one in diagnoses(run) for part in one.unseen}
    if not shares:
        return None
    return _without(unseen, {part: step_s * statistics.fmean(one[part] for one in shares) for part in LOST_PHASES})


def _without(unseen: Collection[str], parts: dict[str, float]) -> dict[str, float]:
    """What a script does not show is left to `other`."""
    seen = {part: seconds for part, seconds in parts.items() if part not in unseen}
    return seen | {"other": parts["other"] + sum(parts.get(part, 0.0) for part in unseen)}


def _shares(run: Run) -> dict[str, float]:
    found = diagnoses(run)
    # (rank, step). A step lasts as long as its slowest rank, which need not be the same one each time.
    own = np.array([_computing_s(one.alone) for one in found])
    waits = np.array([one.together.input_s for one in found])
    whole = np.mean([np.add(one.together.input_s, _computing_s(one.together)) for one in found])
    fastest, slowest, ready = own.mean(axis=1).min(), own.max(axis=0).mean(), (own + waits).max(axis=0).mean()
    scale, step_s = _work_ratio(run), max(rank.window.window_s / len(rank.window.step_s) for rank in run.result.ranks)
    parts = {
        "input": scale * (ready - slowest),
        "compute": scale * fastest,
        "straggler": scale * (slowest - fastest),
        "communication": whole - ready,
    }
    shares = {part: float(seconds) / step_s for part, seconds in parts.items()}
    return shares | {"other": 1 - sum(shares.values())}


def _computing_s(times: PhaseTimes) -> list[float]:
    return [sum(step) for step in zip(times.forward_s, times.backward_s, times.optimizer_s, strict=True)]


def _work_ratio(run: Run) -> float:
    """The timed steps' mean work over that of the few in the passes, whose batches may have been longer or shorter."""
    windows, found = [rank.window for rank in run.result.ranks], diagnoses(run)
    unit = next((unit for unit in ("padded_audio_s", "flops") if windows[0].work.get(unit)), "samples")
    timed = sum(window.work.get(unit, window.samples) / len(window.step_s) for window in windows)
    extra = sum(one.work.get(unit, 0.0) / len(one.together.input_s) for one in found)
    return timed / extra if extra else 1.0


def lost(point: Point, baseline: Point) -> dict[str, float | None]:
    if not (point.parts_s and baseline.parts_s and point.step_s and baseline.step_s):
        return dict.fromkeys(LOST_PHASES)
    # What the baseline's step would shrink to if it scaled perfectly: all of it under weak scaling, 1/N under strong.
    ideal = point.efficiency * point.step_s / baseline.step_s
    unseen = point.parts_s.keys() ^ baseline.parts_s.keys()
    now, then = _without(unseen, point.parts_s), _without(unseen, baseline.parts_s)
    return {part: (now[part] - ideal * then[part]) / point.step_s if part in now else None for part in LOST_PHASES}


def phases_s(runs: Sequence[Run]) -> dict[str, float] | None:
    """The mean over ranks. Input is the wait in ordinary steps; the others are under `no_sync`."""
    means = [
        [
            scale * statistics.fmean(times)
            for times in (one.together.input_s, one.alone.forward_s, one.alone.backward_s, one.alone.optimizer_s)
        ]
        for run, scale in [(run, _work_ratio(run)) for run in runs if diagnoses(run)]
        for one in diagnoses(run)
        if not one.unseen
    ]
    return dict(zip(PHASES, np.mean(means, axis=0).tolist(), strict=True)) if means else None


def rank_figures(runs: Sequence[Run]) -> list[RankFigures]:
    """Of the launch whose ranks were most unlike, since another launch may have had other nodes."""

    def spread(run: Run) -> float:
        own = [sum(_computing_s(one.alone)) for one in diagnoses(run)]
        return max(own) / min(own) if own and min(own) > 0 else 0.0

    run, figures = max(reversed(runs), key=spread), []
    scale = _work_ratio(run) if diagnoses(run) else None
    for rank in run.result.ranks:
        median_s, worst_s = np.percentile(rank.window.step_s, [50, 99]).tolist()
        one, environment = rank.diagnosis, rank.environment
        figures.append(
            RankFigures(
                rank=rank.rank,
                host=environment.host,
                gpu=environment.device_uuid,
                step_p50_s=median_s,
                step_p99_s=worst_s,
                input_s=scale * statistics.fmean(one.together.input_s)
                if one and scale and "input" not in one.unseen
                else None,
                compute_s=scale * statistics.fmean(_computing_s(one.alone))
                if one and scale and "compute" not in one.unseen
                else None,
            )
        )
    return figures


def gradient_buckets(runs: Sequence[Run]) -> list[GradientBucket]:
    return next((found[0].buckets for run in reversed(runs) if (found := diagnoses(run))), [])


def all_reduce(runs: Sequence[Run]) -> AllReduce | None:
    sweeps = [found[0].all_reduce for run in runs if (found := diagnoses(run)) and found[0].all_reduce]
    if not sweeps:
        return None
    size, ranks = max(sweep[-1].bytes for sweep in sweeps), runs[0].spec.gpus
    seconds = statistics.median(sweep[-1].seconds for sweep in sweeps if sweep[-1].bytes == size)
    latency_s = statistics.median(min(time.seconds for time in sweep) for sweep in sweeps)
    return AllReduce(latency_s, size, seconds, ring_factor(ranks) * size / seconds)


def ring_factor(ranks: int) -> float:
    """The bytes that each rank sends for a byte that is all-reduced. It makes nccl-tests' bus bandwidth."""
    return 2 * (ranks - 1) / ranks
