"""What a timing table shows about itself, through columns that were worked out from others."""

import contextlib
import itertools
import math
from collections.abc import Sequence

from scaling.errors import UsageError
from scaling.importers.tables.headers import MEASURES, names_each_gpu, unit_of
from scaling.importers.tables.values import Column, read_figures

RATIO = "ratio"  # the role of a column that divides two others
MAX_COLUMNS, MAX_ROWS = 30, 200  # that are compared, since every three columns are tried
TOLERANCE = 0.02
RATIO_TOLERANCE = 0.05  # a ratio is often rounded to one decimal


def is_share_of(column: Column, total: Column, counts: Sequence[int]) -> bool:
    """Return whether the column is the rate `total` divided by the count, which shows that to be all GPUs' rate."""
    may_be_rate = column.role == "samples_per_s" or names_each_gpu(column.name)
    if column is total or total.role != "samples_per_s" or not may_be_rate:
        return False
    rows = zip(_values(column, "samples_per_s"), _values(total, total.role), counts, strict=False)
    known = [(each, whole, gpus) for each, whole, gpus in rows if each and whole]
    if len({gpus for _, _, gpus in known}) < 2:
        return False
    return all(math.isclose(each * gpus, whole, rel_tol=TOLERANCE) for each, whole, gpus in known)


def ratio_columns(columns: Sequence[Column]) -> dict[str, tuple[Column, Column]]:
    """Return, by name, each column that is the ratio of two like figures to its left, with those two."""
    candidates = [column for column in columns if column.role in (*MEASURES, "unknown", RATIO)][:MAX_COLUMNS]
    if sum(column.role in MEASURES for column in candidates) < 2 or len(candidates) < 3:
        return {}
    as_ratios = {column.name: _values(column, "speedup") for column in candidates}
    found = {}
    for (_, first), (index, second) in itertools.combinations(enumerate(candidates), 2):
        are_figures = first.role == second.role and first.role in MEASURES and first.role != "speedup"
        if not are_figures or unit_of(first.name) != unit_of(second.name):
            continue
        above = _values(first, first.role)
        below = _values(second, second.role)
        for ratio in candidates[index + 1 :]:
            if _is_quotient(as_ratios[ratio.name], above, below) or _is_quotient(as_ratios[ratio.name], below, above):
                found[ratio.name] = (first, second)
    return found


def _is_quotient(ratios: list[float | None], above: list[float | None], below: list[float | None]) -> bool:
    known = [(ratio, a / b) for ratio, a, b in zip(ratios, above, below, strict=False) if ratio and a and b]
    return len(known) > 1 and all(math.isclose(given, exact, rel_tol=RATIO_TOLERANCE) for given, exact in known)


def _values(column: Column, role: str) -> list[float | None]:
    """Return the first values of the column in that role, or none if it cannot have the role."""
    if column.role != role:
        column = column.taken_as(role)
    with contextlib.suppress(UsageError):
        return read_figures(column._replace(cells=column.cells[:MAX_ROWS]))
    return []
