"""From a file to a timing table's rows."""

import contextlib
import dataclasses
import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from scaling.errors import UsageError
from scaling.sheets.grid import Grid, Line, read_grid
from scaling.sheets.numbers import Exact, readings
from scaling.sheets.text import InputFile, NotText
from scaling.study.table.cells import TIMES, Column, read_counts, read_values
from scaling.study.table.columns import (
    TableOptions,
    count_columns,
    describe,
    filled_down,
    is_device,
    is_header,
    known_columns,
    measure_column,
    names_rows,
    the_one,
)
from scaling.study.table.headers import NAMING, PRICES
from scaling.study.table.lines import data_lines

MAX_BYTES = 10_000_000
MOST_OTHER_NUMBERS = 1000  # that are looked at for the table's decimal mark

EXPECTED = (
    "A table is CSV, Markdown or xlsx, with a header such as gpus and one of seconds, samples_per_s or speedup. "
    "For other names, say --column NAME=ROLE."
)


@dataclass(frozen=True)
class Row:
    label: str  # rows with the same label make a curve
    device: str | None
    gpus: int
    value: float  # in seconds, or for all ranks together
    workload: str = ""
    hardware: str = ""  # with any other label
    price_per_hour: float | None = None  # of all its GPUs
    joules: float | None = None


@dataclass(frozen=True)
class TimingTable:
    path: Path
    measure: str  # "samples_per_s", "seconds", "step_seconds" or "speedup"
    rows: list[Row]
    weak: bool = False  # a time is for the same work on each GPU
    counted: bool = True  # if not, each row's `gpus` is 1
    understood: list[str] = field(default_factory=list)  # a phrase for each column
    doubts: list[str] = field(default_factory=list)

    def rate(self, row: Row) -> float:
        """Of the work, in the table's own unit."""
        return (row.gpus if self.weak else 1) / row.value if self.measure in TIMES else row.value


def read_table(path: Path, options: TableOptions | None = None) -> TimingTable:
    options = options or TableOptions()
    try:
        file = InputFile(path, MAX_BYTES, "a table of timings")
        grid = read_grid(file, lambda cells: is_header(cells, options), options.sheet)
        if not grid.recognised:
            raise UsageError(_no_header(path, grid, options))
        lines, passed_over = data_lines(path, grid)
    except NotText as error:
        raise UsageError(f"{error} {EXPECTED}") from error
    columns = known_columns(path, grid.header[1], lines, options)
    numbers = (readings(cell) for _, cells in lines for cell in cells if len(cell) < 30 and not isinstance(cell, Exact))
    others = list(itertools.islice(filter(None, numbers), MOST_OTHER_NUMBERS))

    def values(column: Column) -> list[float]:
        return read_values(column, options.decimal_mark, others, grid.delimiter)

    def where_given(column: Column | None) -> list[float | None]:
        given = [cell for cell in column.cells if cell[1]] if column else []
        found = dict(zip(given, values(dataclasses.replace(column, cells=given)), strict=True)) if column else {}
        return [found.get(cell) for cell in column.cells] if column else [None] * len(lines)

    measure, counters = measure_column(path, columns, options), count_columns(path, columns)
    role, counts = measure.meaning.role, [1] * len(lines)
    for column in counters:
        counts = [count * factor for count, factor in zip(counts, read_counts(column), strict=True)]
    timed = values(measure)
    if role in ("samples_per_s_per_gpu", "steps_per_s"):
        timed = [
            1 / value if role == "steps_per_s" else value * gpus for value, gpus in zip(timed, counts, strict=True)
        ]
    per_step, weak = role in ("step_seconds", "steps_per_s"), options.scaling == "weak"
    _check_scaling(path, grid, measure, counts, options)

    device = next((column for column in columns if is_device(column)), None)
    naming = [column for column in columns if column.meaning.role in NAMING and names_rows(column, counts, options)]
    naming = [filled_down(column, counts) for column in naming if column is not device or options.comparing]
    price = the_one(path, columns, PRICES) if options.comparing else None
    energy = the_one(path, columns, ("joules",)) if options.comparing and role == "seconds" and not weak else None
    rows = []
    for place, (cost, joules) in enumerate(zip(where_given(price), where_given(energy), strict=True)):
        names = [(column.meaning.role, name) for column in naming if (name := _unguarded(column.cells[place][1]))]
        kind = device.cells[place][1].lower() if device else None
        rows.append(
            Row(
                label=", ".join(name for _, name in names) or path.stem,
                device=kind if kind in ("cpu", "cuda") else None,
                gpus=counts[place],
                value=timed[place],
                workload=", ".join(name for role, name in names if role == "workload"),
                hardware=", ".join(name for role, name in names if role != "workload"),
                price_per_hour=cost and cost * (counts[place] if price and price.meaning.role == PRICES[1] else 1),
                joules=joules,
            )
        )
    used = [
        column
        for column in columns
        if any(column.name == c.name for c in (*counters, measure, *naming, device, price, energy) if c)
    ]
    _check_repeats(path, grid.header[1], lines, rows, columns, used)
    understood = [describe(column, weak) for column in used]
    if unread := [name for name in grid.header[1] if name and all(name != column.name for column in used)]:
        understood.append(f"not read: {', '.join(unread)}")
    kind = "step_seconds" if per_step else role.removesuffix("_per_gpu")
    table = TimingTable(path, kind, rows, weak and kind in TIMES, bool(counters), understood + passed_over)
    if speedups := next((c for c in columns if c.meaning.role == "speedup" and c is not measure), None):
        with contextlib.suppress(UsageError):
            table.doubts.extend(_against_speedups(table, measure, speedups, values(speedups)))
    return table


def _no_header(path: Path, grid: Grid, options: TableOptions) -> str:
    line, cells = grid.header
    way_out = EXPECTED
    if is_header(cells, dataclasses.replace(options, comparing=True)):
        way_out = "It has no count of GPUs: name one with --column NAME=gpus, or use python -m scaling.compare."
    return f"{path}, line {line}: the header is {','.join(cells)!r:.150}. {way_out}"


def _check_scaling(path: Path, grid: Grid, measure: Column, counts: list[int], options: TableOptions) -> None:
    if measure.meaning.role in ("step_seconds", "steps_per_s") and not options.scaling and len(set(counts)) > 1:
        raise UsageError(
            f"{path}, line {grid.header[0]}: {measure.name!r} is per step, and the speedup depends on what a step "
            "held. "
            "Say --scaling weak if each GPU kept its batch, or --scaling strong if the global batch stayed the same."
        )


def _unguarded(name: str) -> str:
    """Without the apostrophe that keeps a spreadsheet from running it."""
    return " ".join(re.sub(r"^'(?=\s*[-=+@])", "", name).split())


def _check_repeats(
    path: Path,
    header: list[str],
    lines: Sequence[Line],
    rows: Sequence[Row],
    known: Sequence[Column],
    used: Sequence[Column],
) -> None:
    """A second row for a count is a repeat, unless another column shows that it timed something else."""
    harmless = {
        "",
        *(c.name for c in used),
        *(c.name for c in known if c.meaning.role not in ("nodes", "gpus_per_node")),
    }
    first_at_point: dict[tuple[str, str | None, int], list[str]] = {}
    for (number, cells), row in zip(lines, rows, strict=True):
        first = first_at_point.setdefault((row.label, row.device, row.gpus), cells)
        for name, before, now in zip(header, first, cells, strict=False):
            if before != now and name not in harmless:
                raise UsageError(
                    f"{path}, line {number} has gpus={row.gpus} again, with another {name!r}. If that tells curves "
                    f"apart, say --column '{name}=label'; if the rows are repeats, --column '{name}=ignore'."
                )


def _against_speedups(table: TimingTable, measure: Column, speedups: Column, stated: list[float]) -> list[str]:
    """The table's own speedups give away a rate per GPU, or weak scaling, that was taken for something else."""
    first: dict[str, float] = {}
    for (line, _), row, speedup in zip(speedups.cells, table.rows, stated, strict=True):
        ratio = table.rate(row) / speedup
        if not 0.8 < ratio / first.setdefault(row.label, ratio) < 1.25:
            return [
                f"in line {line}, {speedups.name!r} disagrees with {measure.name!r}, which was used: check how the "
                "columns were read"
            ]
    return []
