"""From a file to a timing table: a grid, its shape, each column's role, and the checks between them."""

import itertools
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from scaling.errors import UsageError
from scaling.importers.tables import checks, grouping, roles, shape
from scaling.importers.tables.headers import BATCHES, COUNTS, PRICES, ROLES, SECONDS, TIMES, unit_of
from scaling.importers.tables.roles import TableOptions, the_one
from scaling.importers.tables.values import Column, Sheet, read_values
from scaling.sheets.grid import read_grid
from scaling.sheets.numbers import Exact, readings
from scaling.sheets.text import InputFile, NotText

MAX_BYTES = 10_000_000
MOST_OTHER_NUMBERS = 1000  # that are looked at for the table's decimal mark
UNIT_NAMES = {seconds: name for name, seconds in SECONDS.items()}


@dataclass(frozen=True)
class Row:
    label: str  # rows with the same label make a curve
    device: str | None
    gpus: int
    value: float  # in seconds, or for all ranks together
    workload: str
    hardware: str  # with any other label
    price_per_hour: float | None  # of all its GPUs
    joules: float | None
    series: str  # its label without the batch size
    task: str  # its workload and hardware, without other labels
    layout: grouping.Layout


@dataclass
class TimingTable:
    path: Path
    measure: str = ""  # "samples_per_s", "seconds", "step_seconds" or "speedup"
    weak: bool = False  # a time is for the same work on each GPU
    scaling: str | None = None  # of the batch, as the user said
    may_be_per_gpu: bool = False  # its rates, which neither the header nor the user called each GPU's or the total
    unit: str = "samples"  # of its rates
    rows: list[Row] = field(default_factory=list)
    understood: list[str] = field(default_factory=list)  # a phrase for each role
    doubts: list[str] = field(default_factory=list)  # that the figures are what they were taken for
    changing: list[str] = field(default_factory=list)  # unknown columns that change along a curve
    failed: list[tuple[str, int, str]] = field(default_factory=list)  # a cell with no figure: column, line, text

    def rate(self, row: Row) -> float:
        """Of the work, in the table's own unit."""
        return (row.gpus if self.weak else 1) / row.value if self.measure in TIMES else row.value


def read_table(path: Path, options: TableOptions | None = None) -> TimingTable:
    options, doubts = options or TableOptions(), []
    columns, passed_over = _columns(path, options)
    figures = roles.figure_columns(columns, options)
    # A column that is named speedup is surer than one whose meaning had to be guessed.
    guessed = "" in figures and not (roles.has_exact_name(figures[""]) or options.comparing or options.scaling)
    surer = next((one for one in columns if guessed and one.role == "speedup" and roles.has_exact_name(one)), None)
    try:
        if not (doubts := (table := _table(columns, figures, options, passed_over)).doubts) or not surer:
            return table
    except UsageError:
        if not surer:
            raise
    return replace(table := _table(columns, {"": surer}, options, passed_over), doubts=doubts + table.doubts)


def _columns(path: Path, options: TableOptions) -> tuple[list[Column], list[int]]:
    """With their roles, and the lines that were passed over."""
    try:
        file = InputFile(path, MAX_BYTES, "a table of timings")
        grid = read_grid(file, lambda cells: roles.is_header(cells, options), options.sheet)
        if not roles.is_header(header := grid.header[1], options, ROLES):
            way_out = "It has no count of GPUs: name one with --column NAME=gpus, or use python -m scaling.compare"
            raise UsageError(f"{path}, line {grid.header[0]}: the header is {','.join(header)!r:.150}. {way_out}.")
        lines, passed_over = shape.data_lines(path, grid)
    except NotText as error:
        raise UsageError(f"{error} A table is CSV, Markdown or xlsx, with a header such as gpus,seconds.") from error
    numbers = (readings(cell) for _, cells in lines for cell in cells if len(cell) < 30 and not isinstance(cell, Exact))
    others = list(itertools.islice(filter(None, numbers), MOST_OTHER_NUMBERS))
    sheet = Sheet(path, options.decimal_mark, others, grid.delimiter)
    return roles.with_roles(shape.columns_of(sheet, grid.header, lines), options), passed_over


def _table(columns: list[Column], figures: dict[str, Column], options: TableOptions, skipped: list[int]) -> TimingTable:
    first, weak, read = next(iter(figures.values())), options.scaling == "weak", [*figures.values()]
    table, role, counts = TimingTable(first.sheet.path), first.role, checks.gpu_counts(columns, options, read)
    naming, blank = grouping.naming_columns(columns, counts, options.comparing), [None] * len(counts)
    labels = [_joined(column.cells[place] for column in naming) for place in range(len(counts))]
    layouts = grouping.read_layouts([] if options.comparing else columns, counts, labels, options.scaling, read)
    curves = len(figures) * len({(label, layout.name) for label, layout in zip(labels, layouts, strict=True)})
    shape.check_size(table.path, 0 if options.comparing else curves)
    unit, device = the_one(columns, "unit"), next(filter(grouping.is_device, columns), None)
    price = the_one(columns, *PRICES) if options.comparing else None
    energy = the_one(columns, "joules") if options.comparing and role == "seconds" and not weak else None
    prices, joules = checks.hourly_prices(price, counts) if price else blank, read_values(energy) if energy else blank
    read += filter(None, [*naming, unit, device, price, energy])
    unread = [column for column in columns if all(column.name != other.name for other in read)]
    telling = [column for column in unread if column.role in ("unknown", "setting", *COUNTS[1:], *BATCHES)]

    # A column that is not understood, such as an accumulation, may change what a step holds.
    is_sure = options.scaling or all(len(set(column.cells)) == 1 for column in telling)
    by_batch = role in ("step_seconds", "steps_per_s") and layouts[0].batch_size and is_sure
    if not (by_batch or options.scaling or len(set(counts)) == 1):
        checks.check_scaling(first, columns)
    table.measure = "samples_per_s" if by_batch or "samples" in role else role.replace("steps_per_s", "step_seconds")
    table.weak, table.may_be_per_gpu = weak and table.measure in TIMES, role == "samples_per_s" and not first.stated
    table.scaling = None if role == "seconds" and not weak else options.scaling  # the same work says nothing of a batch
    units = {unit_of(f"{one.name} {cell}") for one in figures.values() for cell in (unit or one).cells[:100]} - {None}
    table.unit = ("samples" in role and len(units) == 1 and units.pop()) or "samples"

    for variant, figure in figures.items():
        cells = [f"{a} {b}".strip() for a, b in zip(figure.cells, unit.cells, strict=True)] if unit else figure.cells
        rows = dict[int, Row]()
        for place, value in ((p, value) for p, value in enumerate(read_values(figure._replace(cells=cells))) if value):
            gpus, layout, kind = counts[place], layouts[place], device and device.cells[place].lower()
            value = value * gpus if role == "samples_per_s_per_gpu" else 1 / value if role == "steps_per_s" else value
            names = [*((column.role, column.cells[place]) for column in naming), (first.sheet.variants_are, variant)]
            rows[place] = Row(
                series=(series := _joined([labels[place], variant]) or table.path.stem),
                label=_joined([series, layout.name]),
                device=kind if kind in ("cpu", "cuda") else None,
                gpus=gpus,
                value=gpus * (layout.batch_size or 0) / value if by_batch else value,
                workload=_joined(name for its, name in names if its == "workload"),
                hardware=_joined(name for its, name in names if its != "workload"),
                price_per_hour=prices[place],
                joules=joules[place],
                task=_joined(name for its, name in names if its != "label"),
                layout=layout._replace(step_s=value) if by_batch else layout,
            )
        table.rows += rows.values()
        _check_unread(table, rows, telling)
        _check_figure(table, rows, figure, own := [c for c in unread if checks.is_about(c, figure, figures.values())])
        read, unread = read + [c.taken_as("efficiency") for c in own], [c for c in unread if c not in own]
    if not table.rows:
        first.refuse(0, "No row has a figure. Add one for each GPU count.")
    table.understood = _described(read, weak, bool(unit))
    table.understood += [f"not read: {_joined(column.name for column in unread):.300}"] * bool(unread)
    table.understood += [f"passed over: line {_listed(skipped)}"] * bool(skipped)
    return table


def _check_unread(table: TimingTable, rows: dict[int, Row], unread: list[Column]) -> None:
    """A second row for a count is a repeat, unless another column shows that it timed something else."""
    for column in unread:
        cells, curves = [column.cells[place] for place in rows], [(row.label, row.device) for row in rows.values()]
        if odd := checks.first_change(cells, zip(curves, (row.gpus for row in rows.values()), strict=True)):
            way_out = f"If that tells curves apart, say --column '{column.name}=label', and else =ignore."
            column.refuse(list(rows)[odd], f"An earlier row for gpus={[*rows.values()][odd].gpus} differs. {way_out}")
        if column.role == "unknown" and checks.first_change(cells, curves) and column.name not in table.changing:
            table.changing.append(column.name)


def _check_figure(table: TimingTable, rows: dict[int, Row], figure: Column, ratios: list[Column]) -> None:
    missing = (place for place in range(len(figure.cells)) if place not in rows)
    table.failed += [(figure.name, figure.lines[place], figure.cells[place]) for place in missing]
    rates = {place: (row.label, row.gpus, table.rate(row)) for place, row in rows.items()}
    for column, line in ((one, line) for one in ratios if (line := checks.disagreeing_line(one, rates))):
        table.doubts.append(f"in line {line}, {column.name!r} disagrees with {figure.name!r}: choose with --column")
    odd = [rate for _, gpus, rate in rates.values() if figure.role == "speedup" and gpus == 1 and abs(rate - 1) > 0.1]
    table.doubts += [f"the speedup on one GPU is {value:g}, so it may be over something else" for value in odd[:1]]


def _described(read: Sequence[Column], weak: bool, has_units: bool) -> list[str]:
    by_phrase = dict[str, dict[str, None]]()
    for column in sorted(read, key=lambda column: ROLES.index(column.role)):
        phrase, unit = roles.UNDERSTOOD[column.role], UNIT_NAMES.get(column.meaning.unit or 1, "")
        phrase += f" for the same work {'on each GPU' if weak else 'at every count'}" * (column.role == "seconds")
        phrase += f", in {unit}" * (column.role in TIMES[:2] and not has_units and any(map(readings, column.cells)))
        phrase += f", per {unit[:-1]}" * ("per_s" in column.role and unit != "seconds")
        by_phrase.setdefault(phrase, {})[repr(column.name)] = None
    return [f"{_listed(names)} {'are each' if len(names) > 1 else 'is'} {what}" for what, names in by_phrase.items()]


def _joined(names: Iterable[str]) -> str:
    return ", ".join(filter(None, names))


def _listed(items: Collection[object]) -> str:
    return _joined(map(str, itertools.islice(items, 10))) + " and more" * (len(items) > 10)
