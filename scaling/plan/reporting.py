"""A plan's parts of the report and the application: its sections, and the plot of its speedup to the target."""

import functools
import textwrap
from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from scaling.analysis.forecast.options import MEASURED
from scaling.analysis.forecast.predictions import Prediction
from scaling.plan.kinds import kind_of
from scaling.plan.planning import Plan
from scaling.plan.text import counts_section
from scaling.report import plots
from scaling.report.plan_parts import PlanParts, TargetParts
from scaling.report.tables import ranks_name

MAX_TITLE_LENGTH = 70


def for_report(plan: Plan) -> PlanParts:
    """Return the finished parts that the plan adds to the report and the application.

    There are always the figures for the application. A plan by the time to a training target adds its tables and chart.
    """
    target = None
    if plan.convergence and plan.stops_paying:
        target = TargetParts(
            convergence=plan.convergence,
            counts=counts_section(plan, narrow=True),
            draw_chart=functools.partial(_target_chart, plan),
        )
    return PlanParts(kind=kind_of(plan), target=target)


def _target_chart(plan: Plan) -> Figure:
    """Plot the speedup of throughput and the speedup to the target against the count, beside the ideal."""
    counts = [count for count in plan.by_count() if count.speedup]
    chart = Figure(figsize=(6.0, 3.9))
    axes = chart.subplots()
    largest = counts[-1].gpus
    axes.plot(
        [plan.baseline_gpus, largest], [1, largest / plan.baseline_gpus], color="black", linewidth=0.7, label="Ideal"
    )
    of_throughput = [count.speedup or 0.0 for count in counts]
    _draw_speedups(axes, counts, of_throughput, style_index=0, label="Speedup of throughput")
    to_target = [count.speedup_to_target or 0.0 for count in counts]
    _draw_speedups(axes, counts, to_target, style_index=1, label="Speedup to the target, with its interval")
    for count in counts:
        interval = count.speedup_to_target_interval
        if interval:
            bar_x = [count.gpus, count.gpus]  # The interval is drawn as a pale vertical bar.
            axes.plot(bar_x, interval, color=plots.COLOURS[1], linewidth=5, alpha=0.25, solid_capstyle="butt")
    if any(count.basis not in MEASURED for count in counts):  # An empty line, for its entry in the legend.
        axes.plot([], [], "o", color=plots.GREY, markerfacecolor="white", label="With a predicted throughput")

    axes.set_yscale("log", base=2)
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    plots.count_axis(axes, [count.gpus for count in counts], logarithmic=True)
    axes.set(xlabel=ranks_name(plan.device), ylabel="Speedup")
    axes.set_title(textwrap.shorten(plan.label, MAX_TITLE_LENGTH), fontsize=10, loc="left")
    axes.legend(loc="upper left")
    return chart


def _draw_speedups(
    axes: Axes, counts: Sequence[Prediction], speedups: Sequence[float], style_index: int, label: str
) -> None:
    """Draw a line through the speedup at each count, with hollow markers at the counts that are predictions."""
    colour = plots.COLOURS[style_index]
    marker = plots.MARKERS[style_index]
    axes.plot([count.gpus for count in counts], speedups, color=colour, marker=marker, label=label)
    for count, speedup in zip(counts, speedups, strict=True):
        if count.basis not in MEASURED:
            axes.plot(count.gpus, speedup, marker, color=colour, markerfacecolor="white")
