"""Signs that a timing table's figures are not what they were taken for, each with the flags that settle it."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from scaling.errors import UsageError
from scaling.importers.tables import relations
from scaling.importers.tables.advice import choices, column_flags
from scaling.importers.tables.column import Column, names_of
from scaling.importers.tables.headers import RATIOS, SAMPLE_RATES, names_all_gpus, words_of
from scaling.importers.tables.values import read_values

AGREEMENT = 0.1  # between a table's own speedups and ours. People round both to two digits
CLEAR_RISE = 1.5  # more than a GPU's own rate gains from having company


class Rate(NamedTuple):
    """How fast the GPUs of one row work together."""

    label: str
    gpus: int
    value: float


Rates = dict[int, Rate]  # of one column, by row


def is_ratio_of(ratios: Column, figure: Column, figures: Sequence[Column]) -> bool:
    """Return whether `ratios` holds speedups or efficiencies, and its header names `figure` alone among `figures`."""
    if ratios.role not in RATIOS or figure.role in RATIOS:
        return False
    named = [other for other in figures if _variant_words(ratios) <= _variant_words(other)]
    return named == [figure]


def _variant_words(column: Column) -> set[str]:
    return set(words_of(column.meaning.variant).split())


def caveats_of(
    figure: Column, rates: Rates, ratio_checks: Sequence[Column], figures: Sequence[Column], weak: bool
) -> list[str]:
    """Return a caveat for each sign that the column `figure` was misread, with the flags that settle it.

    `ratio_checks` are the table's own speedups and efficiencies for it. `figures` are all the columns that are read.
    """
    caveats = [_disagreement(ratios, figure, rates, figures, weak) for ratios in ratio_checks]
    caveats.append(_odd_baseline(figure, rates, figures))
    return [caveat for caveat in caveats if caveat]


def _disagreement(ratios: Column, figure: Column, rates: Rates, figures: Sequence[Column], weak: bool) -> str | None:
    """Return a caveat if the table's own speedups or efficiencies do not fit its rates or times, or else None."""
    line = _disagreeing_line(ratios, rates)
    if line is None:
        return None
    answers = {}
    if _disagreeing_line(ratios, _times_count(rates)) is None:
        if figure.role == "samples_per_s":
            answers[column_flags(names_of(figures), "samples_per_s_per_gpu")] = "the rate is each GPU's"
        elif figure.role not in SAMPLE_RATES and not weak:
            answers["--scaling weak"] = "each GPU kept its work"
    answers[column_flags([ratios.name], "ignore")] = f"{figure.name!r} is right as it was read"
    only_ratios = column_flags([ratios.name], ratios.role)
    if ratios.role == "efficiency" or figure.stated:  # the figures would still come first
        only_ratios += " " + column_flags(names_of(figures), "ignore")
    answers[only_ratios] = f"only {ratios.name!r} is right"
    return f"in line {line}, {ratios.name!r} disagrees with {figure.name!r}: say {choices(answers)}"


def _odd_baseline(figure: Column, rates: Rates, figures: Sequence[Column]) -> str | None:
    """Return a caveat if the speedup on one GPU is not 1 and the user has not vouched for the column, or else None."""
    if figure.role != "speedup" or figure.stated:
        return None
    for rate in rates.values():
        if rate.gpus == 1 and abs(rate.value - 1) > AGREEMENT:
            answers = {
                column_flags(names_of(figures), "speedup"): "every row is set against the same run",
                column_flags(names_of(figures), "ignore"): "not",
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
        ratio_checks = [column for column in columns if is_ratio_of(column, figure, figures)]
        if not any(_confirms_total(ratios, rates[figure.name]) for ratios in ratio_checks):
            unsure.add(figure.name)
    if unsure:
        # Only like figures are divided by each other. So if one of such a pair is surely a total, both are.
        for pair in relations.ratio_columns(columns).values():
            names = set(names_of(pair))
            if names.issubset(rates) and not names.issubset(unsure):
                unsure -= names
    return unsure


def per_gpu_advice(figures: Sequence[Column]) -> str:
    """Return the flags that say whose rates these are. They name every variant, since only named ones are read."""
    answers = {
        column_flags(names_of(figures), "samples_per_s_per_gpu"): "it is each GPU's",
        column_flags(names_of(figures), "samples_per_s"): "it is the total",
    }
    return f"say {choices(answers)}"


def _times_count(rates: Rates) -> Rates:
    """Return the rates multiplied by their counts, which gives the totals if they were each GPU's."""
    return {index: rate._replace(value=rate.value * rate.gpus) for index, rate in rates.items()}


def _rises(rates: Rates) -> bool:
    """Return whether some curve in the column rises as only a total does."""
    curves = defaultdict[str, dict[int, float]](dict)
    for rate in rates.values():
        curves[rate.label][rate.gpus] = rate.value
    for rate_by_count in curves.values():
        baseline = rate_by_count[min(rate_by_count)]
        if max(rate_by_count.values()) > CLEAR_RISE * baseline:
            return True
    return False


def _confirms_total(ratios: Column, rates: Rates) -> bool:
    """Return whether the table's own ratios fit the rates as totals, and not as each GPU's."""
    return _disagreeing_line(ratios, rates) is None and _disagreeing_line(ratios, _times_count(rates)) is not None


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
    """Return the index of the first row whose speedup does not fit its rate, or None.

    Within a curve, a rate divided by its speedup is the same in every row: the baseline's rate. With `per_gpu`, the
    ratios are efficiencies. A row for one GPU that has no ratio is taken to have 1.
    """
    baselines: dict[str, float] = {}
    for index, rate in rates.items():
        if ratios[index] is None and rate.gpus > 1:
            continue
        baseline = rate.value / (ratios[index] or 1)
        if per_gpu:
            baseline /= rate.gpus
        first_baseline = baselines.setdefault(rate.label, baseline)
        if abs(math.log(baseline / first_baseline)) > AGREEMENT:
            return index
    return None
