"""Why ranks wait for one of them: it has more to do, it pauses, or it is slower at the same work."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from scaling.analysis.curves.breakdown import Breakdown, ByRankAndStep
from scaling.analysis.curves.lost import cost_of
from scaling.analysis.curves.shares import breakdowns
from scaling.analysis.curves.summary import Curve, Point
from scaling.analysis.findings.codes import Finding, Remark
from scaling.analysis.findings.remedies import EXCLUSIVE, ByCount, remedies, saving
from scaling.analysis.findings.windows import pausing
from scaling.record.pauses import find_pauses
from scaling.record.result import RankResult
from scaling.record.store import Run

NOTICEABLY_MORE = 1.05  # calls or input elements
OUT_OF_PHASE = 1.5  # steps that hold a pause, over the pauses of one rank
MOVED_SHARE = 1 / 4  # of the slow rank's lead, by which the fastest rank has less to do than the baseline


@dataclass(frozen=True)
class Straggling:
    """The launch of a point whose ranks were most unlike."""

    point: Point
    run: Run
    step: Breakdown
    slow: RankResult
    fast: RankResult
    behind_s: float  # by which the slow rank's mean work exceeds the fast one's
    lost_s: float  # in a step
    is_always_slow: bool


def explain_straggler(point: Point, curve: Curve, by_count: ByCount) -> Remark:
    """Return the finding for a point's `straggler` share. Causes in the work come before those in the hardware."""
    seen = _straggling(point, by_count[point.gpus])
    finding = (
        _validation(seen)
        or _pauses_out_of_phase(seen)
        or _pauses(seen, by_count[point.gpus])
        or _extra_calls(seen)
        or _larger_inputs(seen)
        or _moved_work(seen, by_count[curve.baseline_gpus])
    )
    if finding:
        return finding
    alone = remedies(by_count, (EXCLUSIVE, saving(point, seen.lost_s)))
    same_inputs = bool(seen.slow.window.input_sizes)
    if not seen.is_always_slow:
        return Finding.UNEVEN_STEPS(alone, added_s=seen.lost_s, same_inputs=same_inputs)
    mean_s = seen.step.work_s.mean(axis=1)
    return Finding.SLOW_RANK(
        alone,
        rank=seen.slow.rank,
        host=seen.slow.environment.host,
        gpu=seen.slow.environment.device_uuid,
        slow_s=float(mean_s.max()),
        fastest_s=float(mean_s.min()),
        alike=int((mean_s - mean_s.min() > seen.behind_s / 2).sum()) - 1,
        same_inputs=same_inputs,
    )


def _straggling(point: Point, runs: Sequence[Run]) -> Straggling:
    launches = breakdowns(runs)
    run, step = max(launches, key=lambda launch: np.ptp(launch[1].work_s.mean(axis=1)))
    mean_s = step.work_s.mean(axis=1)
    slow = run.result.ranks[int(mean_s.argmax())]
    fast = run.result.ranks[int(mean_s.argmin())]
    behind_s = float(np.ptp(mean_s))
    lost_s = (point.lost["straggler"] or 0.0) * (point.step_s or 0.0)
    # In every third of every launch that had its host. Another launch may have had other nodes.
    least_behind_s = min(
        _behind_by_third_s(other_step)[slow.rank].min()
        for other, other_step in launches
        if other.result.ranks[slow.rank].environment.host == slow.environment.host
    )
    is_always_slow = behind_s >= lost_s / 2 and least_behind_s >= behind_s / 4
    return Straggling(point, run, step, slow, fast, behind_s, lost_s, bool(is_always_slow))


def _behind_by_third_s(step: Breakdown) -> ByRankAndStep:
    """Return how far each rank was behind the fastest one, in each third of the window."""
    parts = np.array_split(step.work_s, min(3, step.work_s.shape[1]), axis=1)
    thirds = np.stack([part.mean(axis=1) for part in parts], axis=1)
    return np.asarray(thirds - thirds[thirds.mean(axis=1).argmin()])


def _validation(seen: Straggling) -> Remark | None:
    slow, fast = seen.slow.workload.script, seen.fast.workload.script
    if not (slow and fast) or slow.evaluations <= 2 * fast.evaluations or seen.behind_s < seen.lost_s / 2:
        return None
    saved_s = min(seen.lost_s, seen.behind_s * (1 - 1 / seen.point.gpus))
    return Finding.VALIDATES_ALONE(rank=seen.slow.rank, extra_s=seen.behind_s, gain=saving(seen.point, saved_s))


def _pauses_out_of_phase(seen: Straggling) -> Remark | None:
    """Each rank's pause stops all of them. Pauses that fall in the same step cost only one."""
    by_rank = [find_pauses([], work_s.tolist()) for work_s in seen.step.work_s]
    longest_s = max(pauses.longest_s for pauses in by_rank)
    by_rank = [pauses for pauses in by_rank if pauses.longest_s > longest_s / 3]
    excess_s = [seconds for pauses in by_rank for seconds in pauses.excess_s.values()]
    paused_steps = {step for pauses in by_rank for step in pauses.excess_s}
    most_of_one = max((len(pauses.excess_s) for pauses in by_rank), default=0)
    if most_of_one < 2 or len(paused_steps) < OUT_OF_PHASE * most_of_one:
        return None
    pause_s = statistics.fmean(excess_s)
    avoidable_s = pause_s * (len(paused_steps) - most_of_one) / seen.step.work_s.shape[1]
    if avoidable_s < seen.lost_s / 2:
        return None
    periods = [pauses.period for pauses in by_rank if pauses.period]
    return Finding.OUT_OF_PHASE(
        pause_s=pause_s,
        period=statistics.median_low(periods) if len(periods) == len(by_rank) else None,
        gain=saving(seen.point, min(avoidable_s, seen.lost_s)),
    )


def _pauses(seen: Straggling, runs: Sequence[Run]) -> Remark | None:
    pauses = pausing(runs)
    if not pauses or pauses.per_step_s <= seen.lost_s / 2:
        return None
    who = f"rank {seen.slow.rank}" if seen.behind_s > seen.lost_s / 2 else None
    return Finding.PAUSES(pauses=pauses, who=who, gain=saving(seen.point, pauses.per_step_s / 2))


def _extra_calls(seen: Straggling) -> Remark | None:
    slow, fast = seen.slow.workload.script, seen.fast.workload.script
    if not (slow and fast and slow.calls and fast.calls) or slow.calls <= NOTICEABLY_MORE * fast.calls:
        return None
    steps = len(seen.slow.window.step_s)
    return Finding.EXTRA_CALLS(rank=seen.slow.rank, calls=slow.calls, usual=fast.calls, steps=steps)


def _larger_inputs(seen: Straggling) -> Remark | None:
    """Compare the inputs of each step's slowest and fastest rank."""
    all_sizes = [rank.window.input_sizes for rank in seen.run.result.ranks]
    work_s = seen.step.work_s
    if any(len(sizes) != work_s.shape[1] for sizes in all_sizes):
        return None
    sizes = np.array(all_sizes)
    steps = np.arange(work_s.shape[1])
    of_slowest = int(sizes[work_s.argmax(axis=0), steps].sum())
    of_fastest = int(sizes[work_s.argmin(axis=0), steps].sum())
    if not of_fastest or of_slowest <= NOTICEABLY_MORE * of_fastest:
        return None
    # Inputs that are a little larger don't explain a rank that is much slower.
    slower = work_s.max(axis=0).sum() / work_s.min(axis=0).sum()
    if (of_slowest / of_fastest) ** 2 - 1 < (slower - 1) / 2:
        return None
    larger = of_slowest / of_fastest
    gain = saving(seen.point, seen.lost_s)
    if seen.is_always_slow:
        return Finding.LARGER_INPUTS(rank=seen.slow.rank, larger=larger, gain=gain)
    return Finding.UNEVEN_INPUTS(larger=larger, gain=gain)


def _moved_work(seen: Straggling, baseline: Sequence[Run]) -> Remark | None:
    """A slow device makes no other one faster. So if a rank has less to do than the baseline, its work has moved."""
    ideal = statistics.fmean(cost.total * cost.mean_work for cost in map(cost_of, baseline) if cost.parts)
    ideal_s = ideal * seen.step.step_s / cost_of(seen.run).total
    mean_s = seen.step.work_s.mean(axis=1)
    if not seen.is_always_slow or ideal_s - mean_s.min() < MOVED_SHARE * seen.behind_s / (seen.point.gpus - 1):
        return None
    if ideal_s < NOTICEABLY_MORE * mean_s.min():
        return None
    return Finding.MOVED_WORK(
        rank=seen.slow.rank,
        slow_s=float(mean_s.max()),
        fastest_s=float(mean_s.min()),
        ideal_s=ideal_s,
        gain=saving(seen.point, seen.lost_s),
    )
