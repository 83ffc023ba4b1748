"""A count's cost, from the costs of other counts and the size of a node.

Cost is the GPU time that a sample takes, over the baseline's: 1 / efficiency. It grows within a node, as ranks compete
for the host. It jumps at the second node, by an amount that nothing within a node shows. After that, only the part of
it that is spent on the network grows, and slowly: a ring sends no more with more ranks, and a tree is only as deep as
the logarithm of their number.
"""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from scaling.analysis.curves.summary import Point

USUAL_NODES = (4, 8)  # sizes, where none is known
MARGIN_BETWEEN = 0.06  # for each doubling from the nearest count, between two that were measured
LEAST_SHARE = 0.3  # even a step without overhead may come out faster


class Range(NamedTuple):
    least: float
    likely: float
    most: float

    def covering(self, *others: "Range") -> "Range":
        return Range(min(one.least for one in (self, *others)), self.likely, max(one.most for one in (self, *others)))


class Calibration(NamedTuple):
    """`scripts/benchmark clusters` fits these to real clusters. Margins are logarithms, for one doubling."""

    slower: tuple[float, float]  # within a node, and across nodes
    faster: tuple[float, float]  # likewise, for each share of overhead in the step
    boundary: float  # the factor by which a second node may raise the cost


CALIBRATED = Calibration((0.34, 0.4), (0.42, 0.36), 1.86)


class Seen(NamedTuple):
    """A count that was measured."""

    gpus: int
    cost: float
    nodes: int | None = None
    wait: float | None = None  # the part of the cost that was measured as waiting for the all-reduce
    noise: float = 0.0  # how far the cost may be off, as a logarithm

    def is_across(self, per_node: int | None) -> bool:
        return self.nodes > 1 if self.nodes else self.gpus > (per_node or math.inf)


def seen_at(point: Point) -> Seen:
    wait = sum(point.waits_s.values()) / point.step_s / point.efficiency if point.waits_s and point.step_s else None
    return Seen(point.gpus, 1 / point.efficiency, point.nodes, wait, noise(point))


def cost(
    seen: Sequence[Seen], gpus: int, per_node: int | None, strong: bool = False, fit: Calibration = CALIBRATED
) -> Range | None:
    """For two counts or more, from the baseline on. None for a second node, where none was measured."""
    if per_node:
        return _knowing_nodes(seen, gpus, per_node, strong, fit)
    assumed = assumed_node(seen, fit)
    ranges = {size: _knowing_nodes(seen, gpus, size, strong, fit) for size in (None, *USUAL_NODES)}
    found = (ranges[assumed] or ranges[None] or Range(1, 1, 1)).covering(*filter(None, ranges.values()))
    if assumed and (one_node := ranges[None]) and not _jumps(seen, assumed, fit):  # then either may be so
        found = found._replace(likely=math.sqrt(found.likely * one_node.likely))
    return allowing_a_boundary(found, fit) if may_cross(seen, gpus) else found


def assumed_node(seen: Sequence[Seen], fit: Calibration = CALIBRATED) -> int | None:
    """The smaller usual size, if the cost jumps after it. Else the larger, if any count is past it. Else one node."""
    small, large = USUAL_NODES
    if not (unplaced := [one for one in seen if not one.nodes]):
        return None
    return small if _jumps(seen, small, fit) else large if unplaced[-1].gpus > large else None


def _jumps(seen: Sequence[Seen], size: int, fit: Calibration) -> bool:
    before, after = [one for one in seen if one.gpus <= size], [s for s in seen if s.gpus > size and not s.nodes]
    return len(before) > 1 and bool(after) and after[0].cost > _within(before, after[0].gpus, False, fit).most


def may_cross(seen: Sequence[Seen], gpus: int) -> bool:
    """Whether a node may end before that count, with nothing measured past it."""
    return any(gpus > size and not seen[-1].is_across(size) for size in USUAL_NODES) and gpus > seen[-1].gpus


def allowing_a_boundary(found: Range, fit: Calibration = CALIBRATED) -> Range:
    return found._replace(most=max(found.most, fit.boundary * found.likely))


def with_margins(
    likely: float, share: float, doublings: float, across: bool, noise: float = 0.0, fit: Calibration = CALIBRATED
) -> Range:
    """`share` is the overhead in `likely`. Anything may get slower, but only overhead can fall away."""
    reach = math.sqrt((1 + abs(doublings)) / 2)  # a run has its own noise, however near it is
    faster, slower = fit.faster[across] * (LEAST_SHARE + max(0.0, share)) * reach, fit.slower[across] * reach
    return Range(likely / math.exp(math.hypot(faster, noise)), likely, likely * math.exp(math.hypot(slower, noise)))


def growth(gpus: int, largest: int, baseline: int) -> tuple[float, float]:
    """By how much the overhead at `largest` has grown at `gpus`: slowly, and by Amdahl's law."""
    return math.log(gpus / baseline) / math.log(largest / baseline), (gpus - baseline) / (largest - baseline)


def noise(point: Point) -> float:
    """How far the point's speedup reaches, as a logarithm. 0 where that is not known."""
    return math.log(point.speedup_ci[1] / point.speedup) if point.speedup_ci else 0.0


def serial_fraction(points: Sequence[Point]) -> float | None:
    """Amdahl's, of the baseline's work, by least squares on the overheads."""
    more = np.array([point.gpus / points[0].gpus - 1 for point in points])
    overheads = np.array([1 / point.efficiency - 1 for point in points])
    return min(1.0, max(0.0, float(more @ overheads / (more @ more)))) if len(points) > 1 else None


def _knowing_nodes(
    seen: Sequence[Seen], gpus: int, per_node: int | None, strong: bool, fit: Calibration
) -> Range | None:
    inside, across = ([one for one in seen if one.is_across(per_node) == kind] for kind in (False, True))
    spans = gpus > (per_node or math.inf) or not inside
    if not (alike := across if spans else inside):
        return None
    if alike[0].gpus <= gpus <= alike[-1].gpus:
        return _between(alike, gpus)
    if not spans and len(inside) == 1:  # only the baseline
        return _between(seen, gpus) if gpus < seen[-1].gpus else _across(inside, across, gpus, strong, fit)
    found = _across(inside, across, gpus, strong, fit) if spans else _within(inside, gpus, strong, fit)
    peak, last = max(alike, key=lambda one: one.gpus / one.cost), alike[-1]
    if gpus > last.gpus > peak.gpus:  # where more GPUs made it slower, still more are not expected to help
        flat = last.cost * gpus / last.gpus
        found = with_margins(max(found.likely, flat), 0, math.log2(gpus / last.gpus), spans, 0, fit).covering(found)
    return found


def _between(seen: Sequence[Seen], gpus: int) -> Range:
    """The whole change between two counts may come at either end."""
    below, above = [one for one in seen if one.gpus <= gpus][-1], next(one for one in seen if one.gpus >= gpus)
    likely = math.exp(np.interp(math.log(gpus), *np.log([[one.gpus, one.cost] for one in seen]).T))
    doublings = min(math.log2(gpus / below.gpus), math.log2(above.gpus / gpus))
    margin = math.exp(math.hypot(MARGIN_BETWEEN * doublings, max(below.noise, above.noise)))
    return Range(min(below.cost, above.cost) / margin, likely, max(below.cost, above.cost) * margin)


def _within(inside: Sequence[Seen], gpus: int, strong: bool, fit: Calibration) -> Range:
    """A measured wait grows with the logarithm of the count. Other overhead grows midway between that and Amdahl's."""
    first, last = inside[0], inside[-1]
    slow, fast = growth(gpus, last.gpus, first.gpus)
    overhead, wait = last.cost - min(one.cost for one in inside), last.wait or 0.0
    rest = max(0.0, overhead - wait)
    waited = last.cost + wait * ((fast if strong else slow) - 1)
    likely = math.sqrt((waited + rest * ((fast if strong else slow) - 1)) * (waited + rest * (fast - 1)))
    share, doublings = 1 - (last.cost - overhead) / likely, math.log2(gpus / last.gpus)
    return _never_a_gain(with_margins(likely, share, doublings, False, last.noise, fit))


def _across(inside: Sequence[Seen], across: Sequence[Seen], gpus: int, strong: bool, fit: Calibration) -> Range:
    """Each count on several nodes gives a prediction, and the nearer ones weigh more."""
    first, last = across[0], across[-1]
    if inside:  # under strong scaling, a step's fixed costs grow with the count too
        own = min(one.cost for one in inside) if strong else inside[-1].cost
    else:  # from how the cost has grown since the baseline
        since = _network_growth(first.gpus, last.gpus, float(strong))
        own = first.cost - min(first.cost, max(0.0, last.cost - first.cost) / max(1e-9, since - 1))
    parts = [max(0.0, one.cost - own if one.wait is None or strong else one.wait) for one in across]
    exponent = 1.0 if strong else _steady_exponent(across, parts)
    grown = [_network_growth(one.gpus, gpus, exponent) for one in across]
    logs = [math.log(one.cost + part * (more - 1)) for one, part, more in zip(across, parts, grown, strict=True)]
    distances = [abs(math.log2(gpus / one.gpus)) for one in across]
    mean = float(np.average(logs, weights=np.exp2(np.negative(distances))))
    nearest = int(np.argmin(distances))
    likely, doubt = math.exp(mean), math.hypot(across[nearest].noise, logs[nearest] - mean)
    share = 1 - own / likely
    return _never_a_gain(with_margins(likely, share, distances[nearest], True, doubt, fit))


def _network_growth(then: int, now: int, exponent: float) -> float:
    tree, power = math.log2(max(2, now)) / math.log2(max(2, then)), float((now / then) ** exponent)
    return max(tree, power) if now > then else min(tree, power)


def _steady_exponent(across: Sequence[Seen], parts: Sequence[float]) -> float:
    """By which the network's part has grown from each count to the next, as it does when batches shrink."""
    if len(across) < 3 or min(parts) <= 0:
        return 0.0
    pairs = itertools.pairwise(zip(across, parts, strict=True))
    return min(1.0, *(math.log(now / then) / math.log(b.gpus / a.gpus) for (a, then), (b, now) in pairs))


def _never_a_gain(found: Range) -> Range:
    """Nobody should pay on the strength of a superlinear gain."""
    return Range(found.least, max(1.0, found.likely), max(1.0, found.most))
