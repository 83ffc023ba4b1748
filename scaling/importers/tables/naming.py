"""Finds the columns whose names sort a timing table's rows into curves, and tidies those names."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

from scaling.importers.tables.column import Column
from scaling.importers.tables.headers import NAMING, words_of

_NO_PART_OF_NAME = re.compile(
    r"^'(?=\s*[-=+@])"  # the apostrophe that keeps a spreadsheet from running "=name" as a formula
    r"|\x1b\[[0-9;]*m"  # a terminal's colour code
    r"|[\x00-\x08\x0e-\x1f\x7f]"  # control characters
)
# The count in "2x V100", "V100 x2" and "V100 (2 GPUs)". Each form has a group for it.
_COUNT_IN_NAME = re.compile(r"^(\d+) ?[x\u00d7] ?(?=[^\W\d])| (?:[x\u00d7] ?(\d+)|\((\d+) GPUs?\))$")


def naming_columns(columns: Sequence[Column], counts: list[int], comparing: bool) -> list[Column]:
    """Return the columns whose cells say which scaling curve each row belongs to, with those cells tidied.

    Those are the labels, workloads and hardware, and any column of unknown meaning that splits the rows into curves.
    The cells of the latter get their header in front, as in "seq_len 512". `counts` has each row's number of GPUs, and
    `comparing` says that the table compares hardware.
    """
    naming = []
    for role in NAMING:
        for column in columns:
            if column.role != role:
                continue
            tidied = _tidy_names(column, counts, keep_counts=comparing)
            if _belongs_in_curve_names(tidied, counts, comparing):
                naming.append(_fill_down(tidied, counts))

    unknown = [column for column in columns if column.role == "unknown"]
    unknown.sort(key=lambda column: len(set(column.cells)))  # The coarsest split comes first.
    for column in unknown:
        if _splits_curves(column, counts, naming):
            header = column.name.removeprefix("params.")
            workloads = column._replace(cells=[f"{header} {cell}" for cell in column.cells]).taken_as("workload")
            naming.append(_tidy_names(workloads, counts, keep_counts=True))
    return naming


def is_device_column(column: Column) -> bool:
    """Return whether the column is called `device` and says only "cpu", "cuda" or "gpu", so that it names no model."""
    if column.role != "hardware" or words_of(column.name).removeprefix("params ") != "device":
        return False
    return all(cell.lower() in ("cpu", "cuda", "gpu", "") for cell in column.cells)


def _belongs_in_curve_names(column: Column, counts: list[int], comparing: bool) -> bool:
    """Return whether a column of labels, workloads or hardware should be part of the scaling curves' names.

    In general it should if the user asked for it, or if it has several names. `counts` has each row's number of GPUs.
    `comparing` says that the table compares hardware, and has no curves.
    """
    is_asked_for = column.stated or words_of(column.name) == "label"
    names = set(column.cells)
    if comparing:  # A comparison shows the hardware and the workload even if there is only one.
        is_hardware_or_workload = column.role != "label"
        return is_asked_for or is_hardware_or_workload or len(names) > 1
    if is_device_column(column):  # It says only "cpu" or "cuda".
        return False
    if is_asked_for:
        return True
    if column.cells[0]:  # Then a blank repeats the name above it, and is no name itself.
        names.discard("")
    # Labels such as "run on 1" and "run on 2" name the points of one curve, and not several curves.
    each_row_has_own_name = len(names) == len(counts)
    each_row_has_own_count = len(set(counts)) == len(counts)
    if column.role == "label" and each_row_has_own_name and each_row_has_own_count:
        return False
    return len(names) > 1


def _splits_curves(column: Column, counts: list[int], naming: Sequence[Column]) -> bool:
    """Return whether a column of unknown meaning, such as a sequence length, sorts the rows into further curves.

    It does if it has no empty cell, each of its values was measured at two or more GPU counts, and it tells apart rows
    that are alike in their count and in all the columns of `naming`.
    """
    if not all(column.cells):
        return False
    distinct_pairs = set(zip(column.cells, counts, strict=True))
    gpu_counts_per_value = Counter(value for value, _ in distinct_pairs)
    if min(gpu_counts_per_value.values()) < 2:  # A curve needs two points.
        return False
    names = [other.cells for other in naming]
    rows_without_column = set(zip(counts, *names, strict=True))
    rows_with_column = set(zip(counts, *names, column.cells, strict=True))
    return len(rows_with_column) > len(rows_without_column)


def _tidy_names(column: Column, counts: list[int], *, keep_counts: bool) -> Column:
    """Return the column with one spelling for each name, and without stray characters.

    Unless `keep_counts` is set, a name also loses its row's count, such as the "2x" of "2x V100".
    """
    first_spellings: dict[str, str] = {}
    cells = []
    for cell, gpus in zip(column.cells, counts, strict=True):
        name = " ".join(_NO_PART_OF_NAME.sub("", cell).split())
        count_match = _COUNT_IN_NAME.search(name)
        if count_match and not keep_counts:
            is_count_of_row = str(gpus) in count_match.groups()
            if is_count_of_row:
                name = name.replace(count_match.group(), "", 1)
        # Names with the same key are spellings of one name, and all become the first of those.
        key = unicodedata.normalize("NFKC", name).rstrip(".")
        if column.role != "label":  # Case matters only in the user's own labels.
            key = key.casefold()
        cells.append(first_spellings.setdefault(key, name))
    return column._replace(cells=cells)


def _fill_down(column: Column, counts: list[int]) -> Column:
    """Return the column with each blank filled with the name above it, as a spreadsheet's merged cells need.

    If the first cell is blank, nothing is filled. Refuse a blank that would give a name the same number of GPUs
    (`counts`) twice, since that row may be a repeat or the start of another curve. A table with a single count has no
    curves, and is not refused.
    """
    if not column.cells[0]:
        return column
    has_several_counts = len(set(counts)) > 1
    cells = []
    seen = set()
    name = ""
    for index, (cell, gpus) in enumerate(zip(column.cells, counts, strict=True)):
        if cell:
            name = cell
        elif (name, gpus) in seen and has_several_counts:
            column.refuse(index, f"It may repeat {name!r:.40} or start another curve: fill it in.")
        cells.append(name)
        seen.add((name, gpus))
    return column._replace(cells=cells)
