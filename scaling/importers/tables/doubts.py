"""Signs that a timing table's figures are not what they were taken for, each with the flags that settle it."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from scaling.errors import UsageError
from scaling.importers.tables import relations
from scaling.importers.tables.advice import choices, column_flags
from scaling.importers.tables.headers import RATIOS, names_all_gpus, words_of
from scaling.importers.tables.values import Column, read_values

AGREEMENT = 0.1  # between a table's own speedups and ours. People round both to two digits
CLEAR_RISE = 1.5  # more than a GPU's own rate gains from having company


class Rate(NamedTuple):
    label: str
    gpus: int
    value: float


Rates = dict[int, Rate]  # of one column, by row


def is_about(ratios: Column, figure: Column, figures: Sequence[Column]) -> bool:
    """Return whether it is a speedup or an efficiency whose header names this variant and no other."""
    words = set(words_of(ratios.meaning.variant).split())
    named = [other for other in figures if words <= set(words_of(other.meaning.variant).split())]
    return ratios.role in RATIOS and figure.role not in RATIOS and named == [figure]


def disagreement(ratios: Column, figure: Column, rates: Rates, figures: Sequence[Column], weak: bool) -> str | None:
    """Return the doubt, if the table's own speedups or efficiencies are not those of its rates or times."""
    line = _disagreeing_line(ratios, rates)
    if line is None:
        return None
    answers = {}
    times_count = {index: rate._replace(value=rate.value * rate.gpus) for index, rate in rates.items()}
    if _disagreeing_line(ratios, times_count) is None:
        if figure.role == "samples_per_s":
            answers[column_flags(_names(figures), "samples_per_s_per_gpu")] = "the rate is each GPU's"
        elif "samples" not in figure.role and not weak:
            answers["--scaling weak"] = "each GPU kept its work"
    answers[column_flags([ratios.name], "ignore")] = f"{figure.name!r} is right as it was read"
    only_ratios = column_flags([ratios.name], ratios.role)
    if ratios.role == "efficiency" or figure.stated:  # the figures would still come first
        only_ratios += " " + column_flags(_names(figures), "ignore")
    answers[only_ratios] = f"only {ratios.name!r} is right"
    return f"in line {line}, {ratios.name!r} disagrees with {figure.name!r}: say {choices(answers)}"


def odd_baseline(figure: Column, rates: Rates, figures: Sequence[Column]) -> str | None:
    """Return the doubt, if the speedup on one GPU is not 1 and the user has not vouched for the column."""
    if figure.role != "speedup" or figure.stated:
        return None
    for rate in rates.values():
        if rate.gpus == 1 and abs(rate.value - 1) > AGREEMENT:
            answers = {
                column_flags(_names(figures), "speedup"): "every row is set against the same run",
                column_flags(_names(figures), "ignore"): "not",
            }
            cause = f"the speedup on one GPU is {rate.value:g}, so it may be over something else"
            return f"{cause}: say {choices(answers)}"
    return None


def possibly_per_gpu(
    figures: Sequence[Column], rates: dict[str, Rates], columns: Sequence[Column], counts: Sequence[int]
) -> set[str]:
    """Return the names of the rates that neither the user nor the table shows to be those of all GPUs together."""
    unsure = set()
    for figure in figures:
        if figure.role != "samples_per_s" or figure.stated or names_all_gpus(figure.name):
            continue
        if _rises(rates[figure.name]) or any(relations.is_share_of(other, figure, counts) for other in columns):
            continue
        own_ratios = [column for column in columns if is_about(column, figure, figures)]
        if not any(_confirms_total(ratios, rates[figure.name]) for ratios in own_ratios):
            unsure.add(figure.name)
    if unsure:
        for pair in relations.ratio_columns(columns).values():  # only like figures are divided by each other
            names = set(_names(pair))
            if names <= rates.keys() and not names <= unsure:
                unsure -= names
    return unsure


def per_gpu_advice(figures: Sequence[Column]) -> str:
    """Return the flags that say whose rates these are. They name every variant, since only named ones are read."""
    answers = {
        column_flags(_names(figures), "samples_per_s_per_gpu"): "it is each GPU's",
        column_flags(_names(figures), "samples_per_s"): "it is the total",
    }
    return f"say {choices(answers)}"


def _names(columns: Sequence[Column]) -> list[str]:
    return [column.name for column in columns]


def _rises(rates: Rates) -> bool:
    """Return whether some curve in the column rises as only a total does."""
    curves = defaultdict[str, dict[int, float]](dict)
    for rate in rates.values():
        curves[rate.label][rate.gpus] = rate.value
    return any(max(curve.values()) > CLEAR_RISE * curve[min(curve)] for curve in curves.values())


def _confirms_total(ratios: Column, rates: Rates) -> bool:
    """Return whether the table's own ratios fit the rates as totals, and not as each GPU's."""
    times_count = {index: rate._replace(value=rate.value * rate.gpus) for index, rate in rates.items()}
    return _disagreeing_line(ratios, rates) is None and _disagreeing_line(ratios, times_count) is not None


def _disagreeing_line(ratios: Column, rates: Rates) -> int | None:
    """Return the first line whose ratio does not fit its rate. A column named `scaling` may be either ratio."""
    try:
        values = read_values(ratios)
    except UsageError:
        return None
    index = _disagreeing_row(values, rates, per_gpu=ratios.role == "efficiency")
    if index is None:
        return None
    if "scaling" in ratios.name.lower() and _disagreeing_row(values, rates, per_gpu=True) is None:
        return None
    return ratios.lines[index]


def _disagreeing_row(ratios: Sequence[float | None], rates: Rates, *, per_gpu: bool) -> int | None:
    """Within a curve, a rate divided by its speedup is the same in every row: the baseline's rate."""
    baselines: dict[str, float] = {}
    for index, rate in rates.items():
        if ratios[index] is None and rate.gpus > 1:
            continue
        baseline = rate.value / (ratios[index] or 1)
        if per_gpu:
            baseline /= rate.gpus
        if abs(math.log(baseline / baselines.setdefault(rate.label, baseline))) > AGREEMENT:
            return index
    return None
