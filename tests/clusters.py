"""The law against published series: its cases, its two rivals, its calibration and its score."""

import csv
import dataclasses
import functools
import itertools
import math
import statistics
import tempfile
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar

from scaling.analysis.curves.imported import summarize_table
from scaling.analysis.curves.summary import Curve
from scaling.analysis.forecast import batches, law, margins
from scaling.analysis.forecast.backtest import up_to
from scaling.analysis.forecast.predictions import predict, series_of
from scaling.analysis.forecast.step_model import WhatIf
from scaling.importers.tables.reader import read_table

TAIL = (1 - margins.LEVEL) / 2


@dataclasses.dataclass(frozen=True)
class Case:
    """One count of a published series, to be predicted from the counts in `curve`."""

    source: str
    workload: str
    curve: Curve
    gpus: int
    speedup: float
    is_largest: bool  # It is the series' largest count, and the only one that is hidden.
    siblings: tuple = ()

    def predict(self, calibration=margins.CALIBRATED):
        return predict(self.curve, self.gpus, WhatIf(), self.siblings, calibration)

    def without(self, *fields):
        """Return the case as a table that does not give those fields of its curve."""
        curve = dataclasses.replace(self.curve, **dict.fromkeys(fields))
        if "gpus_per_node" in fields:
            curve = dataclasses.replace(curve, points=[dataclasses.replace(p, nodes=None) for p in curve.points])
        return dataclasses.replace(self, curve=curve, siblings=())

    @property
    def is_first_on_two_nodes(self):
        return self.curve.points[-1].gpus <= (self.curve.gpus_per_node or 0) < self.gpus


class Score(NamedTuple):
    mean_error: float
    median_error: float
    held: float
    median_width: float
    cases: int


def efficiency_stays(case):
    return case.curve.points[-1].efficiency * case.gpus / case.curve.baseline_gpus


def plain_rule(case):
    """Carry on the rise in cost between the last two counts on the same side of the node boundary.

    It goes by the logarithm of the count, or under strong scaling by a power from 1 to 2 that the last three give.
    """
    per_node = case.curve.gpus_per_node or math.inf
    alike = [point for point in case.curve.points if (point.gpus > per_node) == (case.gpus > per_node)]
    if len(alike) < 2:
        return efficiency_stays(case)
    counts = np.array([point.gpus for point in alike] + [case.gpus], dtype=float)
    costs = np.array([1 / point.efficiency for point in alike])

    def carried_on(x, costs):
        return costs[-1] + max(0, costs[-1] - costs[-2]) * (x[-1] - x[-2]) / (x[-2] - x[-3])

    def misfit(power):
        return abs(carried_on(counts[:-1] ** power, costs[:-1]) - costs[-1])

    x = np.log(counts)
    if case.curve.scaling == "strong":
        x = counts ** (minimize_scalar(misfit, bounds=(1, 2)).x if len(alike) > 2 else 1)
    return case.gpus / case.curve.baseline_gpus / carried_on(x, costs)


def errors_of(rule, cases):
    return [abs(rule(case) / case.speedup - 1) for case in cases]


def score(cases, calibrations):
    """Score each case with the calibration that has not seen its source. Widths are relative to the prediction."""
    errors, held, widths = [], [], []
    for case in cases:
        prediction = case.predict(calibrations[case.source])
        slowest, fastest = prediction.speedup_interval
        errors.append(abs(prediction.speedup / case.speedup - 1))
        held.append(slowest <= case.speedup <= fastest)
        widths.append((fastest - slowest) / prediction.speedup)
    median = statistics.median
    return Score(statistics.fmean(errors), median(errors), statistics.fmean(held), median(widths), len(cases))


def calibrate(cases):
    """Return the margins that leave equal tails outside the intervals."""
    usual = predictable(cases)
    scaled = [_log_error(case) / margins.expected_error(series_of(case.curve), case.gpus) for case in usual]
    # A workload's cases share their runs, so together they weigh only the square root of their number.
    weights = 1 / np.sqrt(_workload_sizes(usual))
    crossing = [case for case in cases if case.is_first_on_two_nodes]
    jumps = [math.exp(_log_error(case)) for case in crossing]
    return margins.Calibration(
        below=-_quantile(scaled, weights, TAIL),
        above=_quantile(scaled, weights, 1 - TAIL),
        # A workload has one jump. Of the counts that may need a second node, about half do.
        second_node=_quantile(jumps, 1 / _workload_sizes(crossing), 1 - 2 * TAIL),
    )


def calibrations_without_each_source(cases):
    sources = {case.source for case in cases}
    return {source: calibrate([case for case in cases if case.source != source]) for source in sources}


def all_cases(shared):
    return [*published_series(shared), *step_times(shared), *smooth_tables(shared)]


def predictable(cases):
    """Leave out first steps onto a second node, which get no prediction."""
    return [case for case in cases if not case.is_first_on_two_nodes]


@functools.cache
def published_series(shared):
    with (shared / "clusters" / "published-series.csv").open() as file:
        rows = list(csv.DictReader(file))
    cases = []
    for (source, name), group in itertools.groupby(rows, lambda row: (row["source"], row["series"])):
        series = list(group)
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "series.csv"
            path.write_text(
                "\n".join(["gpus,samples_per_s", *(f"{row['gpus']},{row['throughput']}" for row in series)])
            )
            (curve,) = _curves_in(path)
        curve = dataclasses.replace(curve, gpus_per_node=int(series[0]["gpus_per_node"]), scaling=series[0]["scaling"])
        cases += _cases_of(curve, source, name)
    return cases


@functools.cache
def step_times(shared, all_batch_sizes=False):
    curves = _curves_in(shared / "clusters" / "step-times.csv")
    cases = []
    for curve in curves:
        workload, cluster = curve.series.split(", ")
        siblings = batches.siblings_of(curve, curves)
        placed = dataclasses.replace(curve, gpus_per_node=max(sibling.gpus_per_node or 0 for sibling in siblings))
        cases += _cases_of(placed, cluster, workload, siblings if all_batch_sizes else ())
    return cases


@functools.cache
def smooth_tables(shared):
    """NVIDIA's are strong scaling, and the others weak. None gives the size of a node."""
    cases = []
    for path in sorted((shared / "tables").glob("*.csv")):
        source = path.name.partition("_")[0]
        if source not in ("cloud", "lambda"):  # The first has no curve, and the second is superlinear.
            curve = dataclasses.replace(_curves_in(path)[0], scaling="strong" if source == "nvidia" else "weak")
            cases += _cases_of(curve, source, path.stem)
    return cases


def _curves_in(path):
    return summarize_table(read_table(path)).curves


def _cases_of(curve, source, workload, siblings=()):
    """Each count from those up to a 1.5th to a quarter of it, and the largest from all the others."""
    cases = []
    for last, hidden in itertools.combinations(curve.points[1:], 2):
        is_largest = last is curve.points[-2]
        if is_largest or 1.5 <= hidden.gpus / last.gpus <= 4:
            known = tuple(up_to(sibling, last.gpus) for sibling in siblings)
            cases.append(
                Case(source, workload, up_to(curve, last.gpus), hidden.gpus, hidden.speedup, is_largest, known)
            )
    return cases


def _log_error(case):
    cost = case.gpus / case.curve.baseline_gpus / case.speedup
    return math.log(cost / law.extrapolate(series_of(case.curve), case.gpus))


def _workload_sizes(cases):
    """Return for each case how many of them have its source and workload."""
    sizes = Counter((case.source, case.workload) for case in cases)
    return np.array([sizes[case.source, case.workload] for case in cases])


def _quantile(values, weights, share):
    order = np.argsort(values)
    index = np.searchsorted(np.cumsum(weights[order]) / weights.sum(), share)
    return round(float(values[order[index]]), 2)
