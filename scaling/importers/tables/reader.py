"""From a file to a timing table's rows."""

import contextlib
import dataclasses
import functools
import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from scaling.errors import UsageError
from scaling.importers.tables.columns import (
    TableOptions,
    count_columns,
    describe,
    filled_down,
    has_exact_name,
    is_device,
    is_header,
    known_columns,
    measure_column,
    names_rows,
    stated_role,
    the_one,
    tidied,
    with_units,
)
from scaling.importers.tables.headers import BATCHES, NAMING, PRICES, unit_of
from scaling.importers.tables.layout import Layout, Values, read_layouts
from scaling.importers.tables.lines import data_lines
from scaling.importers.tables.values import TIMES, Column, read_counts, read_values
from scaling.sheets.grid import Grid, Line, read_grid
from scaling.sheets.numbers import Exact, readings
from scaling.sheets.text import InputFile, NotText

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
    series: str = ""  # its label without the batch size
    task: str = ""  # its workload and hardware, without other labels
    layout: Layout = field(default_factory=Layout)


@dataclass(frozen=True)
class TimingTable:
    path: Path
    measure: str  # "samples_per_s", "seconds", "step_seconds" or "speedup"
    rows: list[Row]
    weak: bool = False  # a time is for the same work on each GPU
    understood: list[str] = field(default_factory=list)  # a phrase for each column
    doubts: list[str] = field(default_factory=list)
    scaling: str | None = None  # of the batch, as the user said
    may_be_per_gpu: bool = False  # its rates, which neither the header nor the user called each GPU's or the total
    unit: str = "samples"  # of its rates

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
    numbers = (readings(cell) for _, cells in lines for cell in cells if len(cell) < 30 and not isinstance(cell, Exact))
    others = list(itertools.islice(filter(None, numbers), MOST_OTHER_NUMBERS))
    values = functools.partial(read_values, mark=options.decimal_mark, others=others, delimiter=grid.delimiter)
    columns = known_columns(path, grid.header[1], lines, options)
    measure = measure_column(path, columns, options)
    speedups = next((column for column in columns if column.meaning.role == "speedup" and column is not measure), None)

    def table_of(column: Column) -> TimingTable:
        table = _table(grid, lines, columns, column, options, values)
        table.understood.extend(passed_over)
        return table

    # A column that is named speedup is surer than one whose meaning had to be guessed.
    surer = speedups if speedups and has_exact_name(speedups) and not has_exact_name(measure) else None
    surer = None if options.comparing or options.scaling else surer
    try:
        table = table_of(measure)
    except UsageError:
        if surer is None:
            raise
        return table_of(surer)
    if speedups and (line := _disagreeing_line(table, speedups, values)):
        table = table_of(surer) if surer else table
        table.doubts.append(
            f"in line {line}, {speedups.name!r} disagrees with {measure.name!r}, and {(surer or measure).name!r} was "
            "used: say what it holds with --column"
        )
    return table


def _table(
    grid: Grid, lines: Sequence[Line], columns: Sequence[Column], measure: Column, options: TableOptions, values: Values
) -> TimingTable:
    path, role, weak = measure.path, measure.meaning.role, options.scaling == "weak"
    counters, counts = count_columns(path, columns), [1] * len(lines)
    for column in counters:
        counts = [count * factor for count, factor in zip(counts, read_counts(column), strict=True)]
    unit = the_one(path, columns, ("unit",))
    timed = values(with_units(measure, unit) if unit else measure)
    if role == "samples_per_s_per_gpu":
        timed = [rate * gpus for rate, gpus in zip(timed, counts, strict=True)]
    elif role == "steps_per_s":
        timed = [1 / rate for rate in timed]

    device = next((column for column in columns if is_device(column)), None)
    naming = [column for column in columns if column.meaning.role in NAMING and names_rows(column, counts, options)]
    naming = [filled_down(tidied(column), counts) for column in naming if column is not device or options.comparing]
    naming.sort(key=lambda column: NAMING.index(column.meaning.role))
    price = the_one(path, columns, PRICES) if options.comparing else None
    energy = the_one(path, columns, ("joules",)) if options.comparing and role == "seconds" and not weak else None
    prices, joules, rows = _where_given(price, values), _where_given(energy, values), []
    labels = [", ".join(filter(None, (column.cells[place][1] for column in naming))) for place in range(len(lines))]
    layouts, laid_out = read_layouts([] if options.comparing else columns, counts, labels, options.scaling, values)
    kind_of_measure = {"steps_per_s": "step_seconds", "samples_per_s_per_gpu": "samples_per_s"}.get(role, role)
    # A column that is not understood, such as an accumulation, may change what a step holds.
    unknown = [place for place, name in enumerate(grid.header[1]) if name and all(name != one.name for one in columns)]
    sure = options.scaling or all(len({cells[place] for _, cells in lines}) == 1 for place in unknown)
    if kind_of_measure == "step_seconds" and layouts[0].batch_size and sure:
        layouts = [dataclasses.replace(one, step_s=step_s) for one, step_s in zip(layouts, timed, strict=True)]
        timed = [gpus * (one.batch_size or 0) / (one.step_s or 1) for gpus, one in zip(counts, layouts, strict=True)]
        kind_of_measure = "samples_per_s"
    else:
        _check_scaling(grid, lines, measure, counts, options)
    for place, ((line, _), gpus) in enumerate(zip(lines, counts, strict=True)):
        names = [(column.meaning.role, name) for column in naming if (name := column.cells[place][1])]
        kind = device.cells[place][1].lower() if device else None
        priced_gpus = gpus if price and price.meaning.role == "price_per_gpu_hour" else 1
        row = Row(
            label=", ".join(filter(None, [labels[place] or path.stem, layouts[place].batch_name])),
            device=kind if kind in ("cpu", "cuda") else None,
            gpus=gpus,
            value=timed[place],
            workload=", ".join(name for role, name in names if role == "workload"),
            hardware=", ".join(name for role, name in names if role != "workload"),
            price_per_hour=prices[line] * priced_gpus if line in prices else None,
            joules=joules.get(line),
            series=labels[place] or path.stem,
            task=", ".join(name for role, name in names if role != "label"),
            layout=layouts[place],
        )
        rows.append(row)

    read = {column.name for column in (*counters, measure, unit, *naming, device, price, energy) if column}
    telling = ("nodes", "gpus_per_node", "loader_workers", *BATCHES)
    harmless = {column.name for column in columns if column.meaning.role not in telling}
    _check_repeats(path, grid.header[1], lines, rows, {"", *read, *harmless})
    read |= {column.name for column in laid_out}
    understood = [describe(column, weak, bool(unit)) for column in columns if column.name in read]
    if unread := [name for name in grid.header[1] if name and name not in read]:
        understood.append(f"not read: {', '.join(unread):.300}")
    scaling = None if role == "seconds" and not weak else options.scaling  # the same total work says nothing of a batch
    per_gpu = role == "samples_per_s" and not stated_role(measure.name, options)
    units = {unit_of(f"{measure.name} {cell}") for _, cell in (unit or measure).cells} if "samples" in role else set()
    in_times, counted = weak and kind_of_measure in TIMES, (units.pop() if len(units) == 1 else None) or "samples"
    return TimingTable(path, kind_of_measure, rows, in_times, understood, [], scaling, per_gpu, counted)


def _where_given(column: Column | None, values: Values) -> dict[int, float]:
    """By line."""
    if column is None:
        return {}
    given = dataclasses.replace(column, cells=[cell for cell in column.cells if cell[1]])
    return {line: value for (line, _), value in zip(given.cells, values(given), strict=True)}


def _no_header(path: Path, grid: Grid, options: TableOptions) -> str:
    line, cells = grid.header
    way_out = EXPECTED
    if is_header(cells, dataclasses.replace(options, comparing=True)):
        way_out = "It has no count of GPUs: name one with --column NAME=gpus, or use python -m scaling.compare."
    return f"{path}, line {line}: the header is {','.join(cells)!r:.150}. {way_out}"


def _check_scaling(
    grid: Grid, lines: Sequence[Line], measure: Column, counts: list[int], options: TableOptions
) -> None:
    if options.scaling or len(set(counts)) == 1:
        return
    way_out = "Say --scaling weak if each GPU kept its work, or --scaling strong if the total stayed the same."
    if measure.meaning.role in ("step_seconds", "steps_per_s"):
        cause = f"{measure.name!r} is per step, and the speedup depends on what a step held"
        raise UsageError(f"{measure.path}, line {grid.header[0]}: {cause}. {way_out}")
    for line, cells in lines if measure.meaning.role == "seconds" else ():
        if any(re.fullmatch("weak( scaling)?", cell, re.IGNORECASE) for cell in cells):
            raise UsageError(
                f"{measure.path}, line {line} says weak, and a time is read as that of fixed work. {way_out}"
            )


def _check_repeats(
    path: Path, header: list[str], lines: Sequence[Line], rows: Sequence[Row], harmless: set[str]
) -> None:
    """A second row for a count is a repeat, unless another column shows that it timed something else."""
    first_at_point: dict[tuple[str, str | None, int], list[str]] = {}
    for (number, cells), row in zip(lines, rows, strict=True):
        first = first_at_point.setdefault((row.label, row.device, row.gpus), cells)
        for name, before, now in zip(header, first, cells, strict=False):
            if before != now and name not in harmless:
                raise UsageError(
                    f"{path}, line {number} has gpus={row.gpus} again, with another {name!r}. If that tells curves "
                    f"apart, say --column '{name}=label'; if the rows are repeats, --column '{name}=ignore'."
                )


def _disagreeing_line(table: TimingTable, speedups: Column, values: Values) -> int | None:
    """The table's own speedups give away a rate per GPU, or weak scaling, that was taken for something else."""
    first: dict[str, float] = {}
    with contextlib.suppress(UsageError):
        for (line, _), row, speedup in zip(speedups.cells, table.rows, values(speedups), strict=True):
            ratio = table.rate(row) / speedup
            if not 0.8 < ratio / first.setdefault(row.label, ratio) < 1.25:
                return line
    return None
