"""Training runs as a table, and the plot of their learning curves."""

import itertools
from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from scaling.analysis.convergence.summary import BatchWork, Convergence, LearningRun
from scaling.analysis.remarks import texts_of
from scaling.report import plots
from scaling.report.sections import Section
from scaling.report.tables import UNKNOWN, figure, known_columns

LOG_SCALE_FROM = 20  # A metric that starts at more than that many times its target is drawn on a logarithmic axis.


def convergence_section(convergence: Convergence) -> Section:
    """Return the section on training to a target: a table of the work that each batch size needed.

    Below the table stand the conclusion about the critical batch size, and the runs that failed.
    """
    description = convergence.source
    if convergence.model:
        metric = convergence.metric or "its value"
        side = "more" if convergence.mode == "max" else "less"
        description = f"{convergence.model}, until {metric} is {convergence.target:g} or {side}"
    tables = [known_columns(_columns(convergence))] if convergence.batches else []
    failures = [f"{run.run} ({run.ending}): {run.reason}" for run in convergence.runs if run.reason]
    lines = [convergence.message.text(), *failures]
    return Section("Work to the target", description, tables, lines, notes=texts_of(convergence.notes))


def _columns(convergence: Convergence) -> dict[str, list[str]]:
    """Return the cells of the table, by the title of their column. Each row is one global batch size."""
    rows = convergence.batches
    endings_by_row = [
        [run.ending for run in convergence.runs if run.global_batch_size == row.global_batch_size] for row in rows
    ]
    steps_are_known = convergence.unit == "samples"
    return {
        "Global batch": [f"{row.global_batch_size:,}" for row in rows],
        "Runs": [str(row.runs) for row in rows],
        "Reached": [str(endings.count("reached")) if endings else UNKNOWN for endings in endings_by_row],
        "Diverged": [str(endings.count("diverged") or UNKNOWN) for endings in endings_by_row],
        "Learning rate": [row.lr or UNKNOWN for row in rows],
        "Steps": [_work_cell(row, divisor=row.global_batch_size) if steps_are_known else UNKNOWN for row in rows],
        convergence.unit.capitalize(): [_work_cell(row, divisor=1) for row in rows],
        "Interval": [_interval_cell(row) for row in rows],
    }


def _work_cell(row: BatchWork, divisor: float) -> str:
    """Return as text the work that a batch size needed to reach the target, divided by `divisor`.

    A divisor of the batch size turns samples into steps. If the runs stopped short of the target, the work is a lower
    bound, such as "over 5,000".
    """
    amount = figure(row.work / divisor, 3)
    if row.reached:
        return amount
    is_known = row.work > 1  # A work of 1 stands in for runs that left no figure.
    return f"over {amount}" if is_known else UNKNOWN


def _interval_cell(row: BatchWork) -> str:
    if not row.work_interval:
        return UNKNOWN
    low, high = row.work_interval
    return f"{figure(low, 3)} to {figure(high, 3)}"


def learning_chart(convergence: Convergence) -> Figure | None:
    """Return a chart of each training run's metric in two panels: against samples, and against optimizer steps.

    Small batches tend to need fewer samples, and large ones fewer steps. Return None if no run was evaluated more than
    once.
    """
    runs = [run for run in convergence.runs if len(run.at_steps) > 1]
    if not runs:
        return None
    target = convergence.target or 0
    chart = Figure(figsize=(7.0, 3.6), layout="constrained")
    by_samples, by_steps = chart.subplots(1, 2, sharey=True)
    _draw_runs(by_samples, runs, target, against_samples=True)
    _draw_runs(by_steps, runs, target, against_samples=False)
    by_samples.set(xlabel="Samples", ylabel=convergence.metric)
    by_steps.set(xlabel="Optimizer steps")
    starts = [_metric_values(run)[0] for run in runs]
    _limit_metric_axis(by_steps, min(starts) if convergence.mode == "max" else max(starts), target)
    chart.legend(loc="outside lower center", ncols=7, title="Global batch")
    return chart


def _metric_values(run: LearningRun) -> list[float]:
    """Return the values over time of the run's first metric, which is the one that has the target."""
    return next(iter(run.values.values()))


def _draw_runs(axes: Axes, runs: Sequence[LearningRun], target: float, *, against_samples: bool) -> None:
    """Draw each run's metric against samples or steps, in a colour for each batch size, and a line at the target.

    Two such panels share a legend, so only the one against samples labels its lines, once for each batch size.
    """
    sizes = sorted({run.global_batch_size for run in runs})
    colours = dict(zip(sizes, itertools.cycle(plots.COLOURS), strict=False))
    unused_labels = {size: f"{size:,}" for size in sizes} if against_samples else {}
    for run in runs:
        size = run.global_batch_size
        x_per_step = size if against_samples else 1
        label = unused_labels.pop(size, None)  # Only the first run of each size gets one.
        # The lists are paired from their ends, because a metric may have no value at step 0.
        evaluations = zip(reversed(run.at_steps), reversed(_metric_values(run)), strict=False)
        # Step 0 cannot be shown on a logarithmic axis.
        points = [(step * x_per_step, value) for step, value in evaluations if step != 0]
        xs_and_ys = zip(*points, strict=True)
        axes.plot(*xs_and_ys, color=colours[size], linewidth=1, label=label)
    axes.axhline(target, color="black", linewidth=0.7, label="Target" if against_samples else None)
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.10g}"))
    axes.tick_params(which="minor", labelbottom=False)
    axes.grid()


def _limit_metric_axis(axes: Axes, start: float, target: float) -> None:
    """Make the y axis span from the metric's value at the start to its target. A run that diverges leaves the plot."""
    if target > 0 and start > LOG_SCALE_FROM * target:
        axes.set(yscale="log", ylim=(target / 2, 2 * start))
        axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    else:
        fall = start - target
        axes.set_ylim(*sorted((target - 0.1 * fall, start + 0.2 * fall)))
