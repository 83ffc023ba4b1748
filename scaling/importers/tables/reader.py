"""Reads a file into a timing table, with a row for each figure. The package's docstring lists the steps."""

import contextlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from scaling.errors import UsageError
from scaling.importers.tables import caveats, checks, opening, questions, relations, shape
from scaling.importers.tables.advice import column_flags
from scaling.importers.tables.choosing import column_with_role, figure_columns, has_exact_name
from scaling.importers.tables.column import SAMPLED_ROWS, BadCell, Column, names_of
from scaling.importers.tables.description import describe_reading
from scaling.importers.tables.headers import BATCHES, PER_STEP, PRICES, SAMPLE_RATES, TIMES, counted_unit
from scaling.importers.tables.naming import is_device_column, naming_columns
from scaling.importers.tables.roles import TableOptions
from scaling.importers.tables.setups import RowSetup, Values, read_setups
from scaling.importers.tables.values import has_figure, read_figures, read_values

# An unread column with one of these roles may show that two rows timed different things.
DISTINGUISHING_ROLES = ("unknown", "setting", "nodes", "gpus_per_node", *BATCHES)


@dataclass(frozen=True)
class TimingRow:
    """One figure of a timing table, with all that the table says about its run."""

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
    layout: RowSetup
    column: str = ""  # that its value is from


class FailedCell(NamedTuple):
    """A cell that has no figure, in a column of figures."""

    column: str
    line: int
    text: str


@dataclass
class TimingTable:
    """The rows of a timing table, and what the user should know about how they were read."""

    path: Path
    measure: str = ""  # "samples_per_s", "seconds", "step_seconds" or "speedup"
    weak: bool = False  # a time is for the same work on each GPU
    scaling: str | None = None  # of the batch, as the user said
    may_be_per_gpu: set[str] = field(default_factory=set)  # the columns of rates that nothing shows to be totals
    per_gpu_advice: str = ""  # the flags that say whether they are
    unit: str = "samples"  # of its rates
    rows: list[TimingRow] = field(default_factory=list)
    understood: list[str] = field(default_factory=list)  # a phrase for each role
    caveats: list[str] = field(default_factory=list)  # signs that the figures are not what they were taken for
    changing: list[str] = field(default_factory=list)  # unknown columns that change along a curve
    failed: list[FailedCell] = field(default_factory=list)

    def rate(self, row: TimingRow) -> float:
        """Return how fast the row's GPUs work together, in the table's own unit. A time is turned into a rate."""
        if self.measure not in TIMES:
            return row.value
        work = row.gpus if self.weak else 1
        return work / row.value


@dataclass(frozen=True)
class _RowFacts:
    """What the columns beside the figures say. Each sequence of values has an item for each row."""

    counts: list[int]
    labels: list[str]
    setups: list[RowSetup]
    prices: Values
    joules: Values
    naming: list[Column]
    unit_column: Column | None
    device_column: Column | None
    used_columns: list[Column]  # all that these were read from


def read_table(path: Path, options: TableOptions | None = None) -> TimingTable:
    """Read a file of timings into a table. A UsageError names the flags that would make the file readable, if any."""
    options = options or TableOptions()
    columns, passed_over = opening.read_columns(path, options)
    try:
        return _build_table_with_fallback(columns, options, passed_over)
    except BadCell as error:
        raise questions.bad_cell_error(error) from error


def _build_table_with_fallback(columns: list[Column], options: TableOptions, passed_over: list[int]) -> TimingTable:
    """Build a timing table from the best columns of measurements, falling back on a column named `speedup`.

    The fallback is used if the best column's meaning was only guessed, and reading it fails or gives warnings
    (`caveats`). Those warnings are kept. `passed_over` has the numbers of the lines that were skipped.
    """
    counts = checks.read_gpu_counts(columns, options)
    candidates = relations.without_per_gpu_shares(columns, counts.by_row)
    figures = figure_columns(candidates, options.comparing)
    speedups = _fallback_speedups(columns, figures, options)
    if speedups is None:
        return _build_table(columns, figures, counts, options, passed_over)

    earlier_caveats = []
    with contextlib.suppress(UsageError):
        table = _build_table(columns, figures, counts, options, passed_over)
        if not table.caveats:
            return table
        earlier_caveats = table.caveats
    speedups_by_variant = {"": speedups}  # A lone column needs no variant, such as "FP32", to tell it from others.
    table = _build_table(columns, speedups_by_variant, counts, options, passed_over)
    return replace(table, caveats=earlier_caveats + table.caveats)


def _fallback_speedups(columns: list[Column], figures: dict[str, Column], options: TableOptions) -> Column | None:
    """Return the column named `speedup`, to be read if the chosen column of measurements proves wrong, or None.

    `figures` has the chosen columns, with a single one under the key "". There is no fallback if there are several, if
    that one has an exact name such as `seconds`, if hardware is compared, or if the user gave --scaling.
    """
    only_figure = figures.get("")
    if only_figure is None or has_exact_name(only_figure) or options.comparing or options.scaling:
        return None
    speedups = next((column for column in columns if column.role == "speedup" and has_exact_name(column)), None)
    if speedups and any(map(has_figure, speedups.cells)):
        return speedups
    return None


def _build_table(
    columns: list[Column],
    by_variant: dict[str, Column],
    counts: checks.GpuCounts,
    options: TableOptions,
    passed_over: list[int],
) -> TimingTable:
    """Build a timing table with a row for each measurement, with warnings and a description of how it was read.

    `by_variant` has the columns of measurements, by the words that tell them apart, such as "FP32". `columns` are all
    the file's columns, and `passed_over` has the numbers of the lines that were skipped.
    """
    figures = list(by_variant.values())
    weak = options.scaling == "weak"
    facts = _read_row_facts(columns, figures, counts, options)
    read = [*figures, *facts.used_columns]
    read_names = set(names_of(read))
    unread = [column for column in columns if column.name not in read_names]
    # Unread columns such as a learning rate may show that two rows are different runs, and not repeats.
    distinguishing = [column for column in unread if column.role in DISTINGUISHING_ROLES]
    table = _empty_table(columns, figures, facts, distinguishing, options)

    rates = {}
    for variant, figure in by_variant.items():
        rows = _add_rows(table, figure, variant, facts)
        for column in distinguishing:
            _check_unread_column(table, rows, column)
        figure_rates = {index: caveats.Rate(row.label, row.gpus, table.rate(row)) for index, row in rows.items()}
        rates[figure.name] = figure_rates

        # The table's own speedups and efficiencies are a check on these figures.
        ratios = [column for column in unread if caveats.is_ratio_of(column, figure, figures)]
        table.caveats += caveats.caveats_of(figure, figure_rates, ratios, figures, weak)
        read += [column.taken_as("efficiency") for column in ratios]
        unread = [column for column in unread if column not in ratios]
    if not table.rows:
        figures[0].refuse(0, "No row has a figure.")

    table.may_be_per_gpu = caveats.possibly_per_gpu(figures, rates, columns, facts.counts)
    table.per_gpu_advice = caveats.per_gpu_advice(figures)
    table.understood = describe_reading(read, unread, passed_over, weak=weak, has_unit_column=bool(facts.unit_column))
    return table


def _read_row_facts(
    columns: list[Column], figures: list[Column], counts: checks.GpuCounts, options: TableOptions
) -> _RowFacts:
    """Read what a table says about each row besides its measurements (`figures`): its label, and how it was run.

    For scaling curves, that includes the nodes and the batch size. For a comparison of hardware, it includes the price
    and the energy instead. Raise a UsageError if the rows make too many curves.
    """
    rows = len(counts.by_row)
    naming = naming_columns(columns, counts.by_row, options.comparing)
    labels = [_join_names(column.cells[index] for column in naming) for index in range(rows)]
    setups = [RowSetup()] * rows
    setup_columns: list[Column] = []
    if not options.comparing:
        setups, setup_columns = read_setups(columns, counts.by_row, labels, options.scaling)
        curves = {(label, setup.name) for label, setup in zip(labels, setups, strict=True)}
        shape.check_curve_limit(figures[0].sheet.path, len(figures) * len(curves), _advice_for_fewer_curves(naming))

    unit = column_with_role(columns, "unit")
    device = next(filter(is_device_column, columns), None)
    price = None
    energy = None
    if options.comparing:
        price = column_with_role(columns, *PRICES)
        if figures[0].role == "seconds" and options.scaling != "weak":  # Only then is each energy for the same work.
            energy = column_with_role(columns, "joules")
    optional_columns = [column for column in (unit, device, price, energy) if column]
    return _RowFacts(
        counts=counts.by_row,
        labels=labels,
        setups=setups,
        prices=checks.read_hourly_prices(price, counts.by_row) if price else [None] * rows,
        joules=read_values(energy) if energy else [None] * rows,
        naming=naming,
        unit_column=unit,
        device_column=device,
        used_columns=[*counts.columns, *setup_columns, *naming, *optional_columns],
    )


def _advice_for_fewer_curves(naming: Sequence[Column]) -> str:
    """Return what to do about too many curves: split the table, or ignore the column with the most names."""
    if not naming:
        return "Split it"
    column = max(naming, key=lambda column: len(set(column.cells)))
    return f"Split it, or say {column_flags([column.name], 'ignore')} if rows that differ only in that are repeats"


def _empty_table(
    columns: list[Column], figures: list[Column], facts: _RowFacts, distinguishing: list[Column], options: TableOptions
) -> TimingTable:
    """Return a timing table without rows, with its measure, scaling and unit set from the columns in `figures`.

    Step times become samples per second if the batch size is known. Raise a UsageError if it is unclear whether the
    work grew with the number of GPUs. `distinguishing` are unread columns that may hold settings of the runs.
    """
    role = figures[0].role
    # An unread column that varies, such as a gradient accumulation, may change the number of samples in a step.
    has_hidden_setting = not options.scaling and any(len(set(column.cells)) > 1 for column in distinguishing)
    has_batch_size = bool(facts.setups[0].batch_size)
    knows_samples_per_step = role in PER_STEP and has_batch_size and not has_hidden_setting
    knows_work = knows_samples_per_step or bool(options.scaling)
    compares_gpu_counts = len(set(facts.counts)) > 1
    if compares_gpu_counts and not knows_work:
        checks.check_work_is_fixed(figures[0], columns)

    table = TimingTable(figures[0].sheet.path)
    table.measure = "samples_per_s" if knows_samples_per_step else _measure_of(role)
    table.weak = options.scaling == "weak" and table.measure in TIMES
    # `table.scaling` says how the batch changes with the GPUs, which a time for the same total work does not show.
    is_time_for_fixed_work = role == "seconds" and not table.weak
    if not is_time_for_fixed_work:
        table.scaling = options.scaling
    if role in SAMPLE_RATES:
        table.unit = _unit_of_rates(figures, facts.unit_column)
    return table


def _measure_of(role: str) -> str:
    """Return the quantity that a column with this role is converted to: "step_seconds" for "steps_per_s", say."""
    if role in SAMPLE_RATES:
        return "samples_per_s"
    if role in PER_STEP:
        return "step_seconds"
    if role == "efficiency":
        return "speedup"
    return role


def _unit_of_rates(figures: Sequence[Column], unit_column: Column | None) -> str:
    """Return the one thing that the rates' headers and cells count, such as "tokens". If unclear, return "samples"."""
    units = set()
    for figure in figures:
        for cell in (unit_column or figure).cells[:SAMPLED_ROWS]:
            unit = counted_unit(f"{figure.name} {cell}")
            if unit:
                units.add(unit)
    return units.pop() if len(units) == 1 else "samples"


def _add_rows(table: TimingTable, figure: Column, variant: str, facts: _RowFacts) -> dict[int, TimingRow]:
    """Append a row to the table for each measurement in the column `figure`, and return those rows by cell index.

    A cell with no measurement is recorded in `table.failed`. `variant`, such as "FP32", becomes part of each label.
    """
    cells = figure.cells
    if facts.unit_column:
        cells = [f"{cell} {unit}".strip() for cell, unit in zip(cells, facts.unit_column.cells, strict=True)]
    rows = {}
    for index, value in enumerate(read_figures(figure._replace(cells=cells))):
        if value is None:
            table.failed.append(FailedCell(figure.name, figure.lines[index], figure.cells[index]))
        else:
            rows[index] = _make_row(table, figure, variant, facts, index, value)
    table.rows += rows.values()
    return rows


def _make_row(
    table: TimingTable, figure: Column, variant: str, facts: _RowFacts, index: int, value: float
) -> TimingRow:
    """Return the row for the figure at `index` of a column, with its value converted to the table's measure.

    A value for each GPU becomes a total, and a step's time becomes samples per second if the table holds those.
    `variant` is what tells this column of measurements from others, such as "FP32".
    """
    gpus = facts.counts[index]
    setup = facts.setups[index]
    if figure.role in ("samples_per_s_per_gpu", "efficiency"):
        value *= gpus
    elif figure.role == "steps_per_s":
        value = 1 / value
    if figure.role in PER_STEP and table.measure == "samples_per_s":
        setup = setup._replace(step_s=value)
        value = gpus * (setup.batch_size or 0) / value

    device = facts.device_column.cells[index].lower() if facts.device_column else None
    series = _join_names([facts.labels[index], variant]) or table.path.stem
    names = [(column.role, column.cells[index]) for column in facts.naming]
    names.append((figure.sheet.variant_role, variant))
    return TimingRow(
        label=_join_names([series, setup.name]),
        device=device if device in ("cpu", "cuda") else None,
        gpus=gpus,
        value=value,
        workload=_join_names(name for role, name in names if role == "workload"),
        hardware=_join_names(name for role, name in names if role != "workload"),
        price_per_hour=facts.prices[index],
        joules=facts.joules[index],
        series=series,
        task=_join_names(name for role, name in names if role != "label"),
        layout=setup,
        column=figure.name,
    )


def _check_unread_column(table: TimingTable, rows: dict[int, TimingRow], column: Column) -> None:
    """Raise a UsageError if an unread column differs between two rows with the same label, device and GPUs.

    Such rows would otherwise be pooled as repeats. If the column's meaning is unknown and it differs only between GPU
    counts, add its name to `table.changing`. `rows` has the table's rows by their index in the column.
    """
    indices = list(rows)
    cells = [column.cells[index] for index in indices]
    points = [(row.label, row.device, row.gpus) for row in rows.values()]
    change = checks.first_change(cells, points)
    if change is not None:
        index = indices[change]
        answers = {
            column_flags([column.name], "label"): "that tells curves apart",
            column_flags([column.name], "ignore"): "the rows are repeats",
        }
        column.ask(index, f"An earlier row for gpus={rows[index].gpus} differs.", answers)

    if column.role == "unknown" and column.name not in table.changing:
        curves = [(row.label, row.device) for row in rows.values()]
        if checks.first_change(cells, curves) is not None:
            table.changing.append(column.name)


def _join_names(names: Iterable[str]) -> str:
    """Join the names that are not empty with commas."""
    return ", ".join(name for name in names if name)
