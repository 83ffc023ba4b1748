"""The scaling law: the likely cost of a sample at one count, from its costs at other counts.

The cost is the GPU time that a sample takes, over the baseline's. That is 1 / efficiency. Past the largest count:

    cost(n) = cost(largest) + slope * (n^power - largest^power)

A power of 0 stands for the logarithm. `scripts/benchmark clusters` shows what leaving out each further rule costs.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq

from scaling.analysis.curves.summary import Point

COMMON_NODE_SIZES = (4, 8)  # for a series that does not say
JUMP = 1.2  # The cost jumps if it rises by this factor more than it did from the count before.
MIN_STRONG_POWER = 1.0  # A step's fixed costs are paid by every GPU, as in Amdahl's law.
MAX_POWER = 2.0  # Those costs may themselves grow in proportion to the count, as a ring's latency does.
UNSTATED_POWER = 0.5  # midway between weak and strong scaling


@dataclass(frozen=True)
class Observation:
    """The cost at a count that was measured."""

    gpus: int
    cost: float
    nodes: int | None = None
    noise: float = 0.0  # how far the cost may be off, as a logarithm


@dataclass(frozen=True)
class Series:
    """The costs of one workload, by count and with the baseline first."""

    observations: Sequence[Observation]
    gpus_per_node: int | None = None
    scaling: str | None = None  # "weak" or "strong", if that is known

    @property
    def last(self) -> Observation:
        return self.observations[-1]

    def up_to(self, gpus: int) -> "Series":
        """Return the series without its counts above `gpus`."""
        kept = [observation for observation in self.observations if observation.gpus <= gpus]
        return Series(kept, self.gpus_per_node, self.scaling)

    def spans_nodes(self, gpus: int) -> bool:
        """Return whether that count is known to need several nodes."""
        for observation in self.observations:
            if observation.gpus == gpus and observation.nodes:
                return observation.nodes > 1
        return self.gpus_per_node is not None and gpus > self.gpus_per_node

    def may_fit_one_node(self, gpus: int) -> bool:
        """Return whether that count may fit into one node. A node of unknown size may have the largest common one."""
        return not self.spans_nodes(gpus) and gpus <= (self.gpus_per_node or max(COMMON_NODE_SIZES))


def observe(point: Point) -> Observation:
    """Return a point's cost (1 / efficiency). Its noise is the logarithmic half-width of the speedup's interval."""
    noise = math.log(point.speedup_ci[1] / point.speedup) if point.speedup_ci else 0.0
    return Observation(point.gpus, 1 / point.efficiency, point.nodes, noise)


def extrapolate(series: Series, gpus: int) -> float:
    """Return the likely cost (1 / efficiency) at a GPU count past the series' largest one.

    The cost grows with a power of the count, and is kept above two lower limits. With only one measured count there is
    no trend, so the cost stays as it is.
    """
    last = series.last
    if len(series.observations) == 1:
        return last.cost
    power = _power(series)
    cost = last.cost + _slope(series, power) * _growth(last.gpus, gpus, power)
    return max(cost, _cost_after_a_single_gain(series), _cost_after_a_downturn(series, gpus))


def node_size_at_jump(series: Series) -> int | None:
    """Return the number of GPUs in a node if the cost (1 / efficiency) jumps at the first count past it, or else None.

    A jump is a rise more than JUMP times the rise before it. If the series does not give the size of a node, each of
    the common sizes is tried.
    """
    observations = series.observations
    node_sizes = [series.gpus_per_node] if series.gpus_per_node else COMMON_NODE_SIZES
    for size in node_sizes:
        inside = [observation.cost for observation in observations if observation.gpus <= size]
        has_counts_on_both_sides = 0 < len(inside) < len(observations)
        if not has_counts_on_both_sides:
            continue
        first_outside = observations[len(inside)]
        rise = first_outside.cost / inside[-1]
        rise_before = inside[-1] / inside[-2] if len(inside) > 1 else 1.0
        if rise > JUMP * max(1.0, rise_before):
            return size
    return None


def serial_fraction(points: Sequence[Point]) -> float | None:
    """Return Amdahl's serial fraction of the baseline's work, by least squares on the overheads.

    By Amdahl's law, the overhead 1 / efficiency - 1 is that fraction times (GPUs / baseline GPUs - 1). Return None if
    there is only one point.
    """
    if len(points) == 1:
        return None
    added_gpus = np.array([point.gpus / points[0].gpus - 1 for point in points])
    overheads = np.array([1 / point.efficiency - 1 for point in points])
    return float(np.clip(added_gpus @ overheads / (added_gpus @ added_gpus), 0.0, 1.0))


def _growth(start: int, end: int, power: float) -> float:
    """Return (end^power - start^power) / power or, for a power of 0, its limit log(end / start)."""
    logarithm = math.log(end / start)
    if power == 0:
        return logarithm
    return float(start**power * math.expm1(power * logarithm) / power)


def _slope(series: Series, power: float) -> float:
    """Return the slope with which to extrapolate the cost (1 / efficiency), against the axis gpus^power / power.

    As a rule it is the geometric mean of two slopes. The overall slope resists noise, and the recent one, between the
    last two counts, follows a curve that bends.
    """
    first = series.observations[0]
    previous, last = series.observations[-2:]
    overhead = last.cost - min(observation.cost for observation in series.observations)
    overall_slope = overhead / _growth(first.gpus, last.gpus, power)
    if _ends_in_a_jump(series):
        # The network adds a fixed time to each step. Its share grows further only if the steps get shorter, as they do
        # under strong scaling.
        return overall_slope if series.scaling == "strong" else 0.0
    # The sign is dropped, since a cost that fell shows a noisy series rather than a flat one.
    recent_slope = abs(last.cost - previous.cost) / _growth(previous.gpus, last.gpus, power)
    if series.scaling == "strong":  # The power was fitted to the last counts, so the slope is theirs too.
        return recent_slope
    return math.sqrt(overall_slope * recent_slope)


def _ends_in_a_jump(series: Series) -> bool:
    """Return whether the series' largest count is its first on several nodes, and the cost jumps there."""
    size = node_size_at_jump(series)
    return size is not None and series.observations[-2].gpus <= size


def _power(series: Series) -> float:
    """Return the exponent p with which the cost (1 / efficiency) grows as gpus^p. 0 stands for log(gpus)."""
    if series.scaling == "weak":
        return 0.0  # A ring sends no more with more ranks, and a tree's depth is the logarithm of their number.
    if series.scaling != "strong":
        return _power_of_unstated_scaling(series)
    if _ends_in_a_jump(series):  # The one-off jump to a second node would make a fitted power too steep.
        return MIN_STRONG_POWER
    return max(MIN_STRONG_POWER, _fitted_power(series.observations))


def _power_of_unstated_scaling(series: Series) -> float:
    """Return the exponent p with which the cost (1 / efficiency) grows as gpus^p, if the kind of scaling is unknown.

    It is UNSTATED_POWER if all counts may fit into one node. Otherwise it is fitted to the last three counts on several
    nodes. With more than three, the fit is repeated without the last count and the smaller exponent is taken, so that
    one bad count cannot make it steep.
    """
    across = [observation for observation in series.observations if not series.may_fit_one_node(observation.gpus)]
    if not across:
        return UNSTATED_POWER
    if len(across) <= 3:
        return _fitted_power(across)
    return min(_fitted_power(across), _fitted_power(across[:-1]))


def _fitted_power(observations: Sequence[Observation]) -> float:
    """Return the power p, from 0 to MAX_POWER, for which a + b * gpus^p best fits the last three costs.

    Return 0, which stands for the logarithm, if there are fewer than three or they do not rise.
    """
    if len(observations) < 3:
        return 0.0
    first, second, third = observations[-3:]
    if not first.cost < second.cost < third.cost:
        return 0.0
    acceleration = (third.cost - second.cost) / (second.cost - first.cost)

    def excess(power: float) -> float:
        """Return by how much the ratio of the two rises under that power exceeds the measured ratio."""
        return _growth(second.gpus, third.gpus, power) / _growth(first.gpus, second.gpus, power) - acceleration

    if excess(0.0) >= 0:
        return 0.0
    if excess(MAX_POWER) <= 0:
        return MAX_POWER
    return float(brentq(excess, 0.0, MAX_POWER))


def _cost_after_a_single_gain(series: Series) -> float:
    """Return the lowest cost (1 / efficiency) that may be predicted: 1 as a rule, or 0 for no limit.

    A cost below 1 is a superlinear speedup. At the last measured count alone it may be noise, so it is extrapolated
    only if the count before the last was superlinear.
    """
    before_last = series.observations[-2]
    was_superlinear = before_last.cost < 1
    return 0.0 if was_superlinear else 1.0


def _cost_after_a_downturn(series: Series, gpus: int) -> float:
    """Return a lower limit for the cost (1 / efficiency) on `gpus`, if the last measured count lowered the throughput.

    The limit keeps the throughput, which is gpus / cost, from rising again. Return 0, for no limit, if the throughput
    rose, or if it fell only with the step to a second node.
    """
    previous, last = series.observations[-2:]
    has_turned_down = last.gpus / last.cost < previous.gpus / previous.cost
    has_left_the_node = series.spans_nodes(last.gpus) and not series.spans_nodes(previous.gpus)
    if not has_turned_down:
        return 0.0
    if has_left_the_node or _ends_in_a_jump(series):  # The second node's cost is paid once, so the fall need not last.
        return 0.0
    return last.cost * gpus / last.gpus
