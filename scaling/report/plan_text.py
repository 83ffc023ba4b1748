"""A plan on standard output."""

from collections.abc import Callable

from rich.text import Text

from scaling.analysis.curves.summary import Curve
from scaling.analysis.forecast.planning import Plan
from scaling.analysis.forecast.predictions import Prediction, SelfTest
from scaling.analysis.forecast.recommend import Option, hours_name
from scaling.analysis.units import duration
from scaling.console import stdout
from scaling.record.spec import count_of
from scaling.report import tables
from scaling.report.tables import UNKNOWN, figure
from scaling.report.terminal import print_table

BASES = {"step model": "predicted", "law": "predicted (law)", None: UNKNOWN}


def print_plan(plan: Plan, curve: Curve) -> None:
    counts = sorted({one.gpus: one for one in (*plan.known, *plan.predictions)}.values(), key=lambda one: one.gpus)
    options = {option.gpus: option for option in plan.options}
    columns: dict[str, Callable[[Prediction, Option], str]] = {
        tables.ranks_name(plan.device): lambda one, _: str(one.gpus),
        "Nodes": lambda one, _: str(one.nodes or UNKNOWN),
        "Basis": lambda one, _: BASES.get(one.basis, str(one.basis)),
        "Samples/s": lambda one, _: figure(one.samples_per_s),
        "Speedup": lambda one, _: f"{one.speedup:.2f}" if one.speedup else UNKNOWN,
        "Interval": lambda one, _: UNKNOWN if one.gpus == plan.baseline_gpus else tables.span(one.speedup_interval),
        "Efficiency": lambda one, _: f"{one.efficiency:.1%}" if one.efficiency else UNKNOWN,
        "Wall time": lambda _, option: duration(option.wall_s) if option.wall_s else UNKNOWN,
        hours_name(curve).replace("rank", "Rank"): lambda _, option: figure(option.gpu_hours, digits=3),
        "Cost": lambda _, option: f"{option.cost:,.2f}" if option.cost else UNKNOWN,
        "kWh": lambda _, option: figure(option.energy_kwh, digits=3),
        "Misses": lambda _, option: ", ".join(option.misses) or UNKNOWN,
    }
    stdout.print(plan.label, style="bold")
    rows = [(one, options.get(one.gpus, Option(gpus=None))) for one in counts]
    print_table(*tables.known_columns({name: [cell(*row) for row in rows] for name, cell in columns.items()}))
    for one in counts:
        if one.reason:
            stdout.print(f"No prediction for {count_of(one.gpus, plan.device)}. {one.reason}", style="yellow")
    if plan.serial_fraction is not None:
        stdout.print(f"Amdahl's serial fraction: {plan.serial_fraction:.2%}")
    if plan.self_test:
        stdout.print(self_test_sentence(plan.self_test, plan.device))
    for finding in plan.findings:
        stdout.print(Text(f"Finding: {finding.message}", style="yellow"))
    for note in plan.notes:
        stdout.print(f"Note: {note}")
    stdout.print(f"\n{plan.recommendation.message}", style="bold")


def self_test_sentence(test: SelfTest, device: str | None) -> str:
    return (
        f"Self-test: with {count_of(test.gpus, device)} hidden{', but for their all-reduce' * test.used_its_link}, the "
        f"prediction is {test.predicted_speedup:.2f} ({tables.span(test.speedup_interval)}) against "
        f"{test.measured_speedup:.2f}, an error of {test.error:+.1%}."
        + ("" if test.held else " The interval missed it, so trust the predictions less than it says.")
    )
