"""Reads how each row of a timing table was run: its nodes, its batch size, and the times within its step."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from scaling.errors import UsageError
from scaling.importers.tables.choosing import column_with_role
from scaling.importers.tables.column import Column
from scaling.importers.tables.headers import BATCHES
from scaling.importers.tables.values import read_counts, read_values

Values = Sequence[float | None]  # by row


class RowSetup(NamedTuple):
    """How one row was run, as far as the table says."""

    nodes: int | None = None
    gpus_per_node: int | None = None
    batch_size: float | None = None  # on each GPU
    name: str = ""  # tells curves apart, where one count has several batch sizes or numbers of nodes
    step_s: float | None = None
    sync_s: float | None = None


class _CurveCounts(NamedTuple):
    """How many curves a table would have, for each thing that may stay the same along a curve."""

    weak: int  # the batch of each GPU
    strong: int  # the global batch
    growing: int  # the batch of each GPU divided by the count, as when a global batch was taken for each GPU's


def read_setups(
    columns: Sequence[Column], counts: list[int], labels: list[str], scaling: str | None
) -> tuple[list[RowSetup], list[Column]]:
    """Return how each row was run (its nodes, batch size and times in a step), and the columns that this came from.

    `counts` and `labels` have each row's number of GPUs and the name of its curve. These columns are optional, so one
    that cannot be parsed is left unread, and raises no error.
    """
    used = []
    blank: Values = [None] * len(counts)

    def read_optional(reader: Callable[[Column], Values], *roles: str) -> Values:
        """Return the values of the column with one of these roles, and note its use. Return blanks if none will do."""
        try:
            column = column_with_role(columns, *roles)
            values = reader(column) if column else blank
        except UsageError:
            return blank
        if column is None or not any(values):
            return blank
        used.append(column)
        return values

    nodes = read_optional(read_counts, "nodes")
    node_sizes = read_optional(read_counts, "gpus_per_node")
    batches = read_optional(lambda column: _batches_per_gpu(column, counts, labels, scaling), *BATCHES)
    syncs_s = read_optional(read_values, "sync_seconds")
    steps_s = read_optional(read_values, "step_seconds") if any(syncs_s) else blank

    batch_names = _batch_names(batches, counts, labels)
    node_names = _node_names(nodes, batches, counts, labels)
    setups = []
    for index, gpus in enumerate(counts):
        node_size = node_sizes[index]
        step_s = steps_s[index]
        sync_s = syncs_s[index]
        if not step_s or sync_s is None or sync_s >= step_s:  # A wait makes sense only as a part of a step.
            sync_s = None
        setup = RowSetup(
            nodes=_nodes_used(gpus, nodes[index], node_size),
            gpus_per_node=int(node_size) if node_size else None,
            batch_size=batches[index],
            name=", ".join(name for name in (batch_names[index], node_names[index]) if name),
            step_s=step_s,
            sync_s=sync_s,
        )
        setups.append(setup)
    return setups, used


def _nodes_used(gpus: int, nodes: float | None, gpus_per_node: float | None) -> int | None:
    """Return the nodes that a row ran on: as the table gives them, or else as many as its GPUs fill, or None."""
    if nodes:
        return min(gpus, int(nodes))
    if gpus_per_node:
        return math.ceil(gpus / gpus_per_node)
    return None


def _batch_names(batches: Values, counts: list[int], labels: list[str]) -> list[str]:
    """Return a name for each row's batch size, such as "batch 32", to tell apart rows that are otherwise alike.

    All names are empty unless some label has several batch sizes at one number of GPUs (`counts`). `batches` are for
    each GPU, but the names give the global batch if the rows look like strong scaling.
    """
    points = list(zip(labels, counts, strict=True))
    points_with_batch = list(zip(labels, counts, batches, strict=True))
    batches_tell_rows_apart = len(set(points_with_batch)) > len(set(points))
    if not batches_tell_rows_apart:
        return [""] * len(counts)
    curves = _curves_by_scaling(batches, counts, labels)
    looks_strong = curves.strong < curves.weak  # Grouping the rows by their global batch gives fewer curves.
    names = []
    for gpus, batch in zip(counts, batches, strict=True):
        if not batch:
            names.append("")
        elif looks_strong:
            names.append(f"global batch {gpus * batch:.0f}")
        else:
            names.append(f"batch {batch:.10g}")
    return names


def _node_names(nodes: Values, batches: Values, counts: list[int], labels: list[str]) -> list[str]:
    """Return a name for each row that tells it from the same run on fewer nodes, such as "4 on each node".

    Rows are the same run if their label, number of GPUs and batch size agree. Those on the fewest nodes get "".
    """
    points = list(zip(labels, counts, batches, strict=True))
    nodes_by_point = defaultdict(set)
    for point, row_nodes in zip(points, nodes, strict=True):
        if row_nodes:
            nodes_by_point[point].add(row_nodes)
    names = []
    for point, gpus, row_nodes in zip(points, counts, nodes, strict=True):
        if row_nodes and row_nodes > min(nodes_by_point[point]):
            names.append(f"{gpus / row_nodes:g} on each node")
        else:
            names.append("")
    return names


def _batches_per_gpu(column: Column, counts: list[int], labels: list[str], scaling: str | None) -> Values:
    """Return each row's batch size on one GPU, or an empty list if the column cannot be trusted.

    It cannot if the sizes contradict the user's --scaling, or if they grow with the number of GPUs, as only a global
    batch would. `counts` and `labels` have each row's number of GPUs and the name of its curve.
    """
    batches: Values = read_counts(column)
    if column.role == "global_batch_size":
        batches = [size / gpus for size, gpus in zip(read_counts(column), counts, strict=True)]
    # Group the rows into curves under each kind of scaling. The kind that needs the fewest curves fits best.
    curves = _curves_by_scaling(batches, counts, labels)
    looks_weak = curves.weak < curves.strong
    looks_strong = curves.strong < curves.weak
    contradicts_user = (scaling == "weak" and looks_strong) or (scaling == "strong" and looks_weak)
    grows_with_gpus = curves.growing < min(curves.weak, curves.strong)
    if contradicts_user or grows_with_gpus:
        return []
    return batches


def _curves_by_scaling(batches: Values, counts: list[int], labels: list[str]) -> _CurveCounts:
    """Return how many scaling curves the rows form under each of three assumptions about the batch size.

    Rows are on one curve if they share a label and: the batch of each GPU (weak), the global batch (strong), or the
    batch of each GPU divided by the number of GPUs (growing). `batches` are for each GPU, and `counts` are the GPUs.
    """
    weak = set()
    strong = set()
    growing = set()
    for label, gpus, batch in zip(labels, counts, batches, strict=True):
        size = batch or 0
        # Rounding keeps a float's error from making equal sizes differ.
        weak.add((label, round(size, 6)))
        strong.add((label, round(size * gpus, 6)))
        growing.add((label, round(size * gpus**-1, 6)))  # the size divided by the number of GPUs
    return _CurveCounts(weak=len(weak), strong=len(strong), growing=len(growing))
