"""What a timing table says besides its figures: nodes, batch sizes and the wait for the all-reduce.

A table can do without these columns, so one that cannot be read is left unread.
"""

import contextlib
import dataclasses
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from scaling.errors import UsageError
from scaling.importers.tables.columns import the_one
from scaling.importers.tables.headers import BATCHES
from scaling.importers.tables.values import Column, read_counts

Values = Callable[[Column], list[float]]


@dataclass(frozen=True)
class Layout:
    nodes: int | None = None
    gpus_per_node: int | None = None
    batch_size: float | None = None  # on each GPU
    batch_name: str = ""  # where the table has a curve for each batch size
    step_s: float | None = None
    sync_s: float | None = None


def read_layouts(
    columns: Sequence[Column], counts: Sequence[int], labels: Sequence[str], scaling: str | None, values: Values
) -> tuple[list[Layout], list[Column]]:
    """By row, and the columns that were read."""
    read: list[Column] = []

    def cells(roles: Sequence[str], reader: Callable[[Column], Sequence[float | None]]) -> list[float | None]:
        with contextlib.suppress(UsageError):
            if columns and (column := the_one(columns[0].path, columns, roles)) and any(found := reader(column)):
                read.append(column)
                return list(found)
        return [None] * len(counts)

    nodes, sizes = cells(["nodes"], read_counts), cells(["gpus_per_node"], read_counts)
    batches = cells(BATCHES, lambda column: _batches(column, counts, labels, scaling))
    names, syncs_s = _batch_names(batches, counts, labels), cells(["sync_seconds"], lambda one: _waits_s(one, values))
    steps_s = cells(["step_seconds"], values) if any(syncs_s) else syncs_s
    layouts = []
    for gpus, node, size, batch, name, step_s, sync_s in zip(
        counts, nodes, sizes, batches, names, steps_s, syncs_s, strict=True
    ):
        node = min(gpus, int(node)) if node else math.ceil(gpus / size) if size else None
        sync_s = sync_s if step_s and sync_s is not None and sync_s < step_s else None
        layouts.append(Layout(node, int(size) if size else None, batch, name, step_s, sync_s))
    return layouts, read


def node_size(rows: Sequence[tuple[int, Layout]]) -> int | None:
    """Rows on one node don't show how many GPUs it has, unless all state the same."""
    if spread := [math.ceil(gpus / layout.nodes) for gpus, layout in rows if layout.nodes and layout.nodes > 1]:
        return max(*spread, *(gpus for gpus, layout in rows if layout.nodes == 1), 1)
    return stated.pop() if len(stated := {layout.gpus_per_node for _, layout in rows}) == 1 else None


def scaling_of(rows: Sequence[tuple[int, float | None]]) -> str | None:
    """From each row's count and batch on each GPU."""
    if not all(batch for _, batch in rows):
        return None
    if len({batch for _, batch in rows}) == 1:
        return "weak"
    return "strong" if len({round(gpus * (batch or 0)) for gpus, batch in rows}) == 1 else None


def _batches(column: Column, counts: Sequence[int], labels: Sequence[str], scaling: str | None) -> list[float]:
    """None of them, where they belie the user's --scaling, or grow with the count as a global batch would."""
    is_global = column.meaning.role == "global_batch_size"
    batches = [size / gpus if is_global else size for size, gpus in zip(read_counts(column), counts, strict=True)]
    weak, strong, growing = (_curves(batches, counts, labels, power) for power in (0, 1, -1))
    belied = (scaling == "weak" and strong < weak) or (scaling == "strong" and weak < strong)
    return [] if belied or growing < min(weak, strong) else batches


def _batch_names(batches: Sequence[float | None], counts: Sequence[int], labels: Sequence[str]) -> list[str]:
    if len(set(zip(labels, counts, batches, strict=True))) == len(set(zip(labels, counts, strict=True))):
        return [""] * len(counts)
    strong = _curves(batches, counts, labels, 1) < _curves(batches, counts, labels, 0)
    return [
        f"global batch {round(gpus * (batch or 0))}" if strong else f"batch {batch:.10g}"
        for gpus, batch in zip(counts, batches, strict=True)
    ]


def _curves(batches: Sequence[float | None], counts: Sequence[int], labels: Sequence[str], power: int) -> int:
    """How many it would make, if a curve kept the batch times that power of the count."""
    rows = zip(labels, counts, batches, strict=True)
    return len({(label, round((batch or 0) * gpus**power, 6)) for label, gpus, batch in rows})


def _waits_s(column: Column, values: Values) -> list[float | None]:
    """One GPU waits for nobody, and its cell is often 0, a dash or empty."""
    given = [(line, cell) for line, cell in column.cells if re.search("[1-9]", cell)]
    timed = dataclasses.replace(column, cells=given, meaning=dataclasses.replace(column.meaning, role="step_seconds"))
    seconds = dict(zip((line for line, _ in given), values(timed), strict=True))
    return [seconds.get(line, 0.0 if "0" in cell else None) for line, cell in column.cells]
