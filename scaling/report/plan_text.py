"""A plan as text and as rows."""

from collections.abc import Callable

from scaling.analysis.forecast.options import Option
from scaling.analysis.forecast.planning import Plan, by_count
from scaling.analysis.forecast.predictions import Prediction, SelfTest
from scaling.analysis.remarks import texts_of
from scaling.analysis.units import duration
from scaling.record.spec import count_of
from scaling.report import tables
from scaling.report.sections import Section, Table
from scaling.report.tables import UNKNOWN, figure

Columns = dict[str, Callable[[Prediction, Option], str]]

BASES = {"step model": "predicted", "law": "predicted (law)", None: UNKNOWN}


def counts_of(plan: Plan) -> list[tuple[str, Prediction, Option]]:
    """With the label of each. The plan's own variant comes first."""
    options = {(option.label, option.gpus): option for option in plan.options}
    return [
        (variant.label, one, options.get((variant.label, one.gpus), Option(gpus=one.gpus, nodes=one.nodes)))
        for variant in (plan, *plan.variants)
        for one in by_count(variant.known, variant.predictions)
    ]


def plan_sections(plan: Plan, *, narrow: bool = False) -> list[Section]:
    """For a `narrow` page, the speeds and the costs get a table each."""
    tokens, billed = plan.unit == "tokens", plan.needs.is_request
    speeds: Columns = {
        "Nodes": lambda one, _: str(one.nodes or UNKNOWN),
        "Basis": lambda one, _: BASES.get(one.basis, str(one.basis)),
        tables.rate_title(plan.unit): lambda one, _: figure(one.tokens_per_s if tokens else one.samples_per_s),
        "Speedup": lambda one, option: f"{one.speedup:.2f}" if one.speedup and option.efficiency else UNKNOWN,
        "Interval": lambda one, _: UNKNOWN if one.speedup == 1 else tables.span(one.speedup_interval),
        "Global batch": lambda one, _: (
            f"{one.global_batch_size:,}" if one.work_ratio and one.global_batch_size else UNKNOWN
        ),
        "Work": lambda one, _: f"{one.work_ratio:.2f}" if one.work_ratio else UNKNOWN,
        "To target": lambda one, _: f"{one.speedup_to_target:.2f}" if one.speedup_to_target else UNKNOWN,
        "Its interval": lambda one, _: tables.span(one.speedup_to_target_interval),
    }
    costs: Columns = {
        "Efficiency": lambda _, option: f"{option.efficiency:.1%}" if option.efficiency else UNKNOWN,
        "Wall time": lambda _, option: wall_time(option),
        "Rank-hours" if plan.device == "cpu" else "GPU-hours": lambda _, option: figure(option.gpu_hours, digits=3),
        "Node-hours": lambda _, option: figure(option.node_hours) if billed else UNKNOWN,
        "Cost": lambda _, option: f"{option.cost:,.2f}" if option.cost else UNKNOWN,
        "kWh": lambda _, option: figure(option.energy_kwh, digits=3),
        "Misses": lambda _, option: ", ".join(option.misses) or UNKNOWN,
    }
    rows = counts_of(plan)
    lines = [
        f"No prediction for {count_of(one.gpus, plan.device)}. {one.reason.text()}"
        for label, one, _ in rows
        if one.reason and label == plan.label
    ]
    if plan.stops_paying:
        lines += [
            "Work is over the baseline's. Efficiency, time and cost are to the target.",
            plan.stops_paying.text(),
        ]
    if plan.serial_fraction is not None:
        lines.append(f"Amdahl's serial fraction: {plan.serial_fraction:.2%}")
    if plan.self_test:
        lines.append(self_test_sentence(plan.self_test, plan.device))
    advice = plan.recommendation
    caveats = [stated.caveat for stated in advice.doubts]  # They are printed once, beside the recommendation.
    findings = texts_of(finding for finding in plan.findings if finding not in caveats)
    notes = texts_of(note for note in plan.notes if note not in caveats)
    beside = texts_of(
        filter(
            None,
            [advice.request, advice.left_out, *advice.doubts, plan.next_launch.message if plan.next_launch else None],
        )
    )
    about = f"With its {len(plan.variants)} other variant(s). The lines below the table are about this one."
    shown = [_table(plan, rows, columns) for columns in ([speeds, costs] if narrow else [speeds | costs])]
    return [
        Section(plan.label, about * bool(plan.variants), shown, lines, findings, notes),
        Section(advice.message.text(), lines=beside),
    ]


def wall_time(option: Option) -> str:
    """Return the option's time to solution, which is a lower bound if it leaves anything out."""
    if not option.wall_s:
        return UNKNOWN
    return f"at least {duration(option.wall_s)}" if option.leaves_out else duration(option.wall_s)


def _table(plan: Plan, rows: list[tuple[str, Prediction, Option]], columns: Columns) -> Table:
    cells = {tables.ranks_name(plan.device): [str(one.gpus) for _, one, _ in rows]}
    cells |= {name: [cell(one, option) for _, one, option in rows] for name, cell in columns.items()}
    if plan.variants:
        return tables.known_columns({"Variant": [label for label, _, _ in rows], **cells}, 1)
    return tables.known_columns(cells)


def self_test_sentence(test: SelfTest, device: str | None) -> str:
    return (
        f"Self-test: with {count_of(test.gpus, device)} hidden{', but for their all-reduce' * test.used_its_link}, the "
        f"prediction is {test.predicted_speedup:.2f} ({tables.span(test.speedup_interval)}) against "
        f"{test.measured_speedup:.2f}, an error of {test.error:+.1%}."
        + ("" if test.held else " The interval missed it, so trust the predictions less than it says.")
    )
