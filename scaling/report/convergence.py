"""Training runs as text, and the plots of learning and of speedup to the target."""

import itertools
import textwrap

from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from scaling.analysis.convergence.summary import BatchWork, Convergence
from scaling.analysis.forecast.options import MEASURED
from scaling.analysis.forecast.planning import Plan, by_count
from scaling.analysis.remarks import texts_of
from scaling.report import plots
from scaling.report.sections import Section
from scaling.report.tables import UNKNOWN, figure, known_columns, ranks_name


def convergence_section(found: Convergence) -> Section:
    def work(row: BatchWork, per: float) -> str:
        return "over " * (not row.reached) + figure(row.work / per, 3) if row.reached or row.work > 1 else UNKNOWN

    rows, in_samples = found.batches, found.unit == "samples"
    endings = [[one.ending for one in found.runs if one.global_batch_size == row.global_batch_size] for row in rows]
    columns = {
        "Global batch": [f"{row.global_batch_size:,}" for row in rows],
        "Runs": [str(row.runs) for row in rows],
        "Reached": [str(own.count("reached")) if own else UNKNOWN for own in endings],
        "Diverged": [str(own.count("diverged") or UNKNOWN) for own in endings],
        "Learning rate": [row.lr or UNKNOWN for row in rows],
        "Steps": [work(row, row.global_batch_size) if in_samples else UNKNOWN for row in rows],
        found.unit.capitalize(): [work(row, 1) for row in rows],
        "Interval": [" to ".join(figure(end, 3) for end in row.work_interval or ()) or UNKNOWN for row in rows],
    }
    failed = [f"{one.run} ({one.ending}): {one.reason}" for one in found.runs if one.reason]
    about = (
        f"{found.model}, until {found.metric or 'its value'} is {found.target:g} or less"
        if found.model
        else found.source
    )
    lines = [found.message.text(), *failed]
    return Section(
        "Work to the target", about, [known_columns(columns)] * bool(rows), lines, notes=texts_of(found.notes)
    )


def learning_chart(found: Convergence) -> Figure | None:
    """Against samples, where small batches lead, and against steps, where large ones do."""
    if not (runs := [run for run in found.runs if len(run.at_steps) > 1]):
        return None
    chart = Figure(figsize=(7.0, 3.6), layout="constrained")
    sizes = sorted({run.global_batch_size for run in runs})
    colours = dict(zip(sizes, itertools.cycle(plots.COLOURS), strict=False))
    for axes, name in zip(chart.subplots(1, 2, sharey=True), ("Samples", "Optimizer steps"), strict=True):
        for run in runs:
            size, values = run.global_batch_size, next(iter(run.values.values()))
            pairs = zip(run.at_steps[::-1], values[::-1], strict=False)
            marks = [(step * (size if name == "Samples" else 1), value) for step, value in pairs if step]
            is_first = name == "Samples" and run is next(one for one in runs if one.global_batch_size == size)
            axes.plot(
                *zip(*marks, strict=True), color=colours[size], linewidth=1, label=f"{size:,}" if is_first else None
            )
        axes.axhline(found.target or 0, color="black", linewidth=0.7, label="Target" if name == "Samples" else None)
        axes.set(xscale="log", xlabel=name, ylabel=found.metric if name == "Samples" else None)
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.10g}"))
        axes.tick_params(which="minor", labelbottom=False)
        axes.grid()
    first, low = max(next(iter(run.values.values()))[0] for run in runs), found.target or 0
    if 0 < 20 * low < first:
        axes.set(yscale="log", ylim=(low / 2, 2 * first))
        axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    else:
        axes.set_ylim(low - 0.1 * (first - low), first + 0.2 * (first - low))  # a run that diverges leaves the plot
    chart.legend(loc="outside lower center", ncols=7, title="Global batch")
    return chart


def target_chart(plan: Plan) -> Figure:
    counts = [one for one in by_count(plan.known, plan.predictions) if one.speedup]
    axes = (chart := Figure(figsize=(6.0, 3.9))).subplots()
    first, last = plan.baseline_gpus, counts[-1].gpus
    axes.plot([first, last], [1, last / first], color="black", linewidth=0.7, label="Ideal")
    names = {"speedup": "Speedup of throughput", "speedup_to_target": "Speedup to the target, with its interval"}
    for (name, label), colour, marker in zip(names.items(), plots.COLOURS, plots.MARKERS, strict=False):
        axes.plot(
            [one.gpus for one in counts],
            [getattr(one, name) for one in counts],
            color=colour,
            marker=marker,
            label=label,
        )
        for one in counts:
            if one.basis not in MEASURED:
                axes.plot(one.gpus, getattr(one, name), marker, color=colour, markerfacecolor="white")
            if name == "speedup_to_target" and (interval := one.speedup_to_target_interval):
                axes.plot([one.gpus] * 2, interval, color=colour, linewidth=5, alpha=0.25, solid_capstyle="butt")
    if any(one.basis not in MEASURED for one in counts):
        axes.plot([], [], "o", color=plots.GREY, markerfacecolor="white", label="With a predicted throughput")
    axes.set_yscale("log", base=2)
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    plots.count_axis(axes, [one.gpus for one in counts], logarithmic=True)
    axes.set(xlabel=ranks_name(plan.device), ylabel="Speedup")
    axes.set_title(textwrap.shorten(plan.label, 70), fontsize=10, loc="left")
    axes.legend(loc="upper left")
    return chart
