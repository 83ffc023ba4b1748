"""From a file to a timing table: a grid, its shape, each column's role, and the checks between them."""

import contextlib
import itertools
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from scaling.errors import UsageError
from scaling.importers.tables import checks, doubts, grouping, opening, questions, relations, roles, shape
from scaling.importers.tables.advice import column_flags
from scaling.importers.tables.headers import BATCHES, COUNTS, PRICES, ROLES, SECONDS, TIMES, unit_of
from scaling.importers.tables.roles import TableOptions, the_one
from scaling.importers.tables.values import BadCell, Column, has_figure, read_figures, read_values
from scaling.sheets.numbers import readings

MAX_BYTES = opening.MAX_BYTES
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
    column: str = ""  # that its value is from


@dataclass
class TimingTable:
    path: Path
    measure: str = ""  # "samples_per_s", "seconds", "step_seconds" or "speedup"
    weak: bool = False  # a time is for the same work on each GPU
    scaling: str | None = None  # of the batch, as the user said
    may_be_per_gpu: set[str] = field(default_factory=set)  # the columns of rates that nothing shows to be totals
    per_gpu_advice: str = ""  # the flags that say whether they are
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
    """Return the table. A refusal names the flags that settle it, unless only another file could."""
    options = options or TableOptions()
    columns, passed_over = opening.read_columns(path, options)
    try:
        return _surest_table(columns, options, passed_over)
    except BadCell as error:
        raise questions.bad_cell(error) from error


def _surest_table(columns: list[Column], options: TableOptions, passed_over: list[int]) -> TimingTable:
    """Read the figures. If their meaning was guessed and they are in doubt, prefer a column that is named speedup."""
    counted: list[Column] = []
    counts = checks.gpu_counts(columns, options, counted)
    figures = roles.figure_columns(_without_shares(columns, counts), options)
    is_guess = "" in figures and not (roles.has_exact_name(figures[""]) or options.comparing or options.scaling)
    speedups = [column for column in columns if column.role == "speedup" and roles.has_exact_name(column)]
    if not is_guess or not speedups or not any(map(has_figure, speedups[0].cells)):
        return _table(columns, figures, counts, counted, options, passed_over)
    first_doubts = []
    with contextlib.suppress(UsageError):
        table = _table(columns, figures, counts, counted, options, passed_over)
        if not table.doubts:
            return table
        first_doubts = table.doubts
    table = _table(columns, {"": speedups[0]}, counts, counted, options, passed_over)
    return replace(table, doubts=first_doubts + table.doubts)


def _without_shares(columns: list[Column], counts: list[int]) -> list[Column]:
    """Leave out a rate that is another divided by the count: whatever its header says, it is no total."""
    rates = [column for column in columns if column.role == "samples_per_s"][: relations.MAX_COLUMNS]
    shares = {rate.name for rate in rates if any(relations.is_share_of(rate, total, counts) for total in rates)}
    return [column for column in columns if column.stated or column.name not in shares]


def _table(
    columns: list[Column],
    figures: dict[str, Column],
    counts: list[int],
    counted: list[Column],
    options: TableOptions,
    skipped: list[int],
) -> TimingTable:
    read = [*figures.values(), *counted]
    first = read[0]
    role = first.role
    weak = options.scaling == "weak"
    table = TimingTable(first.sheet.path)
    naming, blank = grouping.naming_columns(columns, counts, options.comparing), [None] * len(counts)
    labels = [_joined(column.cells[place] for column in naming) for place in range(len(counts))]
    layouts = grouping.read_layouts([] if options.comparing else columns, counts, labels, options.scaling, read)
    curves = len(figures) * len({(label, layout.name) for label, layout in zip(labels, layouts, strict=True)})
    if not options.comparing:
        shape.check_size(table.path, curves, _fewer_curves(naming))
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
    if role == "efficiency":
        table.measure = "speedup"
    table.weak = weak and table.measure in TIMES
    table.scaling = None if role == "seconds" and not weak else options.scaling  # the same work says nothing of a batch
    units = {unit_of(f"{one.name} {cell}") for one in figures.values() for cell in (unit or one).cells[:100]} - {None}
    table.unit = ("samples" in role and len(units) == 1 and units.pop()) or "samples"

    rates = {}
    for variant, figure in figures.items():
        cells = [f"{a} {b}".strip() for a, b in zip(figure.cells, unit.cells, strict=True)] if unit else figure.cells
        rows = dict[int, Row]()
        for place, value in enumerate(read_figures(figure._replace(cells=cells))):
            if value is None:
                table.failed.append((figure.name, figure.lines[place], figure.cells[place]))
                continue
            gpus, layout, kind = counts[place], layouts[place], device and device.cells[place].lower()
            if role in ("samples_per_s_per_gpu", "efficiency"):
                value *= gpus
            elif role == "steps_per_s":
                value = 1 / value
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
                column=figure.name,
            )
        table.rows += rows.values()
        _check_unread(table, rows, telling)
        rates[figure.name] = {place: doubts.Rate(row.label, row.gpus, table.rate(row)) for place, row in rows.items()}
        own = [column for column in unread if doubts.is_about(column, figure, [*figures.values()])]
        found = [doubts.disagreement(ratios, figure, rates[figure.name], [*figures.values()], weak) for ratios in own]
        found.append(doubts.odd_baseline(figure, rates[figure.name], [*figures.values()]))
        table.doubts += filter(None, found)
        read += [column.taken_as("efficiency") for column in own]
        unread = [column for column in unread if column not in own]
    if not table.rows:
        first.refuse(0, "No row has a figure.")
    table.may_be_per_gpu = doubts.possibly_per_gpu([*figures.values()], rates, columns, counts)
    table.per_gpu_advice = doubts.per_gpu_advice([*figures.values()])
    table.understood = _described(read, weak, bool(unit))
    if unread:
        table.understood.append(f"not read: {_joined(column.name for column in unread):.300}")
    if skipped:
        table.understood.append(f"passed over: line {_listed(skipped)}")
    return table


def _fewer_curves(naming: Sequence[Column]) -> str:
    if not naming:
        return "Split it"
    column = max(naming, key=lambda column: len(set(column.cells)))
    return f"Split it, or say {column_flags([column.name], 'ignore')} if rows that differ only in that are repeats"


def _check_unread(table: TimingTable, rows: dict[int, Row], unread: list[Column]) -> None:
    """A second row for a count is a repeat, unless another column shows that it timed something else."""
    curves = [(row.label, row.device) for row in rows.values()]
    points = [(row.label, row.device, row.gpus) for row in rows.values()]
    for column in unread:
        cells = [column.cells[place] for place in rows]
        odd = checks.first_change(cells, points)
        if odd is not None:
            place = list(rows)[odd]
            answers = {
                column_flags([column.name], "label"): "that tells curves apart",
                column_flags([column.name], "ignore"): "the rows are repeats",
            }
            column.ask(place, f"An earlier row for gpus={rows[place].gpus} differs.", answers)
        if column.role == "unknown" and checks.first_change(cells, curves) and column.name not in table.changing:
            table.changing.append(column.name)


def _described(read: Sequence[Column], weak: bool, has_units: bool) -> list[str]:
    by_phrase = dict[str, dict[str, None]]()
    for column in sorted(read, key=lambda column: ROLES.index(column.role)):
        phrase, unit = roles.UNDERSTOOD[column.role], UNIT_NAMES.get(column.meaning.unit or 1, "")
        phrase += f" for the same work {'on each GPU' if weak else 'at every count'}" * (column.role == "seconds")
        phrase += f", in {unit}" * (column.role in TIMES[:2] and not has_units and any(map(readings, column.cells)))
        phrase += f", per {unit[:-1]}" * ("per_s" in column.role and unit != "seconds")
        if column.meaning.scale != 1:
            phrase += f", times {column.meaning.scale:,.10g}"
        if column.role == "efficiency" and column.stated:
            phrase = "the scaling efficiency"
        by_phrase.setdefault(phrase, {})[repr(column.name)] = None
    return [f"{_listed(names)} {'are each' if len(names) > 1 else 'is'} {what}" for what, names in by_phrase.items()]


def _joined(names: Iterable[str]) -> str:
    return ", ".join(filter(None, names))


def _listed(items: Collection[object]) -> str:
    return _joined(map(str, itertools.islice(items, 10))) + " and more" * (len(items) > 10)
