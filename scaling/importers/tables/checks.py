"""Reads a timing table's counts and prices, and checks its columns against each other."""

import re
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

from scaling.errors import UsageError
from scaling.importers.tables import questions
from scaling.importers.tables.advice import column_flags
from scaling.importers.tables.choosing import column_with_role
from scaling.importers.tables.column import Column
from scaling.importers.tables.headers import NAMING, PER_STEP, words_of
from scaling.importers.tables.roles import TableOptions
from scaling.importers.tables.values import read_counts, read_values

MAX_PRICE_PER_GPU_HOUR = 50  # A price above that may be for buying the GPU.
MAX_NODE_DIGITS = 9  # that are read of a count of nodes, since int() refuses very long numbers
_NAMES_HOUR = re.compile(r"\bh(r|our)?")  # in "price per hr" and "hourly price"


class GpuCounts(NamedTuple):
    by_row: list[int]
    columns: list[Column]  # that they were read from


def first_change(cells: Iterable[str], groups: Iterable[Hashable]) -> int | None:
    """Return the index of the first cell that differs from an earlier cell of the same group, or None."""
    first_cells: dict[Hashable, str] = {}
    for index, (group, cell) in enumerate(zip(groups, cells, strict=True)):
        if group not in first_cells:
            first_cells[group] = cell
        elif first_cells[group] != cell:
            return index
    return None


def read_gpu_counts(columns: Sequence[Column], options: TableOptions) -> GpuCounts:
    """Return each row's count of GPUs: from a column of GPUs, or else as its nodes times their size.

    In a comparison of hardware, a table that gives no count has one GPU in each row. Any other such table is refused.
    """
    rows = len(columns[0].cells)
    nodes = next((column for column in columns if column.role == "nodes" and any(column.cells)), None)
    gpus = column_with_role(columns, "gpus")
    if gpus:
        counts = read_counts(gpus)
        if nodes and not gpus.stated:
            _check_counts_are_totals(gpus, counts, nodes, columns)
        return GpuCounts(counts, [gpus])

    if nodes:
        node_size = column_with_role(columns, "gpus_per_node")
        if node_size:
            sizes = read_counts(node_size)
            counts = [count * size for count, size in zip(read_counts(nodes), sizes, strict=True)]
            return GpuCounts(counts, [nodes, node_size])
        if options.gpus_per_node:
            return GpuCounts([count * options.gpus_per_node for count in read_counts(nodes)], [nodes])
    if options.comparing:
        return GpuCounts([1] * rows, [])
    if nodes:
        raise questions.no_node_size_error(nodes, columns)
    raise questions.no_count_error(columns)


def _check_counts_are_totals(gpus: Column, counts: list[int], nodes: Column, columns: Sequence[Column]) -> None:
    """Raise a UsageError that asks whether the column `gpus` counts the GPUs of each node, if the table suggests so.

    It does where a row has fewer GPUs than nodes, or where two rows have the same GPUs and labels but different numbers
    of nodes. `counts` are the values of `gpus`.
    """
    suspect = None
    for index, cell in enumerate(nodes.cells):
        if cell.isdecimal() and counts[index] < int(cell[:MAX_NODE_DIGITS]):
            suspect = index
            break
    if suspect is None:
        names = [column.cells for column in columns if column.role in (*NAMING, "unknown")]
        suspect = first_change(nodes.cells, groups=zip(counts, *names, strict=True))
    if suspect is not None:
        answers = {
            column_flags([gpus.name], "gpus_per_node"): "that is on each node",
            column_flags([gpus.name], "gpus"): "it is the total",
        }
        gpus.ask(suspect, f"The row has {nodes.cells[suspect]:.9} nodes.", answers)


def check_work_is_fixed(figure: Column, columns: Sequence[Column]) -> None:
    """Raise a UsageError that asks for --scaling, if the timings in `figure` may be for work that grows with the GPUs.

    That is so for a time or a rate of steps, and for a total time in a table where some cell says "weak".
    """
    path = figure.sheet.path
    way_out = "Say --scaling weak if each GPU kept its work, or --scaling strong if the total stayed the same."
    if figure.role in PER_STEP:
        raise UsageError(f"{path}: {figure.name!r} is per step, and a step's work may differ. {way_out}")
    if figure.role != "seconds":
        return
    for column in columns:
        for line, cell in zip(column.lines, column.cells, strict=True):
            if cell.lower() in ("weak", "weak scaling"):
                raise UsageError(f"{path}, line {line} says weak, and a time is for fixed work. {way_out}")


def read_hourly_prices(column: Column, counts: Sequence[int]) -> list[float | None]:
    """Return what all the GPUs of each row cost for an hour. `counts` has each row's number of GPUs.

    Raise a UsageError for a price so high that it may be a purchase price, unless the user, the header or the first
    cell says that it is hourly.
    """
    is_surely_hourly = column.stated or bool(_NAMES_HOUR.search(words_of(column.name + column.cells[0])))
    prices = []
    for index, (price, gpus) in enumerate(zip(read_values(column), counts, strict=True)):
        if price and column.role == "price_per_gpu_hour":
            price *= gpus
        if price and price > MAX_PRICE_PER_GPU_HOUR * gpus and not is_surely_hourly:
            answers = {
                column_flags([column.name], column.role): "it is for an hour",
                column_flags([column.name], "ignore"): "not",
            }
            column.ask(index, "That may be its purchase price.", answers)
        prices.append(price)
    return prices
