"""The parts of a step for a launch of the first release, which recorded no marks in its timed steps.

Such a launch took a few more steps after its window, in two passes: "together", as in training, and "alone", in which
the ranks did not communicate. Parts from so few steps are noisier than those from marks, and the noise ends up in the
share "other".
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from scaling.record.result import Diagnosis, PhaseTimes, Window
from scaling.record.store import Run


@dataclass(frozen=True)
class UnmarkedParts:
    """The fields of a `Breakdown` that the two passes give."""

    parts_s: dict[str, float]
    phases_s: dict[str, float] | None
    input_s: NDArray[np.float64]  # By rank and step.
    own_s: NDArray[np.float64]  # By rank and step.


def parts_without_marks(run: Run) -> UnmarkedParts | None:
    """Return the parts of a launch's step, from the extra steps that its ranks took together and then each alone.

    Return None unless every rank finished both of those passes, with the same number of steps.

    This is for launches of the first release, which did not split their timed steps. The steps alone show a rank's own
    work, and those together add the communication. Times are scaled to the batches of the timed steps.
    """
    diagnoses = [rank.diagnosis for rank in run.result.ranks if rank.diagnosis]
    together = [diagnosis.together for diagnosis in diagnoses if diagnosis.together]
    alone = [diagnosis.alone for diagnosis in diagnoses if diagnosis.alone]
    all_ranks_finished = len(together) + len(alone) >= 2 * run.spec.gpus
    step_counts = {len(times.input_s) for times in together + alone}
    if not all_ranks_finished or len(step_counts) > 1:
        return None
    windows = [rank.window for rank in run.result.ranks]
    scale = _work_ratio(windows, diagnoses, extra_steps=len(alone[0].input_s))

    # The arrays have a row for each rank, and a column for each step.
    own_s = np.array([_computing_s(times) for times in alone])
    input_s = np.array([times.input_s for times in together])
    own_and_communication_s = np.array([_computing_s(times) for times in together])
    fastest_s = own_s.mean(axis=1).min()
    slowest_s = own_s.max(axis=0).mean()
    all_ready_s = (own_s + input_s).max(axis=0).mean()  # When the last rank has its gradients.
    parts_s = {
        "input": scale * (all_ready_s - slowest_s),
        "compute": scale * fastest_s,
        "straggler": scale * (slowest_s - fastest_s),
        "communication": (input_s + own_and_communication_s).mean() - all_ready_s,  # The batch does not change this.
    }
    phases_s = {
        "input": scale * float(np.mean(input_s)),
        "forward": scale * float(np.mean([times.forward_s for times in alone])),
        "backward": scale * float(np.mean([times.backward_s for times in alone])),
        "optimizer": scale * float(np.mean([times.optimizer_s for times in alone])),
    }
    unseen = {part for diagnosis in diagnoses for part in diagnosis.unseen}  # What a script hid from us.
    return UnmarkedParts(
        parts_s={part: float(seconds) for part, seconds in parts_s.items() if part not in unseen},
        phases_s=None if unseen else phases_s,
        input_s=scale * input_s,
        own_s=scale * own_s,
    )


def _work_ratio(windows: Sequence[Window], diagnoses: Sequence[Diagnosis], extra_steps: int) -> float:
    """Return the mean work in a timed step divided by that in an extra step, or 1 if the latter was not counted.

    The extra steps ran after the timed ones, to diagnose them, and may have had longer or shorter batches. `windows`
    has each rank's record of the timed steps, and `diagnoses` its record of the extra ones.
    """
    # Use the unit that time follows most closely, of those that were counted.
    if windows[0].work.get("padded_audio_s"):
        unit = "padded_audio_s"
    elif windows[0].work.get("flops"):
        unit = "flops"
    else:
        unit = "samples"
    extra_work = sum(diagnosis.work.get(unit, 0.0) / extra_steps for diagnosis in diagnoses)
    if not extra_work:
        return 1.0
    timed_work = sum(window.work.get(unit, window.samples) / len(window.step_s) for window in windows)
    return timed_work / extra_work


def _computing_s(times: PhaseTimes) -> list[float]:
    """Return the seconds of forward, backward and the optimizer together, for each step."""
    return [sum(phases_s) for phases_s in zip(times.forward_s, times.backward_s, times.optimizer_s, strict=True)]
