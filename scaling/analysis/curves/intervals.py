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
    return _around(typical(rates), difference_reach(_logs(rates), [0.0, 0.0])) if len(rates) > 1 else None


def ratio_interval(rates: Sequence[float], baseline_rates: Sequence[float]) -> Interval | None:
    if min(len(rates), len(baseline_rates)) < 2:
        return None
    return _around(typical(rates) / typical(baseline_rates), difference_reach(_logs(rates), _logs(baseline_rates)))


def difference_reach(values: Sequence[float], baseline: Sequence[float]) -> float:
    """Half of Welch's interval, which carries the baseline's noise too and doesn't take the two to be equally noisy."""
    ours, theirs = (statistics.variance(sample) / len(sample) for sample in (values, baseline))
    if ours + theirs == 0:
        return 0.0
    share = ours / (ours + theirs)
    degrees_of_freedom = 1 / (share**2 / (len(values) - 1) + (1 - share) ** 2 / (len(baseline) - 1))
    return float(stdtrit(degrees_of_freedom, (1 + LEVEL) / 2)) * math.sqrt(ours + theirs)


def scaled(interval: Interval | None, factor: float) -> Interval | None:
    return None if interval is None else (interval[0] * factor, interval[1] * factor)


def _logs(rates: Sequence[float]) -> list[float]:
    return [math.log(rate) for rate in rates]


def _around(centre: float, reach: float) -> Interval:
    factor = math.exp(min(reach, 200))  # finite even for absurd repeats, so that it can be written as JSON
    return centre / factor, centre * factor
