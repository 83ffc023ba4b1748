"""95% confidence intervals. Each launch is one observation, since the steps of one launch are correlated.

Noise in a rate is proportional to it and a speedup is a ratio, so the work is done on logarithms.
"""

import math
import statistics
from collections.abc import Sequence

from scipy.special import stdtrit

from scaling.analysis.curves.summary import Interval

LEVEL = 0.95
MAX_LOG_HALF_WIDTH = 200  # It keeps an interval finite even for absurd repeats, so that it can be written as JSON.


def geometric_mean(rates: Sequence[float]) -> float:
    """Return the geometric mean, which is the one mean for which rates and times give the same speedup."""
    return rates[0] if len(rates) == 1 else statistics.geometric_mean(rates)


def rate_interval(rates: Sequence[float]) -> Interval | None:
    """Return Student's 95% t interval for the geometric mean of the rates, or None if there is only one rate."""
    if len(rates) < 2:
        return None
    without_noise = [0.0, 0.0]  # Against such a sample, Welch's interval is Student's.
    return _around(geometric_mean(rates), welch_half_width(_logs(rates), without_noise))


def ratio_interval(rates: Sequence[float], baseline_rates: Sequence[float]) -> Interval | None:
    """Return Welch's 95% interval for the ratio of two geometric means, or None if either is of only one rate."""
    if min(len(rates), len(baseline_rates)) < 2:
        return None
    ratio = geometric_mean(rates) / geometric_mean(baseline_rates)
    return _around(ratio, welch_half_width(_logs(rates), _logs(baseline_rates)))


def welch_half_width(values: Sequence[float], baseline: Sequence[float]) -> float:
    """Return half the width of Welch's 95% t interval for the difference between the means of two samples.

    It includes the noise of both samples, and does not assume that they are equally noisy.
    """
    variance_of_mean = statistics.variance(values) / len(values)
    variance_of_baseline_mean = statistics.variance(baseline) / len(baseline)
    variance = variance_of_mean + variance_of_baseline_mean
    if variance == 0:
        return 0.0
    share = variance_of_mean / variance
    # The Welch-Satterthwaite equation.
    degrees_of_freedom = 1 / (share**2 / (len(values) - 1) + (1 - share) ** 2 / (len(baseline) - 1))
    t_quantile = float(stdtrit(degrees_of_freedom, (1 + LEVEL) / 2))
    return t_quantile * math.sqrt(variance)


def scaled(interval: Interval | None, factor: float) -> Interval | None:
    """Return the interval with both ends multiplied by the factor, or None if there is no interval."""
    if interval is None:
        return None
    low, high = interval
    return low * factor, high * factor


def _logs(rates: Sequence[float]) -> list[float]:
    return [math.log(rate) for rate in rates]


def _around(centre: float, log_half_width: float) -> Interval:
    """Return the interval from centre / factor to centre * factor, where the factor is exp(log_half_width), capped."""
    factor = math.exp(min(log_half_width, MAX_LOG_HALF_WIDTH))
    return centre / factor, centre * factor
