"""How training to a target is smoothed, evaluated and ended, for factories and scripts alike."""

import math
import statistics
from collections.abc import Iterable, Sequence

from scaling.errors import UsageError
from scaling.rank.learning_curve import Evaluation, is_finite
from scaling.record.result import Attempt
from scaling.record.spec import Goal

# The training loss is averaged over this share of the steps so far. A fixed number of steps would lag by more samples
# the larger the batch.
SMOOTHING_SHARE = 0.1
EVALUATION_SPACING = 0.05  # of the steps so far, between two evaluations, unless `evaluate_every` is set
OUTRUN_FACTOR = 1.5  # An attempt is given up after this many times the steps of the best one so far.


def steps_to_smooth(steps: int) -> int:
    """Return over how many of the latest steps a noisy value is averaged, after that many steps."""
    return math.ceil(SMOOTHING_SHARE * steps)


def smoothed_loss(losses: Sequence[float]) -> float:
    """Return the mean loss of the recent steps, given that of each step so far.

    Steps that overflowed, as they may in fp16, are left out. If all of them did, the result is NaN.
    """
    finite = [loss for loss in losses[-steps_to_smooth(len(losses)) :] if is_finite(loss)]
    return statistics.fmean(finite) if finite else math.nan


def reaches_target(evaluation: Evaluation, goal: Goal) -> bool:
    """Return whether the evaluation's value is finite, and at the goal's target or past it."""
    return is_finite(evaluation.value) and goal.is_met_by(evaluation.value)


def check_not_met_at_start(evaluation: Evaluation, goal: Goal) -> None:
    """Raise UsageError if the evaluation of an untrained model meets the target."""
    if reaches_target(evaluation, goal):
        raise UsageError(
            f"converge.target={goal.target:g} is met from the start, with {evaluation.value:.4g}. {harder_target(goal)}"
        )


def harder_target(goal: Goal) -> str:
    """Return the advice for a target that is met too soon."""
    if goal.mode == "max":
        return "Raise the target."
    return "Lower the target or, if the value must rise, add converge.mode=max."


def outrun_steps(attempts: Iterable[Attempt]) -> float:
    """Return the steps after which another learning rate has lost to these attempts. It is infinite if none arrived."""
    return OUTRUN_FACTOR * min((attempt.steps for attempt in attempts if attempt.ending == "reached"), default=math.inf)


def ending_at(evaluation: Evaluation, goal: Goal, step: int, outrun_at: float, left_s: float) -> str:
    """Return why an attempt ends at this evaluation, or "" if it goes on.

    It is "outrun" from the step `outrun_at`, by when another learning rate has clearly done better.
    """
    if reaches_target(evaluation, goal):
        return "reached"
    if step >= outrun_at:
        return "outrun"
    if left_s <= 0 or step >= goal.max_steps:
        return "unfinished"
    return ""


def steps_to_next_evaluation(goal: Goal, step: int, elapsed_s: float, left_s: float) -> int:
    """Return how many steps to train before evaluating again: at least 1, and within the limits on steps and time."""
    spacing = goal.evaluate_every or EVALUATION_SPACING * step  # By default, the gaps grow with the steps so far.
    affordable = math.inf
    if step:
        affordable = left_s * step / elapsed_s  # the steps that fit in the time left, at the pace so far
    return max(1, int(min(spacing, goal.max_steps - step, affordable)))
