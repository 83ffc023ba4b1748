"""Why ranks wait for one of them: it has more to do, it pauses, or it is slower at the same work."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from scaling.analysis.curves.breakdown import Breakdown, ByRankAndStep, breakdown
from scaling.analysis.curves.lost import cost_of
from scaling.analysis.curves.summary import Curve, Point
from scaling.analysis.findings.losses import Loss, lost_seconds
from scaling.analysis.findings.remedies import EXCLUSIVE, ByCount, gain_from_saving, remedies
from scaling.analysis.findings.straggler_findings import (
    ExtraCalls,
    LargerInputs,
    MovedWork,
    PausesOutOfPhase,
    SlowRank,
    UnevenInputs,
    UnevenSteps,
    ValidatesAlone,
)
from scaling.analysis.findings.windows import LongPauses, pause_figures
from scaling.analysis.remarks import Finding
from scaling.record.pauses import find_pauses
from scaling.record.result import RankResult
from scaling.record.store import Run

NOTICEABLY_MORE = 1.05  # A ratio of calls, of input sizes or of times.
# Pauses are out of phase if the steps in which any rank pauses are this many times the pauses of one rank.
OUT_OF_PHASE = 1.5
# Work has moved only if the other ranks together are relieved of this fraction of the slow rank's lag.
MOVED_SHARE = 1 / 4


@dataclass(frozen=True)
class Straggling:
    """The launch of a point whose ranks were most unlike, with its slowest and its fastest rank."""

    loss: Loss
    point: Point
    run: Run
    step: Breakdown  # That launch's.
    peers: list[int]  # The ranks that are compared: all, or those of one stage of a pipeline.
    slow: RankResult
    fast: RankResult
    behind_s: float  # By which the slow rank's mean work exceeds the fast one's.
    lost_s: float  # What the point loses to stragglers in a step.
    is_always_slow: bool  # Whether the slow rank lags throughout. Otherwise the ranks take turns.

    @property
    def work_s(self) -> ByRankAndStep:
        """Return the own work of each of the peers in each step."""
        return self.step.work_s[self.peers]


def explain_straggler(loss: Loss, point: Point, curve: Curve, by_count: ByCount) -> Finding:
    """Return the finding for the efficiency that a point loses because ranks wait for a slower one.

    Causes in the work come first, such as validation, pauses or larger inputs. If there is none, the finding blames one
    rank's hardware, or says that the ranks take turns at being slow.
    """
    straggling = _measure_straggling(loss, point, by_count[point.gpus])
    finding = (
        _find_lone_validation(straggling)
        or _find_pauses_out_of_phase(straggling)
        or _find_long_pauses(straggling, by_count[point.gpus])
        or _find_extra_calls(straggling)
        or _find_larger_inputs(straggling)
        or _find_moved_work(straggling, by_count[curve.baseline_gpus])
    )
    if finding:
        return finding
    exclusive = remedies(by_count, EXCLUSIVE, gain=gain_from_saving(point, straggling.lost_s))
    # If input sizes were recorded, the search above has ruled them out as the cause.
    same_inputs = bool(straggling.slow.window.input_sizes)
    if not straggling.is_always_slow:
        return UnevenSteps(loss, straggling.lost_s, same_inputs, remedies=exclusive)
    mean_s = straggling.work_s.mean(axis=1)
    far_behind = mean_s - mean_s.min() > straggling.behind_s / 2  # By rank. The slow rank is one of them.
    return SlowRank(
        loss,
        rank=straggling.slow.rank,
        host=straggling.slow.environment.host,
        gpu=straggling.slow.environment.device_uuid,
        slow_s=float(mean_s.max()),
        fastest_s=float(mean_s.min()),
        nearly_as_slow=int(far_behind.sum()) - 1,
        same_inputs=same_inputs,
        remedies=exclusive,
    )


def _measure_straggling(loss: Loss, point: Point, runs: Sequence[Run]) -> Straggling:
    """Return the facts on the slowest and the fastest rank, in the launch whose ranks differ most in their work.

    The slow rank counts as always slow if its lag explains at least half of the time that is lost to waiting for ranks,
    and at least a quarter of that lag shows in every third of the timed steps.
    """
    launches = []  # Each launch whose step could be split into parts, with that breakdown.
    for run in runs:
        step = breakdown(run)
        if step:
            launches.append((run, step))
    lags_s = [_lag_s(step) for _, step in launches]
    most_uneven = int(np.argmax(lags_s))
    run, step = launches[most_uneven]
    behind_s = lags_s[most_uneven]
    peers = step.most_uneven_stage(step.work_s)
    mean_s = step.work_s[peers].mean(axis=1)  # Each one's work time, averaged over the steps.
    slow_row = int(mean_s.argmax())
    slow = run.result.ranks[peers[slow_row]]
    fast = run.result.ranks[peers[int(mean_s.argmin())]]
    lost_s = lost_seconds("straggler", point)
    # It must lag in every third of every launch that had its host. Another launch may have had other nodes.
    min_behind_s = min(
        _lag_by_third_s(other_step.work_s[peers])[slow_row].min()
        for other, other_step in launches
        if other.result.ranks[slow.rank].environment.host == slow.environment.host
    )
    lag_explains_the_loss = behind_s >= lost_s / 2
    lags_throughout = min_behind_s >= behind_s / 4
    is_always_slow = lag_explains_the_loss and lags_throughout
    return Straggling(loss, point, run, step, peers, slow, fast, behind_s, lost_s, bool(is_always_slow))


def _lag_s(step: Breakdown) -> float:
    """Return the seconds by which the slowest rank's mean work time in a step exceeds its fastest peer's."""
    mean_s = step.work_s[step.most_uneven_stage(step.work_s)].mean(axis=1)  # By rank.
    return float(mean_s.max() - mean_s.min())


def _lag_by_third_s(work_s: ByRankAndStep) -> ByRankAndStep:
    """Return how many seconds a step each rank works longer than the fastest rank, in each third of the timed steps.

    The result has a row for each rank and a column for each third. The fastest rank is the fastest over all thirds.
    """
    _ranks, steps = work_s.shape
    thirds = np.array_split(work_s, min(3, steps), axis=1)
    mean_s = np.stack([third.mean(axis=1) for third in thirds], axis=1)  # By rank and third.
    fastest_rank = mean_s.mean(axis=1).argmin()
    return np.asarray(mean_s - mean_s[fastest_rank])


def _find_lone_validation(straggling: Straggling) -> Finding | None:
    """Return a finding if the other ranks wait because the slowest one evaluates the model.

    It must evaluate over twice as often as the fastest rank, and its lag must explain half of the lost time.
    """
    slow = straggling.slow.workload.script
    fast = straggling.fast.workload.script
    if not slow or not fast:  # Only a script evaluates.
        return None
    evaluates_far_more = slow.evaluations > 2 * fast.evaluations
    lag_explains_the_loss = straggling.behind_s >= straggling.lost_s / 2
    if not (evaluates_far_more and lag_explains_the_loss):
        return None
    # If the evaluation were divided among the ranks, this one would keep only its own part.
    saved_s = min(straggling.lost_s, straggling.behind_s * (1 - 1 / straggling.point.gpus))
    return ValidatesAlone(
        straggling.loss,
        rank=straggling.slow.rank,
        extra_s=straggling.behind_s,
        gain=gain_from_saving(straggling.point, saved_s),
    )


def _find_pauses_out_of_phase(straggling: Straggling) -> Finding | None:
    """Return a finding if most of the loss comes from ranks that pause in different steps.

    A pause is a step in which a rank works far longer than usual, as for garbage collection. All other ranks wait for
    it, so pauses in different steps add up, whereas pauses in the same step overlap.
    """
    by_rank = [find_pauses(earlier_s=[], timed_s=work_s.tolist()) for work_s in straggling.work_s]
    longest_s = max(pauses.longest_s for pauses in by_rank)
    by_rank = [pauses for pauses in by_rank if pauses.longest_s > longest_s / 3]  # Much shorter ones are noise.
    excess_s = [seconds for pauses in by_rank for seconds in pauses.excess_s.values()]
    paused_steps = {step for pauses in by_rank for step in pauses.excess_s}
    max_pauses_of_a_rank = max((len(pauses.excess_s) for pauses in by_rank), default=0)
    pauses_recur = max_pauses_of_a_rank >= 2
    are_out_of_phase = len(paused_steps) >= OUT_OF_PHASE * max_pauses_of_a_rank
    if not (pauses_recur and are_out_of_phase):
        return None
    pause_s = statistics.fmean(excess_s)
    _ranks, steps = straggling.work_s.shape
    # The time that each step would save on average if all ranks paused together.
    avoidable_s = pause_s * (len(paused_steps) - max_pauses_of_a_rank) / steps
    if avoidable_s < straggling.lost_s / 2:
        return None
    job = straggling.run.job
    is_a_sample = job is not None and job.counted_steps > steps  # Its steps are not consecutive.
    periods = [pauses.period for pauses in by_rank if pauses.period and not is_a_sample]
    return PausesOutOfPhase(
        straggling.loss,
        pause_s=pause_s,
        period=statistics.median_low(periods) if len(periods) == len(by_rank) else None,
        gain=gain_from_saving(straggling.point, min(avoidable_s, straggling.lost_s)),
    )


def _find_long_pauses(straggling: Straggling, runs: Sequence[Run]) -> Finding | None:
    """Return a finding if pauses, such as checkpoints, make up most of the time that is lost to slow ranks.

    It names the slow rank if that rank's lag also makes up most of that time.
    """
    pauses = pause_figures(runs)
    if not pauses or pauses.per_step_s <= straggling.lost_s / 2:
        return None
    rank = straggling.slow.rank if straggling.behind_s > straggling.lost_s / 2 else None
    gain = gain_from_saving(straggling.point, pauses.per_step_s / 2)  # From pausing half as often.
    return LongPauses(straggling.loss, pauses, rank, gain=gain)


def _find_extra_calls(straggling: Straggling) -> Finding | None:
    """Return a finding if the slow rank calls its model noticeably more often than the fast one."""
    slow = straggling.slow.workload.script
    fast = straggling.fast.workload.script
    if not slow or not fast:  # Only a script's calls are counted.
        return None
    if not slow.calls or not fast.calls:  # They were not recorded.
        return None
    if slow.calls <= NOTICEABLY_MORE * fast.calls:
        return None
    steps = len(straggling.slow.window.step_s)
    return ExtraCalls(
        straggling.loss, rank=straggling.slow.rank, calls=slow.calls, fastest_calls=fast.calls, steps=steps
    )


def _find_larger_inputs(straggling: Straggling) -> Finding | None:
    """Return a finding if each step's slowest rank has larger inputs than its fastest, by enough to explain the lag."""
    sizes_by_rank = [straggling.run.result.ranks[rank].window.input_sizes for rank in straggling.peers]
    work_s = straggling.work_s
    _ranks, steps = work_s.shape
    if any(len(sizes) != steps for sizes in sizes_by_rank):  # They were not recorded for every step.
        return None
    slowest_rank_by_step = work_s.argmax(axis=0)
    fastest_rank_by_step = work_s.argmin(axis=0)
    slowest_size = sum(sizes_by_rank[rank][step] for step, rank in enumerate(slowest_rank_by_step))
    fastest_size = sum(sizes_by_rank[rank][step] for step, rank in enumerate(fastest_rank_by_step))
    if not fastest_size or slowest_size <= NOTICEABLY_MORE * fastest_size:
        return None
    # Inputs that are a little larger don't explain a rank that is much slower. Time grows at most with the square of
    # the size, as under attention, and that must account for half of the lag.
    size_ratio = slowest_size / fastest_size
    time_ratio = work_s.max(axis=0).sum() / work_s.min(axis=0).sum()
    lag = time_ratio - 1
    max_lag_from_size = size_ratio**2 - 1
    if max_lag_from_size < lag / 2:
        return None
    gain = gain_from_saving(straggling.point, straggling.lost_s)
    if straggling.is_always_slow:
        return LargerInputs(straggling.loss, rank=straggling.slow.rank, size_ratio=size_ratio, gain=gain)
    return UnevenInputs(straggling.loss, size_ratio=size_ratio, gain=gain)


def _find_moved_work(straggling: Straggling, baseline: Sequence[Run]) -> Finding | None:
    """Return a finding if work has moved to the slow rank from the others, as among the experts of a model.

    A slow device makes no other one faster. So if a rank has less to do than the baseline, its work has moved.
    """
    if not straggling.is_always_slow:
        return None
    if straggling.step.is_pipeline:  # The baseline does not show what one stage should take.
        return None
    ideal_s = _ideal_work_s(straggling, baseline)
    mean_s = straggling.work_s.mean(axis=1)
    # The relief is how much less the fastest rank works than an even share. Moved work relieves all the other ranks, so
    # each needs to show only its part of the slow rank's lag.
    min_relief_s = MOVED_SHARE * straggling.behind_s / (straggling.point.gpus - 1)
    relief_matches_the_lag = ideal_s - mean_s.min() >= min_relief_s
    relief_is_noticeable = ideal_s >= NOTICEABLY_MORE * mean_s.min()
    if not (relief_matches_the_lag and relief_is_noticeable):
        return None
    return MovedWork(
        straggling.loss,
        rank=straggling.slow.rank,
        slow_s=float(mean_s.max()),
        fastest_s=float(mean_s.min()),
        ideal_s=ideal_s,
        gain=gain_from_saving(straggling.point, straggling.lost_s),
    )


def _ideal_work_s(straggling: Straggling, baseline: Sequence[Run]) -> float:
    """Return the seconds of a step that each rank would work for if a sample took as much work as at the baseline."""
    # A cost's `total` is the seconds of all ranks for one sample, and `mean_work` is the fraction that is not waiting.
    baseline_costs = [cost_of(run, breakdown(run)) for run in baseline]
    work_per_sample_s = statistics.fmean(cost.total * cost.mean_work for cost in baseline_costs if cost.parts)
    rank_seconds_per_sample = cost_of(straggling.run, straggling.step).total
    # A rank handles step_s / rank_seconds_per_sample samples in a step.
    return work_per_sample_s * straggling.step.step_s / rank_seconds_per_sample
