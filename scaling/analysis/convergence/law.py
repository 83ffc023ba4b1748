"""work(B) = work_min x (1 + B / B_critical), fitted on relative errors (McCandlish et al., 2018).

Every value of B_critical on a grid gets its best work_min. Those that fit nearly as well give the intervals.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from scaling.analysis.convergence.levels import Level, lone_wild
from scaling.analysis.curves.intervals import LEVEL
from scaling.analysis.curves.summary import Interval

SPAN, GRID = 1000, 1201  # B_critical is sought up to that factor outside the batch sizes
USUAL_MISFIT, ITS_WEIGHT = 0.05, 1  # in degrees of freedom: a few sizes can lie on the law by chance
KNEE = 0.1  # past which an error counts in proportion, and no longer squared
STRAY = 3  # times the others' misfit, by which the smallest batch may lie off their law
PER_DOUBLING = 0.04  # of doubt, beyond the sizes that were run
Floats = NDArray[np.float64]


class WorkLaw:
    """Between the sizes that were run it follows them, as far as their noise allows. Beyond them it is the law."""

    def __init__(self, levels: Sequence[Level]) -> None:
        """At least two of them must have reached the target."""
        self.wild = lone_wild(levels)
        self.levels = [level for level in levels if level not in self.wild]
        self._grid = np.geomspace(levels[0].batch / SPAN, levels[-1].batch * SPAN, GRID)
        repeats = sum(level.runs - 1 for level in self.levels if level.reached)
        self._noise = math.sqrt(sum(level.squares for level in self.levels) / repeats) if repeats else None
        self.fitted = self.levels
        while sum(level.reached for level in self.fitted) > 3 and self._first_strays():
            self.fitted = self.fitted[1:]
        self._floors, errors, costs = self._fit(self.fitted)
        best, freedom = int(costs.argmin()), max(0, sum(level.reached for level in self.fitted) - 2)
        squares = float((errors[best] ** 2).sum())
        self.misfit = math.sqrt(squares / freedom) if freedom else 0.0
        usual = max(USUAL_MISFIT, *(self._own_noise(level, 0.0) for level in self.fitted))
        self._scatter = math.sqrt((squares + ITS_WEIGHT * usual**2) / (freedom + ITS_WEIGHT))
        self._t = float(stdtrit(max(2, freedom + ITS_WEIGHT + min(repeats, 3)), (1 + LEVEL) / 2))
        limit = _cost(np.array(self._scatter)) * self._t**2
        self._best, self._likely = best, np.flatnonzero(costs <= costs[best] + limit)

    @property
    def critical_batch(self) -> tuple[float | None, float | None, float | None]:
        """Its least, its best and its largest value. None where the runs set no limit."""
        places = self._likely[0], self._best, self._likely[-1]
        low, best, high = (float(self._grid[place]) if 0 < place < GRID - 1 else None for place in places)
        return low, best, high

    @property
    def reached_range(self) -> tuple[int, int]:
        """Return the smallest and the largest batch size whose runs reached the target."""
        sizes = [level.batch for level in self.levels if level.reached]
        return sizes[0], sizes[-1]

    def covers(self, batch: float) -> bool:
        """Return whether the work at that batch size rests on runs, and not on the law alone."""
        smallest, largest = self.reached_range
        return smallest <= batch <= largest

    @property
    def unreached_from(self) -> float:
        """The batch size from which on the runs never got there."""
        largest = self.reached_range[1]
        return min((level.batch for level in self.levels if level.batch > largest), default=math.inf)

    def work(self, batch: float) -> tuple[float, Interval]:
        logs = self._logs(batch)
        level = self._scatter**2 / len(self.fitted) * self._left(batch)[1]
        return self._with_interval(logs, math.sqrt(self._doubt(batch) ** 2 + level))

    def ratio(self, batch: float, baseline: float) -> tuple[float, Interval]:
        """Near sizes err alike."""
        apart = min(1.0, abs(math.log2(batch / baseline)))
        doubt = apart * math.hypot(self._doubt(batch), self._doubt(baseline))
        return self._with_interval(self._logs(batch) - self._logs(baseline), doubt)

    def _with_interval(self, logs: Floats, doubt: float) -> tuple[float, Interval]:
        best, likely = logs[self._best], logs[self._likely]
        down, up = (math.hypot(reach, self._t * doubt) for reach in (best - likely.min(), likely.max() - best))
        return math.exp(best), (math.exp(best - down), math.exp(best + up))

    def _logs(self, batch: float) -> Floats:
        """For each B_critical on the grid: the law, and the part of the nearest levels' errors that is not noise."""
        places, weights = np.log2([level.batch for level in self.levels]), np.zeros(len(self.levels))
        for place in range(len(weights)):
            weights[place] = np.interp(math.log2(batch), places, np.arange(len(weights)) == place)
        weights *= 0.25 ** max(0.0, math.log2(batch) - places[-1])
        errors = self._errors(self.levels, self._floors)
        trust = np.array([self._trust(level) for level in self.levels])
        return np.asarray(self._floors + np.log1p(batch / self._grid) + errors @ (weights * trust))

    def _trust(self, level: Level) -> float:
        if level not in self.fitted or not level.reached:
            return 1.0
        return max(0.0, 1 - self._own_noise(level, self._scatter / math.sqrt(2)) ** 2 / self._scatter**2)

    def _own_noise(self, level: Level, otherwise: float) -> float:
        return otherwise if self._noise is None else self._noise / math.sqrt(level.runs)

    def _left(self, batch: float) -> tuple[float, float]:
        """The doublings beyond the sizes that were run, and the share of the scatter's variance that is left."""
        nearest = min(self.levels, key=lambda level: abs(math.log2(level.batch / batch)))
        away, sizes = abs(math.log2(nearest.batch / batch)), [level.batch for level in self.levels if level.reached]
        known = min(self._trust(nearest), 1 - min(1.0, self._own_noise(nearest, 0.0) / self._scatter) ** 2)
        beyond = max(0.0, math.log2(batch / sizes[-1]), math.log2(sizes[0] / batch))
        return beyond, 1 - known * nearest.reached * max(0.0, 1 - 2 * away)

    def _doubt(self, batch: float) -> float:
        beyond, left = self._left(batch)
        return math.hypot(self._scatter * math.sqrt(left), PER_DOUBLING * beyond)

    def _first_strays(self) -> bool:
        """Very small batches often need more work rather than less, or were run with other settings."""
        floors, errors, costs = self._fit(self.fitted[1:])
        best = costs.argmin()
        others = math.sqrt((errors[best] ** 2).sum() / (len(self.fitted) - 3))
        own = self._errors(self.fitted[:1], floors)[best, 0]
        descends = self.fitted[0].log_work > min(level.log_work for level in self.fitted[1:]) + 3 * KNEE
        return bool(descends or abs(own) > STRAY * max(others, KNEE))

    def _errors(self, levels: Sequence[Level], floors: Floats) -> Floats:
        """By B_critical and level. A lower bound errs only where the law is below it."""
        batches, logs, reached = (np.array(column) for column in list(zip(*levels, strict=True))[:3])
        errors = logs - floors[:, None] - np.log1p(batches / self._grid[:, None])
        return np.asarray(np.where(reached, errors, np.maximum(errors, 0.0)))

    def _fit(self, levels: Sequence[Level]) -> tuple[Floats, Floats, Floats]:
        """By B_critical: the logarithm of work_min, the errors and their cost."""
        floors = np.full(GRID, min(level.log_work for level in levels if level.reached))
        for _ in range(30):
            errors = self._errors(levels, floors)
            weights = np.where([level.reached for level in levels] | (errors > 0), 1 / np.hypot(1, errors / KNEE), 0)
            floors = floors + (weights * errors).sum(1) / weights.sum(1)
        errors = self._errors(levels, floors)
        return floors, errors, _cost(errors).sum(1)


def _cost(errors: Floats) -> Floats:
    return np.asarray(2 * KNEE**2 * (np.hypot(1, errors / KNEE) - 1))
