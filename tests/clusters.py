"""The law against published step times: its cases, its calibration and its score."""

import dataclasses
import functools
import itertools
import statistics
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from scaling.analysis.curves.imported import summarize_table
from scaling.analysis.forecast import batches, law
from scaling.analysis.forecast.predictions import self_test
from scaling.importers.tables.reader import read_table

GIVEN = ("steps", "steps and sync_s", "steps and sync_s at all batch sizes")
LEFT_OUT = {
    "Its cluster": lambda one, other: one[0] != other[0],
    "Its model": lambda one, other: one[1] != other[1],
    "Its cluster and its model": lambda one, other: one[0] != other[0] and one[1] != other[1],
}
WIDTH = 0.58  # of an interval over its prediction, on average. A wider one would decide little


class Score(NamedTuple):
    error: float
    held: float
    width: float
    cases: int

    def __str__(self):
        return (
            f"median error {self.error:.1%}, {self.held:.1%} held, median width {self.width:.1%} ({self.cases} cases)"
        )


@dataclass(frozen=True)
class Case:
    cluster: str
    model: str
    seen: list
    per_node: int
    gpus: int
    cost: float

    def range(self, fit):
        return law.cost(self.seen, self.gpus, self.per_node, fit=fit)

    def result(self, fit=law.CALIBRATED, with_layout=True):
        """The error of the speedup, whether it held, and its interval's width."""
        unplaced = [one._replace(nodes=None) for one in self.seen]
        least, likely, most = self.range(fit) if with_layout else law.cost(unplaced, self.gpus, None, fit=fit)
        return abs(self.cost / likely - 1), least <= self.cost <= most, likely / least - likely / most


@functools.cache
def curves_in(path):
    return summarize_table(read_table(path)).curves


def cases(shared, given, crossing=False):
    """Each count from those up to a 1.5th to a quarter of it. A first step onto a second node gets no prediction."""
    curves, found = curves_in(shared / "clusters" / "step-times.csv"), []
    for curve in curves:
        model, cluster = curve.series.split(", ")
        per_node = max(one.gpus_per_node or 0 for one in batches.kin_of(curve, curves))
        for last, point in itertools.combinations(curve.points[1:], 2):
            if 1.5 <= point.gpus / last.gpus <= 4 and (crossing or (last.nodes > 1) == (point.nodes > 1)):
                own, *kin = (
                    dataclasses.replace(one, points=[known for known in one.points if known.gpus <= last.gpus])
                    for one in (curve, *(batches.kin_of(curve, curves) if given == GIVEN[2] else ()))
                )
                seen = [one._replace(wait=None) if given == GIVEN[0] else one for one in batches.seen_with(own, kin)]
                found.append(Case(cluster, model, seen, per_node, point.gpus, 1 / point.efficiency))
    return found


def calibrate(cases):
    """Each pair of a cluster and a model weighs the same, however many batch sizes it has."""
    unit = law.Calibration((1, 1), (1, 1), 1)
    kinds = [[case for case in cases if (case.gpus > case.per_node) == across] for across in (False, True)]

    slower, faster = zip(*(_margins(kind, unit) for kind in kinds), strict=True)
    jumps = [next(b.cost / a.cost for a, b in itertools.pairwise(c.seen) if b.nodes > 1) for c in kinds[1]]
    boundary = _quantile(np.array(jumps), kinds[1], 0.75)
    return law.Calibration(slower, faster, boundary)


def calibrations(cases, left_out):
    """For each pair of a cluster and a model, one that has not seen it."""
    pairs = {(case.cluster, case.model) for case in cases}
    keeps = LEFT_OUT[left_out]
    return {pair: calibrate([case for case in cases if keeps(pair, (case.cluster, case.model))]) for pair in pairs}


def score(results):
    errors, held, widths = zip(*results, strict=True)
    return Score(statistics.median(errors), statistics.fmean(held), statistics.median(widths), len(errors))


def smooth_tables(shared):
    """The self-test of each, with no layout given."""
    paths = [
        path for path in sorted((shared / "tables").glob("*.csv")) if not path.name.startswith(("cloud", "lambda"))
    ]
    return [self_test(curves_in(path)[0]) for path in paths]


def _margins(cases, unit):
    """Those that hold the most cases within the width."""
    logs, weights = np.log([[case.cost, *case.range(unit)] for case in cases]), _weights(cases)
    error, below, above = logs[:, 0] - logs[:, 2], logs[:, 2] - logs[:, 1], logs[:, 3] - logs[:, 2]

    def held(margins):
        slower, faster = margins[0] * above, margins[1] * below
        fits = np.average(np.exp(faster) - np.exp(-slower), weights=weights) <= WIDTH
        return fits * np.average((-faster <= error) & (error <= slower), weights=weights), sum(margins)

    return max(itertools.product([step / 50 for step in range(5, 40)], repeat=2), key=held)


def _weights(cases):
    counts = Counter(pairs := [(case.cluster, case.model) for case in cases])
    return np.array([1 / counts[pair] for pair in pairs])


def _quantile(values, cases, share):
    order = np.argsort(values)
    weights = _weights(cases)[order]
    return round(float(values[order][np.searchsorted(np.cumsum(weights) / weights.sum(), share)]), 2)
