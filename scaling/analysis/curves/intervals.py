"""95% intervals. The unit is the launch, since the steps of one launch are correlated.

Noise in a rate is proportional to it and a speedup is a ratio, so the work is done on logarithms.
"""

import math
import statistics
from collections.abc import Sequence

from scipy.special import stdtrit

from scaling.analysis.curves.summary import Interval

LEVEL = 0.95


def typical(rates: Sequence[float]) -> float:
    """The geometric mean: the one mean for which rates and times give the same speedup."""
    return rates[0] if len(rates) == 1 else statistics.geometric_mean(rates)


def rate_interval(rates: Sequence[float]) -> Interval | None:
    """Student's t. One launch gives no interval."""
    if len(rates) < 2:
        return None
    return _around(typical(rates), _variance_of_mean(rates), len(rates) - 1)


def ratio_interval(rates: Sequence[float], baseline_rates: Sequence[float]) -> Interval | None:
    """Welch's t, which carries the baseline's noise too and doesn't take the two to be equally noisy."""
    if min(len(rates), len(baseline_rates)) < 2:
        return None
    ratio = typical(rates) / typical(baseline_rates)
    ours, theirs = _variance_of_mean(rates), _variance_of_mean(baseline_rates)
    if ours + theirs == 0:
        return ratio, ratio
    share = ours / (ours + theirs)
    degrees_of_freedom = 1 / (share**2 / (len(rates) - 1) + (1 - share) ** 2 / (len(baseline_rates) - 1))
    return _around(ratio, ours + theirs, degrees_of_freedom)


def scaled(interval: Interval | None, factor: float) -> Interval | None:
    return None if interval is None else (interval[0] * factor, interval[1] * factor)


def _variance_of_mean(rates: Sequence[float]) -> float:
    return statistics.variance([math.log(rate) for rate in rates]) / len(rates)


def _around(centre: float, variance: float, degrees_of_freedom: float) -> Interval:
    reach = float(stdtrit(degrees_of_freedom, (1 + LEVEL) / 2)) * math.sqrt(variance)
    factor = math.exp(min(reach, 200))  # finite even for absurd repeats, so that it can be written as JSON
    return centre / factor, centre * factor
