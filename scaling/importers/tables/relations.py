"""What a timing table shows about itself, through columns that were worked out from others."""

import itertools
import math
from collections.abc import Sequence

from scaling.errors import UsageError
from scaling.importers.tables.column import Column
from scaling.importers.tables.headers import MEASURES, counted_unit, names_each_gpu
from scaling.importers.tables.values import read_figures

RATIO = "ratio"  # the role of a column that divides two others
# Only so many columns and rows are compared, since every three columns are tried.
MAX_COLUMNS = 30
MAX_ROWS = 200
TOLERANCE = 0.02
RATIO_TOLERANCE = 0.05  # a ratio is often rounded to one decimal


def is_share_of(column: Column, total: Column, counts: Sequence[int]) -> bool:
    """Return whether `column` is the throughput in `total` divided by each row's number of GPUs (`counts`).

    Every row that has both values must agree, and they must cover at least two GPU counts, to rule out chance.
    """
    may_be_rate = column.role == "samples_per_s" or names_each_gpu(column.name)
    if column is total or total.role != "samples_per_s" or not may_be_rate:
        return False
    shares = _first_values(column, "samples_per_s")
    totals = _first_values(total, "samples_per_s")
    agreeing_counts = set()
    for share, whole, gpus in zip(shares, totals, counts, strict=False):
        if share and whole:
            if not math.isclose(share * gpus, whole, rel_tol=TOLERANCE):
                return False
            agreeing_counts.add(gpus)
    return len(agreeing_counts) > 1


def without_per_gpu_shares(columns: Sequence[Column], counts: Sequence[int]) -> list[Column]:
    """Return the columns, less each throughput that is another column divided by the number of GPUs (`counts`).

    Whatever its header says, such a column is not a total. It is kept if the user stated its meaning.
    """
    rates = [column for column in columns if column.role == "samples_per_s"][:MAX_COLUMNS]
    shares = set()
    for rate in rates:
        if any(is_share_of(rate, total, counts) for total in rates):
            shares.add(rate.name)
    return [column for column in columns if column.stated or column.name not in shares]


def ratio_columns(columns: Sequence[Column]) -> dict[str, tuple[Column, Column]]:
    """Find each column whose values are the quotient of two earlier columns, and return those two by its name.

    The two must be rates or times of the same kind and unit, such as the throughputs with and without AMP.
    """
    candidates = [column for column in columns if column.role in (*MEASURES, "unknown", RATIO)][:MAX_COLUMNS]
    measures = [index for index, column in enumerate(candidates) if column.role in MEASURES]
    if len(measures) < 2 or len(candidates) < 3:
        return {}
    as_ratios = {column.name: _first_values(column, "speedup") for column in candidates}
    operands_by_name = {}
    for left_index, right_index in itertools.combinations(measures, 2):
        left = candidates[left_index]
        right = candidates[right_index]
        are_same_kind = left.role == right.role and counted_unit(left.name) == counted_unit(right.name)
        if not are_same_kind or left.role == "speedup":
            continue
        left_values = _first_values(left, left.role)
        right_values = _first_values(right, right.role)
        for column in candidates[right_index + 1 :]:
            ratios = as_ratios[column.name]
            if _are_quotients(ratios, left_values, right_values) or _are_quotients(ratios, right_values, left_values):
                operands_by_name[column.name] = (left, right)
    return operands_by_name


def _are_quotients(ratios: list[float | None], dividends: list[float | None], divisors: list[float | None]) -> bool:
    """Return whether each ratio is about its dividend over its divisor. At least two rows must have all three."""
    agreeing_rows = 0
    for ratio, dividend, divisor in zip(ratios, dividends, divisors, strict=False):
        if ratio and dividend and divisor:
            if not math.isclose(ratio, dividend / divisor, rel_tol=RATIO_TOLERANCE):
                return False
            agreeing_rows += 1
    return agreeing_rows > 1


def _first_values(column: Column, role: str) -> list[float | None]:
    """Parse the column's first MAX_ROWS cells as `role`, such as "speedup". Return an empty list if that fails."""
    if column.role != role:
        column = column.taken_as(role)
    try:
        return read_figures(column._replace(cells=column.cells[:MAX_ROWS]))
    except UsageError:
        return []
