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
    """Return whether the column `ratios` holds the speedups or efficiencies of the rates or times in `figure`.

    It does if the extra words in its header, such as the "FP32" of "Speedup (FP32)", are all in the header of `figure`,
    and that is true of no other column in `figures`.
    """
    if ratios.role not in RATIOS or figure.role in RATIOS:
        return False
    matching = [other for other in figures if _variant_words(ratios).issubset(_variant_words(other))]
    return matching == [figure]


def _variant_words(column: Column) -> set[str]:
    """Return the lower-case words that qualify the measure in a header, such as {"amp"} for "Throughput (AMP)"."""
    return set(words_of(column.meaning.variant).split())


def caveats_of(
    figure: Column, rates: Rates, ratio_checks: Sequence[Column], figures: Sequence[Column], weak: bool
) -> list[str]:
    """Return a caveat for each sign that the column `figure` was misread, with the flags that settle it.

    `ratio_checks` are the table's own speedups and efficiencies for it. `figures` are all the columns that are read.
    """
    caveats = [_disagreement_warning(ratios, figure, rates, figures, weak) for ratios in ratio_checks]
    caveats.append(_baseline_warning(figure, rates, figures))
    return [caveat for caveat in caveats if caveat]


def _disagreement_warning(
    ratios: Column, figure: Column, rates: Rates, figures: Sequence[Column], weak: bool
) -> str | None:
    """Return a warning if the speedups or efficiencies in `ratios` contradict the column `figure`, or else None.

    `rates` are the values of `figure` as throughputs, and `figures` are all the columns of measurements that are read.
    The warning offers the command-line flags for each explanation. `weak` says that weak scaling is assumed already.
    """
    line = _disagreeing_line(ratios, rates)
    if line is None:
        return None
    answers = {}  # maps command-line flags to the case in which they are right
    # If the rates fit once they are multiplied by the number of GPUs, they may be each GPU's.
    if _disagreeing_line(ratios, _multiplied_by_gpus(rates)) is None:
        if figure.role == "samples_per_s":
            answers[column_flags(names_of(figures), "samples_per_s_per_gpu")] = "the rate is each GPU's"
        elif figure.role not in SAMPLE_RATES and not weak:
            answers["--scaling weak"] = "each GPU kept its work"
    answers[column_flags([ratios.name], "ignore")] = f"{figure.name!r} is right as it was read"
    flags_to_read_ratios = column_flags([ratios.name], ratios.role)
    # Measurements win over efficiencies, and stay chosen if the user named them. Then they must be switched off.
    figures_would_still_be_read = ratios.role == "efficiency" or figure.stated
    if figures_would_still_be_read:
        flags_to_read_ratios += " " + column_flags(names_of(figures), "ignore")
    answers[flags_to_read_ratios] = f"only {ratios.name!r} is right"
    return f"in line {line}, {ratios.name!r} disagrees with {figure.name!r}: say {choices(answers)}"


def _baseline_warning(figure: Column, rates: Rates, figures: Sequence[Column]) -> str | None:
    """Return a warning if `figure` is a column of speedups whose value for one GPU is not about 1, or else None.

    There is no warning if the user stated the column's meaning. The warning offers flags for all of `figures`.
    """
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
    """Return the names of the throughput columns in `figures` that may be for each GPU, and not totals.

    A column is surely a total if the user or its header says so, if it clearly rises with the number of GPUs, if
    another column is it divided by that number, or if the table's own speedups fit it only as a total. `rates` has the
    values of each of `figures` by its name, and `counts` has each row's number of GPUs.
    """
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
        # A table that divides one column by another shows them to be of one kind. If either is a total, both are.
        for pair in relations.ratio_columns(columns).values():
            names = set(names_of(pair))
            both_are_read = names.issubset(rates)
            one_is_total = not names.issubset(unsure)
            if both_are_read and one_is_total:
                unsure -= names
    return unsure


def per_gpu_advice(figures: Sequence[Column]) -> str:
    """Return advice that gives the flags for declaring these columns to be rates of each GPU, or totals.

    The flags name every column, since once the user names one, only named ones are read.
    """
    answers = {
        column_flags(names_of(figures), "samples_per_s_per_gpu"): "it is each GPU's",
        column_flags(names_of(figures), "samples_per_s"): "it is the total",
    }
    return f"say {choices(answers)}"


def _multiplied_by_gpus(rates: Rates) -> Rates:
    """Return each rate multiplied by its number of GPUs, which gives the totals if the rates were for each GPU."""
    return {index: rate._replace(value=rate.value * rate.gpus) for index, rate in rates.items()}


def _rises(rates: Rates) -> bool:
    """Return whether, for some label, a rate exceeds CLEAR_RISE times the rate on the fewest GPUs.

    Only a total over all GPUs rises so much. The rate of each GPU does not.
    """
    curves = defaultdict[str, dict[int, float]](dict)
    for rate in rates.values():
        curves[rate.label][rate.gpus] = rate.value
    for rate_by_count in curves.values():
        baseline = rate_by_count[min(rate_by_count)]
        if max(rate_by_count.values()) > CLEAR_RISE * baseline:
            return True
    return False


def _confirms_total(ratios: Column, rates: Rates) -> bool:
    """Return whether the speedups or efficiencies in `ratios` fit the rates as totals, but not as rates per GPU."""
    fits_as_totals = _disagreeing_line(ratios, rates) is None
    if not fits_as_totals:
        return False
    fits_as_per_gpu = _disagreeing_line(ratios, _multiplied_by_gpus(rates)) is None
    return not fits_as_per_gpu


def _disagreeing_line(ratios: Column, rates: Rates) -> int | None:
    """Return the number of the first line whose speedup or efficiency in `ratios` contradicts its rate, or None.

    A column that cannot be parsed contradicts nothing.
    """
    try:
        values = read_values(ratios)
    except UsageError:
        return None
    index = _disagreeing_row(values, rates, per_gpu=ratios.role == "efficiency")
    if index is None:
        return None
    # A column named "scaling" is taken for speedups, but it may as well hold efficiencies.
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
