"""A plan as text and as rows."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from scaling.analysis.forecast.options import Option
from scaling.analysis.forecast.predictions import Prediction
from scaling.analysis.phrases import counted
from scaling.analysis.remarks import texts_of
from scaling.plan.planning import Plan
from scaling.record.spec import count_of
from scaling.report import tables
from scaling.report.forecast_text import self_test_sentence, wall_time
from scaling.report.sections import Section, Table
from scaling.report.tables import UNKNOWN, figure

BASIS_WORDS = {"step model": "predicted", "law": "predicted (law)", None: UNKNOWN}


class PlanRow(NamedTuple):
    """One variant at one count."""

    label: str
    prediction: Prediction
    option: Option  # It has only the GPUs and nodes, for a count without a figure.


Columns = dict[str, Callable[[PlanRow], str]]  # By its title, the function that gives a column's cells.


def plan_rows(plan: Plan) -> list[PlanRow]:
    """Return a row for each variant and count. The variant that the plan is about comes first."""
    options = {(option.label, option.gpus): option for option in plan.options}
    rows = []
    for forecast in (plan, *plan.variants):  # A plan is itself the forecast of its main variant.
        for count in forecast.by_count():
            blank = Option(gpus=count.gpus, nodes=count.nodes)  # A count that could not be predicted has no option.
            option = options.get((forecast.label, count.gpus), blank)
            rows.append(PlanRow(forecast.label, count, option))
    return rows


def plan_sections(plan: Plan) -> list[Section]:
    """Return the plan as the command prints it: the table of counts. The answer follows it."""
    return [counts_section(plan)]


def counts_section(plan: Plan, *, narrow: bool = False) -> Section:
    """Return the table of counts with its findings and notes. If `narrow`, speeds and costs get a table each."""
    speeds = _speed_columns(plan)
    costs = _cost_columns(plan)
    column_sets = [speeds, {"Basis": speeds["Basis"]} | costs] if narrow else [speeds | costs]
    description = ""
    if plan.variants:
        description = f"Beside {counted(len(plan.variants), 'other variant')}. The lines below are about this one."
    # The caveats are printed beside the recommendation, so they are left out here.
    caveats = [stated.caveat for stated in plan.recommendation.doubts]
    return Section(
        heading=plan.label,
        description=description,
        tables=[_table(plan, columns) for columns in column_sets],
        lines=_lines_below_table(plan),
        findings=texts_of(finding for finding in plan.findings if finding not in caveats),
        notes=texts_of(note for note in plan.notes if note not in caveats),
    )


def _lines_below_table(plan: Plan) -> list[str]:
    """Return the lines on counts without a prediction, on the target, on the serial fraction and on the self-test."""
    lines = [
        f"No prediction for {count_of(count.gpus, plan.device)}. {count.reason.text()}"
        for count in plan.by_count()
        if count.reason
    ]
    if plan.stops_paying:
        lines.append("Work is over the baseline's. Efficiency, time and cost are to the target.")
        lines.append(plan.stops_paying.text())
    if plan.serial_fraction is not None:
        lines.append(f"Amdahl's serial fraction: {plan.serial_fraction:.2%}")
    if plan.self_test:
        lines.append(self_test_sentence(plan.self_test, plan.device))
    return lines


def _speed_columns(plan: Plan) -> Columns:
    """Return the table's columns on throughput, and on the speedup to the target.

    Each title maps to a function that gives the text of a row's cell.
    """

    def rate(row: PlanRow) -> str:
        return figure(row.prediction.tokens_per_s if plan.unit == "tokens" else row.prediction.samples_per_s)

    def speedup(row: PlanRow) -> str:
        # If a plan has a single option, that has no efficiency, and its speedup over itself is not worth showing.
        return _formatted(row.prediction.speedup, ".2f") if row.option.efficiency else UNKNOWN

    def interval(row: PlanRow) -> str:
        is_baseline = row.prediction.speedup == 1
        return UNKNOWN if is_baseline else tables.span(row.prediction.speedup_interval)

    def global_batch(row: PlanRow) -> str:
        is_to_target = bool(row.prediction.work_ratio)  # Only a plan under --convergence shows the batch.
        return _formatted(row.prediction.global_batch_size, ",") if is_to_target else UNKNOWN

    return {
        "Nodes": lambda row: str(row.prediction.nodes or UNKNOWN),
        "Basis": lambda row: BASIS_WORDS.get(row.prediction.basis, str(row.prediction.basis)),
        tables.rate_title(plan.unit): rate,
        "Speedup": speedup,
        "Interval": interval,
        "Global batch": global_batch,
        "Work": lambda row: _formatted(row.prediction.work_ratio, ".2f"),
        "To target": lambda row: _formatted(row.prediction.speedup_to_target, ".2f"),
        "Its interval": lambda row: tables.span(row.prediction.speedup_to_target_interval),
    }


def _cost_columns(plan: Plan) -> Columns:
    """Return the table's columns on efficiency, time, cost and the limits that are missed.

    Each title maps to a function that gives the text of a row's cell.
    """
    hours_title = "Rank-hours" if plan.device == "cpu" else "GPU-hours"
    return {
        "Efficiency": lambda row: _formatted(row.option.efficiency, ".1%"),
        "Wall time": lambda row: wall_time(row.option),
        hours_title: lambda row: figure(row.option.gpu_hours, digits=3),
        "Node-hours": lambda row: figure(row.option.node_hours) if plan.needs.is_request else UNKNOWN,
        "Cost": lambda row: _formatted(row.option.cost, ",.2f"),
        "kWh": lambda row: figure(row.option.energy_kwh, digits=3),
        "Misses": lambda row: ", ".join(row.option.misses) or UNKNOWN,
    }


def _formatted(value: float | None, format_spec: str) -> str:
    """Return the value in that format, or the mark for an unknown value if it is None or 0."""
    return format(value, format_spec) if value else UNKNOWN


def _table(plan: Plan, columns: Columns) -> Table:
    """Return a table of the plan's rows: the variant if there are several, the GPU count, and then `columns`.

    A column in which no value is known is dropped.
    """
    rows = plan_rows(plan)
    cells = {tables.ranks_name(plan.device): [str(row.prediction.gpus) for row in rows]}
    for title, cell_of in columns.items():
        cells[title] = [cell_of(row) for row in rows]
    if plan.variants:
        cells = {"Variant": [row.label for row in rows], **cells}
    table = tables.known_columns(cells, text_columns=1 if plan.variants else 0)
    if "Basis" not in table.header:
        return table
    return replace(table, key_columns=table.header.index("Basis") + 1)  # A prediction is marked in each part.
