"""One launch's mean step, split into the parts that `lost.py` compares between counts.

In each timed step, every rank records "marks": how long it waited for input, did its own work, and waited for its
peers. Work that follows the gradient exchange, such as the optimizer or a checkpoint, is marked in the next step,
because that is where it delays the other ranks.
"""

import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from scaling.analysis.curves.unmarked import parts_without_marks
from scaling.record.result import StepMarks
from scaling.record.store import Run

PHASES = ("input", "forward", "backward", "optimizer")
WAITS = ("exchange", "buffers", "collectives")

ByRankAndStep = NDArray[np.float64]  # A row for each rank, and a column for each step.


@dataclass(frozen=True)
class Breakdown:
    """The mean step of one launch, split into parts."""

    step_s: float
    # The seconds of "input", "compute", "straggler", "communication" and any "pipeline", without those that could not
    # be seen. "compute" is the own work of a stage's fastest rank. What they leave of the step is called "other".
    parts_s: dict[str, float]
    phases_s: dict[str, float] | None  # The seconds of each of PHASES, as the mean over the ranks.
    input_s: ByRankAndStep  # The wait for input.
    own_s: ByRankAndStep  # A rank's own work: the step without its waits for input and for peers.
    stages: list[list[int]]  # The ranks of each stage of a pipeline. Without one, all ranks are one stage.
    waits_s: dict[str, float] = field(default_factory=dict)  # Each of WAITS, on the rank that waited least for it.

    @property
    def is_pipeline(self) -> bool:
        return len(self.stages) > 1

    @property
    def work_s(self) -> ByRankAndStep:
        """Return each rank's own work in each step. It includes the input where that could not be timed apart."""
        if "input" in self.parts_s:
            return self.own_s
        return self.own_s + self.input_s

    @property
    def fastest_work_s(self) -> float:
        """Return the mean, over the steps, of the least time that any rank of a stage spent on its own work."""
        if "input" in self.parts_s and "compute" in self.parts_s:
            return self.parts_s["compute"]  # "compute" is defined as this figure, if input was timed separately.
        return statistics.fmean(self.work_s[ranks].min(axis=0).mean() for ranks in self.stages)

    def most_uneven_stage(self, times_s: ByRankAndStep) -> list[int]:
        """Return the ranks of the stage in which the mean of those times differs most from rank to rank.

        Only the ranks of one stage do the same work, so only among them can one be called slow.
        """
        return max(self.stages, key=lambda ranks: np.ptp(times_s[ranks].mean(axis=1)))

    def shares(self) -> dict[str, float]:
        """Return each part as a fraction of the step, with the rest of the step as "other"."""
        shares = {part: seconds / self.step_s for part, seconds in self.parts_s.items()}
        return shares | {"other": 1 - sum(shares.values())}


def breakdown(run: Run) -> Breakdown | None:
    """Return the launch's mean step split into parts, or None if the launch did not record enough for that.

    The parts are input, computing, waiting for a slower rank, communication, and waiting for another stage. They come
    from the "marks" of all ranks, which are the times for input, own work and waiting that a rank records in each step.
    """
    windows = [rank.window for rank in run.result.ranks]
    step_s = max(window.window_s / len(window.step_s) for window in windows)
    marks = [window.marks for window in windows if window.marks]
    if len(marks) == len(windows):
        return _from_marks(marks, step_s, _ranks_by_stage(run))
    parts = parts_without_marks(run)  # The first release recorded no marks, and timed extra steps instead.
    if parts is None:
        return None
    return Breakdown(step_s, parts.parts_s, parts.phases_s, parts.input_s, parts.own_s, [list(range(len(windows)))])


def collective_waits_s(marks_by_rank: Sequence[StepMarks], *, is_pipeline: bool) -> ByRankAndStep:
    """Return each rank's wait for collectives in each step. Sends and receives count too, unless in a pipeline."""
    wait_s = np.array([marks.wait_s for marks in marks_by_rank])
    if is_pipeline:
        wait_s -= np.array([marks.transfer_s or np.zeros(len(marks.wait_s)) for marks in marks_by_rank])
    return wait_s


def _ranks_by_stage(run: Run) -> list[list[int]]:
    """Return the ranks of each stage of a pipeline, the first stage first. Without one, all are one stage."""
    by_stage = defaultdict(list)
    for index, rank in enumerate(run.result.ranks):
        by_stage[rank.layout.stage].append(index)
    return [by_stage[stage] for stage in sorted(by_stage)]


def _from_marks(marks_by_rank: Sequence[StepMarks], step_s: float, stages: list[list[int]]) -> Breakdown:
    """Return the breakdown of a step from each rank's recorded times for input, own work and waiting for peers."""
    is_pipeline = len(stages) > 1
    # The arrays have a row for each rank, and a column for each step.
    input_s = np.array([marks.input_s for marks in marks_by_rank])
    own_s = np.array([marks.own_s for marks in marks_by_rank])
    wait_s = collective_waits_s(marks_by_rank, is_pipeline=is_pipeline)
    between_stages_s = np.array([marks.wait_s for marks in marks_by_rank]) - wait_s
    steps = own_s.shape[1]
    if is_pipeline:  # A launch's ranks begin together. A later stage ends first, and its last wait is not in its marks.
        marked_s = (input_s + own_s + between_stages_s + wait_s).mean(axis=1, keepdims=True)
        between_stages_s += marked_s.max() - marked_s

    # `unseen` names the parts of the step that could not be timed in a user's script, such as input without a loader.
    unseen = {part for marks in marks_by_rank for part in marks.unseen}
    has_no_loader = np.array(["input" in marks.unseen for marks in marks_by_rank])
    some_rank_has_a_loader = not has_no_loader.all()
    if some_rank_has_a_loader:  # That is enough to time the input.
        unseen.discard("input")
        # The ranks without a loader have no input to wait for, so that time is their own work.
        own_s[has_no_loader] += input_s[has_no_loader]
        input_s[has_no_loader] = 0.0

    by_stage = [
        _parts_of_stage(input_s[ranks], own_s[ranks], between_stages_s[ranks], wait_s[ranks], unseen)
        for ranks in stages
    ]
    parts_s = _parts_of_pipeline(by_stage) if is_pipeline else by_stage[0]
    if not is_pipeline or "communication" in unseen:
        parts_s.pop("pipeline")

    phases_s = None
    if "compute" not in unseen:
        phases_s = {phase: statistics.fmean(_per_step_s(marks_by_rank, [phase], steps)) for phase in PHASES}
    waits_s = {kind: min(_per_step_s(marks_by_rank, [kind], steps)) for kind in WAITS}
    if not is_pipeline:
        waits_s["collectives"] = min(_per_step_s(marks_by_rank, ["collectives", "transfers"], steps))
    return Breakdown(step_s, parts_s, phases_s, input_s, own_s, stages, waits_s)


def _parts_of_stage(
    input_s: ByRankAndStep,
    own_s: ByRankAndStep,
    between_stages_s: ByRankAndStep,
    wait_s: ByRankAndStep,
    unseen: set[str],
) -> dict[str, float]:
    """Return the mean seconds of each part of a step that is not `unseen`, for ranks that all do the same work.

    In each step, the rank that waited least for collectives (`wait_s`) is the one that the others waited for: the
    critical rank. Finding it this way needs no clock that the nodes share.
    """
    critical = (wait_s.argmin(axis=0), np.arange(wait_s.shape[1]))  # array[critical] is that rank's value in each step.
    # A rank is also late if its own pipeline is slow in another stage.
    pass_s = own_s + between_stages_s
    # Where input cannot be told from other work, a rank that is late for either is a straggler.
    work_s = pass_s + input_s if "input" in unseen else pass_s
    whole_step_s = (input_s + pass_s + wait_s).mean(axis=0)
    parts_by_step_s = {
        "input": input_s[critical],
        "compute": own_s.min(axis=0),
        "straggler": work_s[critical] - work_s.min(axis=0),
        # The rest of the step: the critical rank's wait, and any delay with which the next one leaves the collective.
        "communication": whole_step_s - input_s[critical] - pass_s[critical],
        "pipeline": pass_s.min(axis=0) - own_s.min(axis=0),
    }
    return {part: float(seconds.mean()) for part, seconds in parts_by_step_s.items() if part not in unseen}


def _parts_of_pipeline(by_stage: Sequence[dict[str, float]]) -> dict[str, float]:
    """Return the seconds of each part of a pipeline's step, given those of its stages.

    Computing is the stages' mean. The first stage begins and ends a step, so what delays it delays all, and is not put
    down to the pipeline. A later stage's wait for input costs nothing as far as it would be idle anyway. A stage that
    waits longer for collectives than another is waiting for that one, as in an all-reduce of the gradients' norm.
    """
    first = by_stage[0]
    parts_s = {}
    if "input" in first:
        parts_s["input"] = max(first["input"], *(stage["input"] - stage["pipeline"] for stage in by_stage))
    if "compute" in first:  # The next two are seen whenever it is.
        parts_s["compute"] = statistics.fmean(stage["compute"] for stage in by_stage)
        parts_s["straggler"] = first["straggler"]
        parts_s["communication"] = min(stage["communication"] for stage in by_stage)
    seen_s = statistics.fmean(sum(stage.values()) for stage in by_stage)
    parts_s["pipeline"] = max(0.0, seen_s - sum(parts_s.values()))
    return parts_s


def _per_step_s(marks_by_rank: Sequence[StepMarks], names: Sequence[str], steps: int) -> list[float]:
    """Return, for each rank, the mean seconds of a step that it spent in the phases or the waits of those names."""
    return [sum(marks.totals_s.get(name, 0.0) for name in names) / steps for marks in marks_by_rank]
