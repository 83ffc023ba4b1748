"""Which of a timing table's rows make one curve: by their names, batch sizes and nodes."""

import contextlib
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from scaling.errors import UsageError
from scaling.importers.tables.headers import BATCHES, NAMING, words_of
from scaling.importers.tables.roles import the_one
from scaling.importers.tables.values import Column, read_counts, read_values


class Layout(NamedTuple):
    nodes: int | None = None
    gpus_per_node: int | None = None
    batch_size: float | None = None  # on each GPU
    name: str = ""  # where one count has several batch sizes or numbers of nodes
    step_s: float | None = None
    sync_s: float | None = None


def naming_columns(columns: Sequence[Column], counts: list[int], comparing: bool) -> list[Column]:
    """Those with a naming role, and unknown ones whose every value was measured at several counts."""
    named = [_tidied(c, counts, comparing) for role in NAMING for c in columns if c.role == role]
    naming = [_filled_down(column, counts) for column in named if _names_rows(column, counts, comparing)]
    for column in sorted((one for one in columns if one.role == "unknown"), key=lambda one: len(set(one.cells))):
        points = list(zip(counts, *(one.cells for one in naming), strict=True))
        is_crossed = min(Counter(cell for cell, _ in set(zip(column.cells, counts, strict=True))).values()) > 1
        if is_crossed and all(column.cells) and len(set(zip(points, column.cells, strict=True))) > len(set(points)):
            names = [f"{column.name.removeprefix('params.')} {cell}" for cell in column.cells]
            naming.append(_tidied(column._replace(cells=names).taken_as("workload"), counts, True))
    return naming


def is_device(column: Column) -> bool:
    is_named = column.role == "hardware" and words_of(column.name).removeprefix("params ") == "device"
    return is_named and set(map(str.lower, column.cells)) <= {"cpu", "cuda", "gpu", ""}


def _names_rows(column: Column, counts: list[int], comparing: bool) -> bool:
    """Not where it is the same throughout, or only gives each row of one curve a name of its own."""
    names = len(set(column.cells) - {""} if column.cells[0] else set(column.cells))  # as `_filled_down` takes a blank
    is_stated, is_label = column.stated or words_of(column.name) == "label", column.role == "label"
    if comparing:
        return is_stated or not is_label or len(set(column.cells)) > 1
    is_rows_own = is_label and names == len(counts) == len(set(counts))
    return not is_device(column) and (is_stated or (names > 1 and not is_rows_own))


def _tidied(column: Column, counts: list[int], keeps_count: bool) -> Column:
    """Without colour codes, the apostrophe that keeps a spreadsheet from running a name, or the "2x" of "2x V100"."""
    spellings, cells = dict[str, str](), []
    for cell, gpus in zip(column.cells, counts, strict=True):
        name = " ".join(re.sub(r"^'(?=\s*[-=+@])|\x1b\[[0-9;]*m|[\x00-\x08\x0e-\x1f\x7f]", "", cell).split())
        found = re.search(r"^(\d+) ?[x\u00d7] ?(?=[^\W\d])| (?:[x\u00d7] ?(\d+)|\((\d+) GPUs?\))$", name)
        name = name.replace(found[0], "", 1) if found and str(gpus) in found.groups() and not keeps_count else name
        plain = unicodedata.normalize("NFKC", name).rstrip(".")
        cells.append(spellings.setdefault(plain if column.role == "label" else plain.casefold(), name))
    return column._replace(cells=cells)


def _filled_down(column: Column, counts: list[int]) -> Column:
    """A name that stands only in the first of its rows, as merged cells leave it. A first blank is a name itself."""
    cells, above, seen, several = [], "", set(), len(set(counts)) > 1
    for place, (name, gpus) in enumerate(zip(column.cells, counts, strict=True) if column.cells[0] else ()):
        if not name and (above, gpus) in seen and several:
            column.refuse(place, f"It may repeat {above!r:.40} or start another curve: fill it in.")
        cells.append(above := name or above)
        seen.add((above, gpus))
    return column._replace(cells=cells or column.cells)


def read_layouts(
    columns: Sequence[Column], counts: list[int], labels: list[str], scaling: str | None, read: list[Column]
) -> list[Layout]:
    """By row. A table can do without these columns, so only those that make sense are added to `read`."""

    def cells(reader: Callable[[Column], Sequence[float | None]], *roles: str) -> Sequence[float | None]:
        with contextlib.suppress(UsageError):
            if (column := the_one(columns, *roles)) and any(found := reader(column)):
                read.append(column)
                return found
        return [None] * len(counts)

    nodes, sizes = cells(read_counts, "nodes"), cells(read_counts, "gpus_per_node")
    batches = cells(lambda column: _batches(column, counts, labels, scaling), *BATCHES)
    several = len(set(zip(labels, counts, batches, strict=True))) > len(set(zip(labels, counts, strict=True)))
    strong = several and _curves(batches, counts, labels, 1) < _curves(batches, counts, labels, 0)
    syncs_s = cells(read_values, "sync_seconds")
    steps_s = cells(read_values, "step_seconds") if any(syncs_s) else syncs_s
    rows = list(zip(labels, counts, batches, nodes, sizes, steps_s, syncs_s, strict=True))
    fewest, layouts = {row[:3]: row[3] for row in sorted(rows, key=lambda row: -(row[3] or 0))}, []
    for label, gpus, batch, node, size, step_s, sync_s in rows:
        names = [f"global batch {gpus * batch:.0f}" if strong else f"batch {batch:.10g}"] if several and batch else []
        names += [f"{gpus / node:g} on each node"] if node and node != fewest[label, gpus, batch] else []
        node = min(gpus, int(node)) if node else math.ceil(gpus / size) if size else None
        sync_s = sync_s if step_s and sync_s is not None and sync_s < step_s else None
        layouts.append(Layout(node, int(size) if size else None, batch, ", ".join(names), step_s, sync_s))
    return layouts


def _batches(column: Column, counts: list[int], labels: list[str], scaling: str | None) -> list[float]:
    """None of them, where they belie the user's --scaling, or grow with the count as a global batch would."""
    is_global = column.role == "global_batch_size"
    batches = [size / gpus if is_global else size for size, gpus in zip(read_counts(column), counts, strict=True)]
    weak, strong, growing = (_curves(batches, counts, labels, power) for power in (0, 1, -1))
    belied = (scaling == "weak" and strong < weak) or (scaling == "strong" and weak < strong)
    return [] if belied or growing < min(weak, strong) else batches


def _curves(batches: Sequence[float | None], counts: list[int], labels: list[str], power: int) -> int:
    """How many it would make, if a curve kept the batch times that power of the count."""
    return len({(name, round((b or 0) * n**power, 6)) for name, n, b in zip(labels, counts, batches, strict=True)})
