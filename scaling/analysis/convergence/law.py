"""The work to the target at any global batch size, with its interval.

Between the sizes that were run, the work is the straight line from one to the next. Outside them it follows the fitted
law from the nearest size. An interval has two parts, both on logarithms: the noise between the seeds of one size, and
the drift of the true work away from the law, which is taken to be a random walk over the doublings of the batch.
"""

import bisect
import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from scaling.analysis.convergence import fit
from scaling.analysis.convergence.levels import Level, outlying_levels
from scaling.analysis.curves.summary import Interval

CONFIDENCE = 0.90
# A few errors can be small by chance, so each scatter is pooled with two errors of a usual size. The benchmark's part
# `convergence` calibrates that size.
PRIOR_ERROR = 0.08
PRIOR_COUNT = 2
FITTED_PARAMETERS = 2  # The least work and the critical batch. Each takes a degree of freedom.


class WorkLaw:
    """The work to the target by global batch size.

    It is made from levels, each of which is the runs at one batch size. At least two must have reached the target.
    """

    def __init__(self, levels: Sequence[Level], prior_error: float = PRIOR_ERROR) -> None:
        """Choose the levels to predict from, and estimate the two errors of a prediction.

        A level is the runs at one batch size. The errors are the noise between seeds, and the drift of the true work
        from the fitted law. `prior_error` is the relative error to expect before any runs are seen.
        """
        self._prior_error = prior_error
        self.outliers = outlying_levels(levels)
        self.levels = [level for level in levels if level not in self.outliers]
        self._reached = [level for level in self.levels if level.reached]
        # A level that missed the target gives only a lower bound on the work. It is used, as if it were the work, only
        # if it exceeds what the other levels predict.
        self._usable_levels = [
            level for level in self.levels if level.reached or level.work > _predict(self._reached, level.batch)
        ]
        self.fitted = fit.without_small_batches(self._usable_levels)

        errors = _backtest_errors(self._reached)
        self._drift = self._half_width(sum(error**2 for error in errors), len(errors))
        repeats = sum(level.runs - 1 for level in self._reached)
        if repeats:
            self._seed_noise = self._half_width(sum(level.sum_of_squares for level in self._reached), repeats)
        else:  # Noise cannot be told from drift. At worst, a back-test's error is all the noise of two runs.
            self._seed_noise = self._drift / math.sqrt(2)

    @property
    def critical_batch(self) -> float | None:
        """The fitted B_critical of work = work_min * (1 + B / B_critical), or None if the fit ran to 0 or infinity."""
        best = fit.fit_critical_batch(self.fitted)
        smallest_batch = self.fitted[0].batch
        lower_end_of_search = smallest_batch / fit.SEARCH_FACTOR
        return best if lower_end_of_search < best < math.inf else None

    @property
    def critical_batch_limits(self) -> tuple[float | None, float | None]:
        """The ends of the critical batch's interval. An end is None where the runs set no limit."""
        half_width = self._half_width(self._squared_errors(), len(self.fitted) - FITTED_PARAMETERS)
        return fit.critical_batch_limits(self.fitted, half_width)

    @property
    def misfit(self) -> float:
        """The standard deviation of the relative errors about the fitted law."""
        return math.sqrt(self._squared_errors() / max(1, len(self.fitted) - FITTED_PARAMETERS))

    @property
    def omits_small_batches(self) -> bool:
        """Whether small batch sizes that reached the target were left out of the fit."""
        return self.fitted[0].batch > self._reached[0].batch

    @property
    def reached_range(self) -> tuple[int, int]:
        """The smallest and the largest batch size whose runs reached the target."""
        return self._reached[0].batch, self._reached[-1].batch

    @property
    def unreached_from(self) -> float:
        """The smallest batch size that missed the target and is above all that reached it. Infinite if none is."""
        largest = self._reached[-1].batch
        return min((level.batch for level in self.levels if level.batch > largest), default=math.inf)

    def covers(self, batch: float) -> bool:
        """Return whether the batch size lies within the range of those whose runs reached the target."""
        smallest, largest = self.reached_range
        return smallest <= batch <= largest

    def work(self, batch: float) -> tuple[float, Interval]:
        """Return the samples or epochs that a typical run needs to reach the target at that batch, and the interval."""
        work = _predict(self._usable_levels, batch)
        low, high = self._interval(work, self._weights(batch), _drift_variance(self._reached, batch))
        largest = self._usable_levels[-1].batch
        if batch > largest and self._ends_rising():
            # The work was still rising at the largest measured size, so a larger batch cannot need less.
            _, interval_at_largest = self.work(largest)
            low_at_largest, _ = interval_at_largest
            low = max(low, low_at_largest)
        return work, (low, high)

    def ratio(self, batch: float, baseline: float) -> tuple[float, Interval]:
        """Return the work to reach the target at `batch` over that at the batch size `baseline`, and its interval."""
        if batch < baseline:  # The rest assumes that `batch` is the larger, so swap them and invert the result.
            inverse, (low, high) = self.ratio(baseline, batch)
            return 1 / inverse, (1 / high, 1 / low)
        ratio = _predict(self._usable_levels, batch) / _predict(self._usable_levels, baseline)
        variance = _drift_variance(self._reached, batch) + _drift_variance(self._reached, baseline)
        variance *= min(1.0, math.log2(batch / baseline))  # Sizes within a doubling of each other drift alike.
        low, high = self._interval(ratio, self._weights(batch) - self._weights(baseline), variance)
        extrapolated_from = max(baseline, self._usable_levels[-1].batch)
        if batch > extrapolated_from and self._ends_rising():
            # The work was still rising at the largest measured size, so a larger batch cannot need less.
            _, earlier_interval = self.ratio(extrapolated_from, baseline)
            earlier_low, _ = earlier_interval
            low = max(low, earlier_low)
        return ratio, (low, high)

    def _ends_rising(self) -> bool:
        """Return whether the largest measured batch size needs more work than the one before it."""
        return self._usable_levels[-1].work > self._usable_levels[-2].work

    def _weights(self, batch: float) -> NDArray[np.float64]:
        """Return the weight of each batch size that reached the target, when the work at `batch` is interpolated."""
        batches = [level.batch for level in self._reached]
        # Interpolating values that are 1 at one size and 0 at all others gives that size's weight.
        return np.array([np.interp(batch, batches, row) for row in np.eye(len(batches))])

    def _interval(self, value: float, weights: NDArray[np.float64], drift_variance: float) -> Interval:
        """Return the interval about a predicted value, from the noise between seeds and the drift from the law.

        `weights` says how much the value depends on each measured batch size. `drift_variance` is in units of the
        variance of one doubling.
        """
        noise_variance = sum(weight**2 / level.runs for weight, level in zip(weights, self._reached, strict=True))
        half_width = math.sqrt(self._seed_noise**2 * noise_variance + self._drift**2 * drift_variance)
        return value / math.exp(half_width), value * math.exp(half_width)

    def _half_width(self, sum_of_squares: float, degrees_of_freedom: int) -> float:
        """Return the half-width of Student's t interval for a new error, given the sum of squares of earlier ones.

        A few errors can be small by chance, so PRIOR_COUNT errors of a usual size are added to them first.
        """
        sum_of_squares += PRIOR_COUNT * self._prior_error**2
        degrees_of_freedom += PRIOR_COUNT
        quantile = float(stdtrit(degrees_of_freedom, (1 + CONFIDENCE) / 2))
        return quantile * math.sqrt(sum_of_squares / degrees_of_freedom)

    def _squared_errors(self) -> float:
        """Return the sum of the squared relative errors of the fitted law, at the batch sizes that it was fitted to."""
        return fit.squared_errors(self.fitted, fit.fit_critical_batch(self.fitted))


def _predict(levels: Sequence[Level], batch: float) -> float:
    """Return the work to reach the target at that batch size, from the levels: the measured work by batch size.

    Between two levels it is interpolated. Outside them, the nearest level's work is scaled by the fitted law.
    """
    if levels[0].batch <= batch <= levels[-1].batch:
        return float(np.interp(batch, [level.batch for level in levels], [level.work for level in levels]))
    nearest = levels[0] if batch < levels[0].batch else levels[-1]
    critical_batch = fit.fit_critical_batch(fit.without_small_batches(levels))
    return nearest.work * fit.growth(critical_batch, batch, nearest.batch)


def _drift_variance(levels: Sequence[Level], batch: float) -> float:
    """Return the variance of a prediction at `batch`, which grows with its distance from the batch sizes in `levels`.

    The error is modelled as a random walk over the doublings of the batch, which is zero at each of those sizes. The
    unit is the variance of one doubling.
    """
    positions = [math.log2(level.batch) for level in levels]
    position = math.log2(batch)
    if positions[0] < position < positions[-1]:
        index = bisect.bisect(positions, position)
        below = position - positions[index - 1]
        above = positions[index] - position
        return below * above / (below + above)  # A Brownian bridge.
    distance = min(abs(position - positions[0]), abs(position - positions[-1]))
    span = positions[-1] - positions[0]
    return distance + distance**2 / span  # The second term is the error of a trend that was fitted over that span.


def _backtest_errors(levels: Sequence[Level]) -> list[float]:
    """Predict the work at each batch size from the smaller ones, and return the errors.

    They are logarithms, scaled to the error of a prediction over one doubling.
    """
    errors = []
    for index in range(2, len(levels)):
        smaller = levels[:index]  # A prediction needs at least two.
        hidden = levels[index]
        error = math.log(_predict(smaller, hidden.batch) / hidden.work)
        errors.append(error / math.sqrt(_drift_variance(smaller, hidden.batch)))
    return errors
