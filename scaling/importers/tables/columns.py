"""Which of a timing table's columns are read, and as what."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from scaling.errors import UsageError
from scaling.importers.tables.headers import MEASURES, NAMING, SECONDS, Meaning, meaning_of, words_of
from scaling.importers.tables.values import TIMES, Column
from scaling.sheets.grid import Line
from scaling.sheets.numbers import readings

MOST_COLUMNS = 256
UNDERSTOOD = {
    "gpus": "the count",
    "nodes": "the nodes",
    "gpus_per_node": "the count on each node",
    "samples_per_s": "the rate of all GPUs together",
    "samples_per_s_per_gpu": "the rate of each GPU",
    "seconds": "the time",
    "speedup": "the speedup",
    "step_seconds": "the time of a step",
    "steps_per_s": "the rate of steps",
    "batch_size": "the batch of each GPU",
    "global_batch_size": "the batch of all GPUs together",
    "sync_seconds": "the part of a step spent waiting for the all-reduce",
    "label": "a label",
    "workload": "the workload",
    "hardware": "the hardware",
    "price_per_hour": "the price of an hour",
    "price_per_gpu_hour": "the price of a GPU-hour",
    "joules": "the energy",
    "unit": "the unit",
}

UNIT_NAMES = {1e-6: "microseconds", 1e-3: "milliseconds", 1: "seconds", 60: "minutes", 3600: "hours", 86_400: "days"}


@dataclass(frozen=True, kw_only=True)
class TableOptions:
    """The user's word, which overrules what the file suggests."""

    columns: Mapping[str, str] = field(default_factory=dict)  # a role, by header
    scaling: str | None = None  # "weak" or "strong"
    time_unit_s: float | None = None
    decimal_mark: str | None = None
    sheet: str | None = None
    comparing: bool = False  # hardware may stand in the place of a count


def is_header(cells: list[str], options: TableOptions) -> bool:
    roles = {meaning.role for cell in cells[:MOST_COLUMNS] if cell and (meaning := _meaning(cell, options))}
    counts = "gpus" in roles or {"nodes", "gpus_per_node"} <= roles
    return bool(roles.intersection(MEASURES) and (counts or (options.comparing and roles.intersection(NAMING))))


def known_columns(path: Path, header: list[str], lines: Sequence[Line], options: TableOptions) -> list[Column]:
    for name in options.columns:
        if all(name.casefold().split() != cell.casefold().split() for cell in header):
            raise UsageError(f"--column names {name!r}, and {path} has: {', '.join(filter(None, header)):.300}.")
    columns = [
        Column(path, name, meaning, [(number, cells[place]) for number, cells in lines])
        for place, name in enumerate(header[:MOST_COLUMNS])
        if name and (meaning := _meaning(name, options))
    ]
    counters = [column for column in columns if column.meaning.role == "gpus"]
    other_counts = len(counters) > 1 or any(column.meaning.role == "gpus_per_node" for column in columns)
    for place, column in enumerate(columns):
        if (
            column in counters
            and "workers" in words_of(column.name)
            and not stated_role(column.name, options)
            and other_counts
        ):
            columns[place] = dataclasses.replace(column, meaning=Meaning("loader_workers"))
        if words_of(column.name) == "gpu" and not stated_role(column.name, options):
            sizes = [int(found[0]) for _, cell in column.cells if (found := re.match(r"\d{1,9}", cell))]
            if len(counters) > 1 or (options.comparing and min(sizes, default=100) >= 100):  # as A100, or 4090
                columns[place] = dataclasses.replace(column, meaning=Meaning("hardware"))
    # A role that the user gave a column is that column's alone.
    stated = {column.meaning.role for column in columns if stated_role(column.name, options)} - {*NAMING, "ignore"}
    stated |= set(MEASURES) if stated.intersection(MEASURES) else set()
    return [
        dataclasses.replace(column, meaning=Meaning("ignore"))
        if column.meaning.role in stated and not stated_role(column.name, options)
        else column
        for column in columns
    ]


def the_one(path: Path, columns: Sequence[Column], roles: Sequence[str]) -> Column | None:
    found = [column for column in columns if column.meaning.role in roles and any(cell for _, cell in column.cells)]
    if len({column.name.casefold() for column in found}) < len(found):
        raise UsageError(f"{path} has two columns named {found[-1].name}. Keep one.")
    found = [column for column in found if column.name.casefold() in roles] or found
    if len(found) > 1:
        role = found[0].meaning.role
        raise UsageError(
            f"{path}: {found[0].name!r} and {found[1].name!r} could each be {UNDERSTOOD[role]}. Choose one, as with "
            f"--column '{found[0].name}={role}'."
        )
    return found[0] if found else None


def measure_column(path: Path, columns: Sequence[Column], options: TableOptions) -> Column:
    roles = [role for role in MEASURES if role != "speedup" or not options.comparing]
    exact = [column for column in columns if has_exact_name(column) and column.meaning.role != "speedup"]
    found = next(filter(None, (the_one(path, among, [role]) for among in (exact, columns) for role in roles)), None)
    found = found or next((column for column in columns if column.meaning.role in roles), None)
    if found is None:
        raise UsageError(f"{path} has only speedups, which cannot be set beside other hardware. Give times or rates.")
    return found


def has_exact_name(column: Column) -> bool:
    return column.name.casefold() == column.meaning.role and column.meaning.role in (
        "samples_per_s",
        "seconds",
        "speedup",
    )


def with_units(measure: Column, unit: Column) -> Column:
    cells = [(line, f"{cell} {its[1]}".strip()) for (line, cell), its in zip(measure.cells, unit.cells, strict=True)]
    return dataclasses.replace(measure, cells=cells)


def count_columns(path: Path, columns: Sequence[Column]) -> list[Column]:
    """Those whose product is the count."""
    for roles in (["gpus"], ["nodes", "gpus_per_node"]):
        found = [
            the_one(path, columns, [role]) or next((c for c in columns if c.meaning.role == role), None)
            for role in roles
        ]
        if all(found):
            return [column for column in found if column]
    return []


def is_device(column: Column) -> bool:
    kinds = {cell.lower() for _, cell in column.cells}
    return (
        words_of(column.name) == "device" and column.meaning.role == "hardware" and kinds <= {"cpu", "cuda", "gpu", ""}
    )


def names_rows(column: Column, counts: list[int], options: TableOptions) -> bool:
    """Not where it is the same throughout, or only gives each row of one curve a name of its own."""
    names = [cell for _, cell in column.cells]
    if words_of(column.name) == "label" or stated_role(column.name, options):
        return True
    if options.comparing:
        return column.meaning.role != "label" or len(set(names)) > 1
    distinct = set(names) - {""} if names[0] else set(names)  # as `filled_down` takes a blank
    return len(distinct) > 1 and not (
        column.meaning.role == "label" and len(distinct) == len(names) == len(set(counts))
    )


def tidied(column: Column) -> Column:
    """Names without colour codes, or the apostrophe that keeps a spreadsheet from running them. A GPU is a gpu."""
    spellings: dict[str, str] = {}
    cells = []
    for line, cell in column.cells:
        name = " ".join(re.sub(r"^'(?=\s*[-=+@])|\x1b\[[0-9;]*m|[\x00-\x08\x0e-\x1f\x7f]", "", cell).split())
        cells.append((line, name if column.meaning.role == "label" else spellings.setdefault(name.casefold(), name)))
    return dataclasses.replace(column, cells=cells)


def filled_down(column: Column, counts: list[int]) -> Column:
    """A name that stands only in the first of its rows, as merged cells leave it."""
    if not column.cells[0][1]:  # then a blank is a name of its own
        return column
    cells, above, seen = [], "", set()
    for (line, name), gpus in zip(column.cells, counts, strict=True):
        if not name and above and (above, gpus) in seen and len(set(counts)) > 1:
            column.refuse(line, name, f"It may repeat {above!r:.40} or start another curve: fill it in.")
        above = name or above
        seen.add((above, gpus))
        cells.append((line, above))
    return dataclasses.replace(column, cells=cells)


def describe(column: Column, weak: bool, has_units: bool) -> str:
    role, unit = column.meaning.role, column.meaning.unit
    phrase = f"{column.name!r} is {UNDERSTOOD[role]}"
    if role == "seconds":
        phrase += f" for the same work {'on each GPU' if weak else 'at every count'}"
    if role in NAMING and column.cells[0][1] and not all(cell for _, cell in column.cells):
        phrase += ", and where it is blank the one above holds"
    elif role in TIMES and not has_units and any(readings(cell) for _, cell in column.cells):
        phrase += f", in {UNIT_NAMES[unit or 1]}"
    elif "per_s" in role and (unit or 1) != 1:
        phrase += f", per {UNIT_NAMES[unit or 1][:-1]}"
    return phrase


def _meaning(header: str, options: TableOptions) -> Meaning | None:
    own = meaning_of(header)
    if role := stated_role(header, options):
        units = [word for word in words_of(header).split() if role.endswith("seconds") and word in SECONDS]
        own = Meaning(role, SECONDS[units[0]] if units else own.unit if own and own.role[:7] == role[:7] else None)
    if own and options.time_unit_s and (own.role in TIMES or (own.role == "sync_seconds" and not own.unit)):
        return Meaning(own.role, options.time_unit_s)
    return own


def stated_role(header: str, options: TableOptions) -> str | None:
    stated = (role for name, role in options.columns.items() if name.casefold().split() == header.casefold().split())
    return next(stated, None)
