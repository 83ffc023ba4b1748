"""One launch's mean step, split into the parts that `lost.py` compares between counts.

In each timed step, every rank records "marks": how long it waited for input, did its own work, and waited for its
peers. Work that follows the gradient exchange, such as the optimizer or a checkpoint, is marked in the next step,
because that is where it delays the other ranks.
"""

import statistics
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
    # The seconds of "input", "compute", "straggler" and "communication", without those that could not be seen.
    # "compute" is the own work of the fastest rank. What they leave of the step is called "other".
    parts_s: dict[str, float]
    phases_s: dict[str, float] | None  # The seconds of each of PHASES, as the mean over the ranks.
    input_s: ByRankAndStep  # The wait for input.
    own_s: ByRankAndStep  # A rank's own work: the step without its waits for input and for peers.
    waits_s: dict[str, float] = field(default_factory=dict)  # Each of WAITS, on the rank that waited least for it.

    @property
    def work_s(self) -> ByRankAndStep:
        """Return each rank's own work in each step. It includes the input where that could not be timed apart."""
        if "input" in self.parts_s:
            return self.own_s
        return self.own_s + self.input_s

    @property
    def fastest_work_s(self) -> float:
        """Return the mean, over the steps, of the least time that any rank spent on its own work."""
        if "input" in self.parts_s and "compute" in self.parts_s:
            return self.parts_s["compute"]  # "compute" is defined as this figure, if input was timed separately.
        return float(self.work_s.min(axis=0).mean())

    def shares(self) -> dict[str, float]:
        """Return each part as a fraction of the step, with the rest of the step as "other"."""
        shares = {part: seconds / self.step_s for part, seconds in self.parts_s.items()}
        return shares | {"other": 1 - sum(shares.values())}


def breakdown(run: Run) -> Breakdown | None:
    """Return the launch's mean step split into parts, or None if the launch did not record enough for that.

    The parts are input, computing, waiting for a slower rank, and communication. They come from the "marks" of all
    ranks, which are the times for input, own work and waiting that a rank records in each step.
    """
    windows = [rank.window for rank in run.result.ranks]
    step_s = max(window.window_s / len(window.step_s) for window in windows)
    marks = [window.marks for window in windows if window.marks]
    if len(marks) == len(windows):
        return _from_marks(marks, step_s)
    parts = parts_without_marks(run)  # The first release recorded no marks, and timed extra steps instead.
    if parts is None:
        return None
    return Breakdown(step_s, parts.parts_s, parts.phases_s, parts.input_s, parts.own_s)


def _from_marks(marks_by_rank: Sequence[StepMarks], step_s: float) -> Breakdown:
    """Return the breakdown of a step from each rank's recorded times for input, own work and waiting for peers.

    In each step, the rank that waited least for its peers is the one that they waited for: the critical rank. Finding
    it this way needs no clock that the nodes share.
    """
    # The arrays have a row for each rank, and a column for each step.
    input_s = np.array([marks.input_s for marks in marks_by_rank])
    own_s = np.array([marks.own_s for marks in marks_by_rank])
    wait_s = np.array([marks.wait_s for marks in marks_by_rank])
    steps = own_s.shape[1]

    # `unseen` names the parts of the step that could not be timed in a user's script, such as input without a loader.
    unseen = {part for marks in marks_by_rank for part in marks.unseen}
    has_no_loader = np.array(["input" in marks.unseen for marks in marks_by_rank])
    some_rank_has_a_loader = not has_no_loader.all()
    if some_rank_has_a_loader:  # That is enough to time the input.
        unseen.discard("input")
        # The ranks without a loader have no input to wait for, so that time is their own work.
        own_s[has_no_loader] += input_s[has_no_loader]
        input_s[has_no_loader] = 0.0

    critical_rank_by_step = wait_s.argmin(axis=0)
    critical = (critical_rank_by_step, np.arange(steps))  # array[critical] is that rank's value in each step.
    # Where input cannot be told from other work, a rank that is late for either is a straggler.
    work_s = own_s + input_s if "input" in unseen else own_s
    whole_step_s = (input_s + own_s + wait_s).mean(axis=0)
    parts_by_step_s = {
        "input": input_s[critical],
        "compute": own_s.min(axis=0),
        "straggler": work_s[critical] - work_s.min(axis=0),
        # The rest of the step: the critical rank's wait, and any delay with which the next one leaves the collective.
        "communication": whole_step_s - input_s[critical] - own_s[critical],
    }
    parts_s = {part: float(seconds.mean()) for part, seconds in parts_by_step_s.items() if part not in unseen}

    phases_s = None
    if "compute" not in unseen:
        phases_s = {phase: statistics.fmean(_per_step_s(marks_by_rank, phase, steps)) for phase in PHASES}
    waits_s = {kind: min(_per_step_s(marks_by_rank, kind, steps)) for kind in WAITS}
    return Breakdown(step_s, parts_s, phases_s, input_s, own_s, waits_s)


def _per_step_s(marks_by_rank: Sequence[StepMarks], name: str, steps: int) -> list[float]:
    """Return, for each rank, the mean seconds of a step that it spent in the phase or the wait of that name."""
    return [marks.totals_s.get(name, 0.0) / steps for marks in marks_by_rank]
