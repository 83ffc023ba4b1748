"""The values that a training run's evaluations gave, and what they say of the run."""

import math
from collections.abc import Mapping
from typing import NamedTuple

MAX_VALUE = 1e30  # Only an overflow gives more.
MAX_LOSS_GROWTH = 1e6  # times the first training loss


class Evaluation(NamedTuple):
    """The metrics of a model at one step of training."""

    values: Mapping[str, float]  # by name, the target's first
    training_loss: float | None  # None before the first step

    @property
    def value(self) -> float:
        """Return the value that is to reach the target."""
        return next(iter(self.values.values()))


class LearningCurve:
    """The metrics of all evaluations of a training run, by name, with the steps at which they were made.

    Each list in `values` ends at the last of `at_steps`, and may start later than the first.
    """

    def __init__(self) -> None:
        self.at_steps: list[int] = []
        self.values: dict[str, list[float]] = {}
        self._max_loss: float | None = None

    def has_diverged(self, evaluation: Evaluation) -> bool:
        """Return whether the training loss has blown up, or the target's metric is no longer finite.

        The target's metric may be undefined until the curve has its first point. Other metrics don't count.
        """
        loss = evaluation.training_loss
        if loss is not None:
            if not is_finite(loss):
                return True
            if self._max_loss is not None and loss > self._max_loss:
                return True
        return bool(self.at_steps) and not is_finite(evaluation.value)

    def add(self, step: int, evaluation: Evaluation) -> None:
        """Add an evaluation to the curve, unless the metric that has the target is not finite in it.

        Any other metric that is missing or not finite is dropped from the curve, with its earlier values. The first
        training loss also sets `_max_loss`, above which training counts as diverged.
        """
        if self._max_loss is None and evaluation.training_loss is not None:
            self._max_loss = MAX_LOSS_GROWTH * max(1.0, abs(evaluation.training_loss))
        if not is_finite(evaluation.value):
            return
        self.at_steps.append(step)
        earlier_values = self.values
        self.values = {}
        for name, value in evaluation.values.items():
            if is_finite(value):
                self.values[name] = earlier_values.get(name, [])
                self.values[name].append(value)

    def crossing(self, target: float) -> float:
        """Return the step at which the value came to the target, between the last two evaluations.

        It interpolates between their logarithms if both are positive, and otherwise linearly.
        """
        if len(self.at_steps) < 2:
            return self.at_steps[-1]
        target_metric = next(iter(self.values.values()))  # The target's metric is always the first.
        earlier, later = target_metric[-2:]
        if min(earlier, later) > 0:
            earlier = math.log(earlier)
            later = math.log(later)
            target = math.log(target)
        share = (earlier - target) / (earlier - later)
        before, after = self.at_steps[-2:]
        return max(1.0, before + share * (after - before))


def is_finite(value: float) -> bool:
    """Return False for NaN, and for a value so large that only an overflow gives it."""
    return abs(value) < MAX_VALUE
