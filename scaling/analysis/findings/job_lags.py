"""The rank that a watched job keeps waiting for, and in which part of its step it is late."""

from dataclasses import dataclass

import numpy as np

from scaling.analysis.curves.breakdown import ByRankAndStep, breakdown
from scaling.record.store import Run

MIN_LAG = 0.05  # of a step
MIN_STEADY_SHARE = 1 / 4  # of a rank's lag, that must show in each third of the job
NOTICEABLY_MORE = 1.05  # of input


@dataclass(frozen=True, kw_only=True)
class Lag:
    """A rank that takes longer over its steps than a typical other one."""

    rank: int
    host: str
    gpu: str | None
    phase: str  # "input", "forward", "backward", "forward and backward" or "optimizer"
    lag_s: float  # in a step
    step_s: float  # without pauses
    size_ratio: float | None  # of its inputs to the others', if they are noticeably larger
    nearly_as_slow: list[int]  # the other ranks with over half of that lag


def calm_columns(run: Run, times_s: ByRankAndStep) -> ByRankAndStep:
    """Return a watched job's times by rank and step without the steps that hold a pause."""
    assert run.job
    calm_s = np.delete(times_s, run.job.pause_rows, axis=1)
    return calm_s if calm_s.size else times_s


def slow_rank_of(run: Run) -> Lag | None:
    """Return the rank whose input and own work take clearly longer than the others' all through a watched job.

    Pauses are left out, since a rank that writes the checkpoints is not slow. Return None if there is no such rank, or
    the job's waits for other ranks could not be told from its work. In a pipeline, a rank is compared only
    with the others of its stage.
    """
    step = breakdown(run)
    if step is None or run.spec.gpus == 1 or "compute" not in step.parts_s:
        return None
    input_s = calm_columns(run, step.input_s)
    busy_s = input_s + calm_columns(run, step.own_s)
    peers = step.most_uneven_stage(busy_s)
    mean_s = busy_s.mean(axis=1)
    slow = max(peers, key=lambda rank: mean_s[rank])
    # The lower median, so that a slow node of two is still measured against the fast one.
    typical = sorted(peers, key=lambda rank: mean_s[rank])[(len(peers) - 1) // 2]
    lag_by_step_s = busy_s[slow] - busy_s[typical]
    lag_s = float(lag_by_step_s.mean())
    all_steps_s = np.array([run.result.ranks[slow].window.step_s])
    step_s = float(calm_columns(run, all_steps_s).mean())
    thirds_s = [third.mean() for third in np.array_split(lag_by_step_s, min(3, len(lag_by_step_s)))]
    standard_error_s = lag_by_step_s.std() / np.sqrt(len(lag_by_step_s))
    if lag_s < MIN_LAG * step_s or min(thirds_s) < MIN_STEADY_SHARE * lag_s or lag_s < 3 * standard_error_s:
        return None

    is_late_for_input = "input" in step.parts_s and (input_s[slow] - input_s[typical]).mean() > lag_s / 2
    sizes = [sum(run.result.ranks[rank].window.input_sizes) for rank in (slow, typical)]
    has_larger_inputs = sizes[1] > 0 and sizes[0] > NOTICEABLY_MORE * sizes[1]
    behind_s = mean_s - mean_s[typical]
    environment = run.result.ranks[slow].environment
    return Lag(
        rank=slow,
        host=environment.host,
        gpu=environment.device_uuid,
        phase="input" if is_late_for_input else _phase_of_lag(run, slow, typical, lag_s),
        lag_s=lag_s,
        step_s=step_s,
        size_ratio=sizes[0] / sizes[1] if has_larger_inputs else None,
        nearly_as_slow=[rank for rank in peers if behind_s[rank] > lag_s / 2 and rank != slow],
    )


def _phase_of_lag(run: Run, slow: int, typical: int, lag_s: float) -> str:
    """Return the phase in which one rank's steps take longest beyond another's.

    Pauses are in the phases' totals, and mostly in the optimizer's, so that one is named only if the others fall short.
    """
    slow_marks = run.result.ranks[slow].window.marks
    typical_marks = run.result.ranks[typical].window.marks
    assert slow_marks and typical_marks
    steps = len(slow_marks.own_s)
    forward_s = (slow_marks.totals_s["forward"] - typical_marks.totals_s["forward"]) / steps
    backward_s = (slow_marks.totals_s["backward"] - typical_marks.totals_s["backward"]) / steps
    if forward_s + backward_s < lag_s / 2:
        return "optimizer"
    if min(forward_s, backward_s) > (forward_s + backward_s) / 4:  # as on a slow device
        return "forward and backward"
    return "forward" if forward_s > backward_s else "backward"
