"""The 90% interval of a predicted cost, from how well the law predicts the series' own counts."""

import itertools
import math
from typing import NamedTuple

import numpy as np

from scaling.analysis.forecast import law
from scaling.analysis.forecast.law import Observation, Series

LEVEL = 0.9
# Errors are logarithms, for one doubling. These two are added to a series' own, since a few back-tests can be lucky.
PRIOR_ERROR_IN_A_NODE = 0.1  # Its cores, memory or disk can run out with no warning.
PRIOR_ERROR_ACROSS_NODES = 0.04
MARGIN_BETWEEN = 0.06  # for each doubling from the nearest count, between two that were measured


class Range(NamedTuple):
    """A prediction between the ends of its interval."""

    low: float
    likely: float
    high: float


class Calibration(NamedTuple):
    """What `scripts/benchmark clusters` fits to published series, so that intervals hold at LEVEL."""

    below: float  # the margin on the side of a lower cost, in expected errors
    above: float  # likewise for a higher cost
    second_node: float  # the factor by which a second node may raise the cost


CALIBRATED = Calibration(below=1.05, above=2.71, second_node=1.88)


def cost_range(series: Series, gpus: int, calibration: Calibration = CALIBRATED) -> Range:
    """Return the cost (1 / efficiency) at any GPU count from the baseline on, with its 90% interval.

    Up to the largest measured count it is interpolated. Past that it is extrapolated, and `calibration` turns the
    expected error into a margin on each side.
    """
    if gpus <= series.last.gpus:
        return _interpolate(series, gpus, calibration)
    likely = law.extrapolate(series, gpus)
    error = expected_error(series, gpus)
    low = likely / math.exp(math.hypot(calibration.below * error, series.last.noise))
    high = likely * math.exp(math.hypot(calibration.above * error, series.last.noise))
    if may_reach_a_second_node(series, gpus):
        high = max(high, calibration.second_node * likely)
    return Range(low, likely, high)


def expected_error(series: Series, gpus: int) -> float:
    """Return the typical error, as a logarithm, of the cost (1 / efficiency) that is extrapolated to that GPU count.

    Each measured count is predicted from the smaller ones, as a back-test. The errors, each scaled to one doubling, are
    pooled with a prior error as a root mean square. That is then scaled to the distance from the last count to `gpus`.
    """
    prior = PRIOR_ERROR_IN_A_NODE if series.may_fit_one_node(gpus) else PRIOR_ERROR_ACROSS_NODES
    squares = prior**2
    weights = 0.0
    for previous, hidden in itertools.pairwise(series.observations):
        predicted = law.extrapolate(series.up_to(previous.gpus), hidden.gpus)
        error = math.log(hidden.cost / predicted) / _error_growth(previous.gpus, hidden.gpus)
        weight = hidden.gpus / series.last.gpus  # It halves with each doubling below the largest count.
        squares += weight * error**2
        weights += weight
    error_per_doubling = math.sqrt(squares / max(1.0, weights))
    return error_per_doubling * _error_growth(series.last.gpus, gpus)


def may_reach_a_second_node(series: Series, gpus: int) -> bool:
    """Return whether that count may be the first on several nodes, in a series that does not give a node's size."""
    node_size_is_known = series.gpus_per_node or law.node_size_at_jump(series)
    if node_size_is_known or series.spans_nodes(series.last.gpus):
        return False
    return any(series.last.gpus <= size < gpus for size in law.COMMON_NODE_SIZES)


def _error_growth(start: int, end: int) -> float:
    """Return the factor by which the error of a prediction from `start` to `end` GPUs exceeds that of one doubling.

    Half of one doubling's variance is a run's own noise, which stays. The other half grows with the doublings.
    """
    return math.sqrt((1 + math.log2(end / start)) / 2)


def _interpolate(series: Series, gpus: int, calibration: Calibration) -> Range:
    """Return the cost (1 / efficiency) at a GPU count between two measured ones, with its interval.

    The interval spans both neighbours' costs, since the whole change between them may come at either end.
    """
    below = series.up_to(gpus).last
    above = next(observation for observation in series.observations if observation.gpus >= gpus)
    lower_cost, higher_cost = sorted([below.cost, above.cost])
    cost = Range(lower_cost, _between(below, above, gpus), higher_cost)
    if series.spans_nodes(above.gpus) and not series.spans_nodes(below.gpus):
        cost = _beside_node_boundary(cost, series, gpus, above, calibration)
    doublings = min(math.log2(gpus / below.gpus), math.log2(above.gpus / gpus))
    margin = math.exp(math.hypot(MARGIN_BETWEEN * doublings, max(below.noise, above.noise)))
    return Range(cost.low / margin, cost.likely, cost.high * margin)


def _beside_node_boundary(
    interpolated: Range, series: Series, gpus: int, above: Observation, calibration: Calibration
) -> Range:
    """Correct an interpolated cost whose smaller neighbour ran on one node, and whose larger, `above`, on several."""
    if series.spans_nodes(gpus):
        if series.scaling == "strong":  # The network's cost grows with the count, which interpolation follows.
            return interpolated
        return interpolated._replace(likely=above.cost)  # The network's whole cost comes with the second node.
    single_node_series = series.up_to(gpus)
    if len(single_node_series.observations) == 1:  # It has no trend.
        return interpolated
    trend = cost_range(single_node_series, gpus, calibration)
    likely = float(np.clip(trend.likely, interpolated.low, interpolated.high))
    high = float(np.clip(trend.high, likely, interpolated.high))
    return Range(interpolated.low, likely, high)


def _between(below: Observation, above: Observation, gpus: int) -> float:
    """Return the cost on the straight line between two counts, with both axes logarithmic."""
    return math.exp(np.interp(math.log(gpus), np.log([below.gpus, above.gpus]), np.log([below.cost, above.cost])))
