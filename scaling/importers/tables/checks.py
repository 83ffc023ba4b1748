"""A timing table's columns, checked against each other."""

import re
from collections.abc import Hashable, Iterable, Sequence

from scaling.errors import UsageError
from scaling.importers.tables import questions
from scaling.importers.tables.advice import column_flags
from scaling.importers.tables.headers import NAMING, words_of
from scaling.importers.tables.roles import TableOptions, the_one
from scaling.importers.tables.values import Column, read_counts, read_values

MOST_HOURLY = 50  # for a GPU. A price above that may be the GPU's own


def first_change(cells: Iterable[str], groups: Iterable[Hashable]) -> int | None:
    """The place of the first cell that differs from an earlier one of its group."""
    first, pairs = dict[Hashable, str](), enumerate(zip(groups, cells, strict=True))
    return next((place for place, (group, cell) in pairs if first.setdefault(group, cell) != cell), None)


def gpu_counts(columns: Sequence[Column], options: TableOptions, read: list[Column]) -> list[int]:
    """By row. Adds the columns that they come from to `read`."""
    nodes = next((column for column in columns if column.role == "nodes" and any(column.cells)), None)
    if gpus := the_one(columns, "gpus"):
        read.append(gpus)
        counts, spread = read_counts(gpus), nodes.cells if nodes and not gpus.stated else []
        odd = [place for place, cell in enumerate(spread) if cell.isdecimal() and counts[place] < int(cell[:9])]
        points = zip(counts, *(one.cells for one in columns if one.role in (*NAMING, "unknown")), strict=True)
        for place in odd or filter(None, [first_change(spread, points) if spread else None]):
            answers = {
                column_flags([gpus.name], "gpus_per_node"): "that is on each node",
                column_flags([gpus.name], "gpus"): "it is the total",
            }
            gpus.ask(place, f"The row has {spread[place]:.9} nodes.", answers)
        return counts
    if nodes and ((size := the_one(columns, "gpus_per_node")) or options.gpus_per_node):
        read.extend(filter(None, [nodes, size]))
        sizes = read_counts(size) if size else [options.gpus_per_node or 1] * len(nodes.cells)
        return [count * each for count, each in zip(read_counts(nodes), sizes, strict=True)]
    if options.comparing:
        return [1] * len(columns[0].cells)
    if nodes:
        raise questions.no_node_size(nodes, columns)
    raise questions.no_count(columns)


def check_scaling(figure: Column, columns: Sequence[Column]) -> None:
    """For a time at several counts, where the user did not say how the work was shared."""
    way_out = "Say --scaling weak if each GPU kept its work, or --scaling strong if the total stayed the same."
    if figure.role in ("step_seconds", "steps_per_s"):
        raise UsageError(f"{figure.sheet.path}: {figure.name!r} is per step, and a step's work may differ. {way_out}")
    for line, cell in (pair for column in columns for pair in zip(column.lines, column.cells, strict=True)):
        if figure.role == "seconds" and cell.lower() in ("weak", "weak scaling"):
            raise UsageError(f"{figure.sheet.path}, line {line} says weak, and a time is for fixed work. {way_out}")


def hourly_prices(column: Column, counts: Sequence[int]) -> list[float | None]:
    """Of all the GPUs in each row."""
    each, said = column.role == "price_per_gpu_hour", re.search(r"\bh(r|our)?", words_of(column.name + column.cells[0]))
    prices = [price and price * (gpus if each else 1) for price, gpus in zip(read_values(column), counts, strict=True)]
    for place in (place for place, price in enumerate(prices) if (price or 0) > MOST_HOURLY * counts[place]):
        if not (said or column.stated):
            answers = {
                column_flags([column.name], column.role): "it is for an hour",
                column_flags([column.name], "ignore"): "not",
            }
            column.ask(place, "That may be its purchase price.", answers)
    return prices
