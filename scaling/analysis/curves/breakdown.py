"""One launch's mean step, cut into the parts that `lost` compares between counts."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from scaling.record.result import PhaseTimes, StepMarks
from scaling.record.store import Run

PHASES = ("input", "forward", "backward", "optimizer")
WAITS = ("exchange", "buffers", "collectives")

ByRankAndStep = NDArray[np.float64]


@dataclass(frozen=True)
class Breakdown:
    step_s: float
    # Without `other`, which is the rest of the step, and without what cannot be seen. `compute` is the fastest rank's.
    parts_s: dict[str, float]
    phases_s: dict[str, float] | None  # the mean over ranks
    input_s: ByRankAndStep
    own_s: ByRankAndStep
    waits_s: dict[str, float] = field(default_factory=dict)  # by kind, of the rank that waited least for each

    @property
    def work_s(self) -> ByRankAndStep:
        """Return each rank's own work. Where input cannot be told from other work, it is a part of that."""
        return self.own_s if "input" in self.parts_s else self.own_s + self.input_s

    @property
    def fastest_work_s(self) -> float:
        """Return the mean, over the steps, of the least work that any rank had."""
        if "input" in self.parts_s and "compute" in self.parts_s:
            return self.parts_s["compute"]
        return float(self.work_s.min(axis=0).mean())

    def shares(self) -> dict[str, float]:
        shares = {part: seconds / self.step_s for part, seconds in self.parts_s.items()}
        return shares | {"other": 1 - sum(shares.values())}


def breakdown(run: Run) -> Breakdown | None:
    windows = [rank.window for rank in run.result.ranks]
    step_s = max(window.window_s / len(window.step_s) for window in windows)
    marks = [window.marks for window in windows if window.marks]
    return _from_marks(marks, step_s) if len(marks) == len(windows) else _from_passes(run, step_s)


def _from_marks(marks: Sequence[StepMarks], step_s: float) -> Breakdown:
    """In each step, the rank that waited least is the one that the others waited for. No clock is shared."""
    input_s, own_s, wait_s = (
        np.array([getattr(one, name) for one in marks]) for name in ("input_s", "own_s", "wait_s")
    )
    steps = np.arange(own_s.shape[1])
    unseen = {part for rank in marks for part in rank.unseen}
    has_no_loader = np.array(["input" in rank.unseen for rank in marks])
    if not has_no_loader.all():  # One rank with a DataLoader is enough. The others have no input to wait for.
        unseen.discard("input")
        own_s[has_no_loader] += input_s[has_no_loader]
        input_s[has_no_loader] = 0.0
    critical = wait_s.argmin(axis=0), steps
    # Where input cannot be told from other work, a rank that is late for either is a straggler.
    work_s = own_s + input_s if "input" in unseen else own_s
    parts_s = {
        "input": input_s[critical],
        "compute": own_s.min(axis=0),
        "straggler": work_s[critical] - work_s.min(axis=0),
        # Its wait, and however much later than the first the next step's critical rank comes out of that.
        "communication": (input_s + own_s + wait_s).mean(axis=0) - input_s[critical] - own_s[critical],
    }
    totals_s = {name: [one.totals_s.get(name, 0.0) / len(steps) for one in marks] for name in (*PHASES, *WAITS)}
    return Breakdown(
        step_s,
        {part: float(seconds.mean()) for part, seconds in parts_s.items() if part not in unseen},
        None if "compute" in unseen else {phase: statistics.fmean(totals_s[phase]) for phase in PHASES},
        input_s,
        own_s,
        {kind: min(totals_s[kind]) for kind in WAITS},
    )


def _from_passes(run: Run, step_s: float) -> Breakdown | None:
    """For a launch without marks, from the steps that it took after its window."""
    found = [one for rank in run.result.ranks if (one := rank.diagnosis)]
    together, alone = [one.together for one in found if one.together], [one.alone for one in found if one.alone]
    if len(together + alone) < 2 * run.spec.gpus or len({len(times.input_s) for times in together + alone}) > 1:
        return None
    # The batches of those few steps may have been longer or shorter than the timed ones.
    windows, steps = [rank.window for rank in run.result.ranks], len(alone[0].input_s)
    unit = next((unit for unit in ("padded_audio_s", "flops") if windows[0].work.get(unit)), "samples")
    extra = sum(one.work.get(unit, 0.0) / steps for one in found)
    scale = sum(one.work.get(unit, one.samples) / len(one.step_s) for one in windows) / extra if extra else 1.0

    own_s, input_s = np.array(list(map(_computing_s, alone))), np.array([times.input_s for times in together])
    fastest, slowest, ready = own_s.mean(axis=1).min(), own_s.max(axis=0).mean(), (own_s + input_s).max(axis=0).mean()
    parts_s = {
        "input": scale * (ready - slowest),
        "compute": scale * fastest,
        "straggler": scale * (slowest - fastest),
        "communication": (input_s + list(map(_computing_s, together))).mean() - ready,
    }
    phases_s = {phase: [getattr(times, f"{phase}_s") for times in alone] for phase in PHASES} | {"input": input_s}
    unseen = {part for one in found for part in one.unseen}
    return Breakdown(
        step_s,
        {part: float(seconds) for part, seconds in parts_s.items() if part not in unseen},
        None if unseen else {phase: scale * float(np.mean(times)) for phase, times in phases_s.items()},
        scale * input_s,
        scale * own_s,
    )


def _computing_s(times: PhaseTimes) -> list[float]:
    return [sum(step) for step in zip(times.forward_s, times.backward_s, times.optimizer_s, strict=True)]
