"""The report's charts of where the time went: by cause, by rank, and by step."""

import math
import textwrap
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from scaling.analysis.curves.summary import LOST_PHASES, Curve, Point, Summary, parts_to_show
from scaling.record.spec import count_of
from scaling.report import plots

PART_COLOURS = dict(zip(LOST_PHASES, ("#E69F00", "#0072B2", "#CC79A7", "#D55E00", "#009E73", "#999999"), strict=True))
MAX_CURVES_PREDICTED = 3  # With more, the dashed lines of the predictions would hide the measurements.
MAX_PANELS = 6
MAX_PANELS_ACROSS = 3


def report_charts(summary: Summary, folder: Path) -> dict[str, bytes]:
    """Return the SVG images that only the HTML report shows, by name. Leave out a chart that has nothing to show.

    The images are cached in `folder`.
    """
    images = {
        "speedup": _speedup_images(summary, folder),
        "lost": plots.images_of(folder, "lost", ["svg"], lost_chart, summary.curves),
        "ranks": plots.images_of(folder, "ranks", ["svg"], ranks_chart, summary.curves),
        "steps": plots.images_of(folder, "steps", ["svg"], steps_chart, summary.curves),
    }
    return {name: by_suffix["svg"] for name, by_suffix in images.items() if by_suffix}


def _speedup_images(summary: Summary, folder: Path) -> dict[str, bytes]:
    """Return the plot of the speedup with the answer's predictions, by suffix. Return {} if no curve has a speedup."""
    if all(len(curve.points) == 1 for curve in (*summary.curves, *summary.published)):
        return {}
    outlooks = []
    if summary.answer and len(summary.curves) <= MAX_CURVES_PREDICTED:
        outlooks = summary.answer.outlooks
    # Charts are cached by their inputs, so pass on only the parts of the summary that they show.
    shown = Summary(summary.curves, published=summary.published)
    return plots.images_of(folder, "predicted_speedup", ["svg"], plots.draw, shown, "speedup", outlooks)


def lost_chart(curves: Sequence[Curve]) -> Figure | None:
    """Return a chart of the efficiency lost at each count, split by cause, or None if no such split is known."""
    groups = []
    for curve in curves:
        # The first point is the baseline, which loses nothing. The remainder, "other", is known whenever a split is.
        points = [point for point in curve.points[1:] if point.lost["other"] is not None]
        if points:
            groups.append((curve, points))
    if not groups:
        return None
    has_headings = len(curves) > 1
    row_count = sum(len(points) for _, points in groups)
    if has_headings:
        row_count += len(groups)
    figure = Figure(figsize=(6.0, 0.5 + 0.32 * row_count))
    axes = figure.subplots()
    row = 0
    row_labels = {}
    for curve, points in groups:
        if has_headings:
            axes.text(0, row + 0.1, f" {textwrap.shorten(curve.label, 80)}", va="center", fontsize=9)
            row += 1
        for point in points:
            _draw_lost_bar(axes, row, point)
            row_labels[row] = count_of(point.gpus, curve.device)
            row += 1
    axes.set_yticks(list(row_labels), list(row_labels.values()))
    axes.set_ylim(row_count - 0.4, -0.6)  # Reversed, so that the first row is at the top.
    _finish_lost_axes(axes, parts_to_show(*[point.lost for _, points in groups for point in points]))
    return figure


def _draw_lost_bar(axes: Axes, row: int, point: Point) -> None:
    """Draw a stacked bar of a point's lost efficiency, in percentage points, with a segment for each cause.

    A negative share is stacked to the left of zero. A share that cannot be told from zero is pale.
    """
    ends = {"left": 0.0, "right": 0.0}
    for part, share in point.lost.items():
        colour = PART_COLOURS[part]
        width = 100 * (share or 0.0)
        side = "right" if width >= 0 else "left"
        axes.barh(row, width, height=0.68, left=ends[side], color=colour, alpha=1 if point.is_clear(part) else 0.3)
        ends[side] += width
    total = f"{100 * (1 - point.efficiency):.1f}"
    axes.annotate(total, (ends["right"], row), (4, 0), textcoords="offset points", va="center", fontsize=9)


def _finish_lost_axes(axes: Axes, parts: Sequence[str]) -> None:
    """Give the chart of lost efficiency its x axis, which shows at least 0 to 10 points, and its legend of causes."""
    left, right = axes.get_xlim()
    axes.set_xlim(1.05 * min(left, 0), max(10, 1.1 * right))
    axes.axvline(0, color="black", linewidth=0.8)
    axes.set_xlabel("Points of efficiency lost")
    axes.grid(axis="x")
    keys = [Patch(color=PART_COLOURS[part], label=part) for part in parts]
    axes.legend(
        handles=keys, ncols=len(keys), loc="lower center", bbox_to_anchor=(0.5, 1), columnspacing=1, handlelength=1
    )


def ranks_chart(curves: Sequence[Curve]) -> Figure | None:
    """Return a chart of each rank's time in a step, with a panel for each count of ranks that is shown.

    Return None if no rank's times are known.
    """
    panels = _rank_panels(curves)
    if not panels:
        return None
    columns = min(MAX_PANELS_ACROSS, len(panels))
    rows = math.ceil(len(panels) / columns)
    figure = Figure(figsize=(1.0 + 2.3 * columns, 0.4 + 2.1 * rows), layout="constrained")
    for index, (curve, point) in enumerate(panels):
        shares_y_axis = len(curves) == 1 and index > 0
        axes = figure.add_subplot(rows, columns, index + 1, sharey=figure.axes[0] if shares_y_axis else None)
        _draw_rank_times(axes, point)
        title = count_of(point.gpus, curve.device)
        if len(curves) > 1:
            title = f"{textwrap.fill(textwrap.shorten(curve.label, 90), 34)}\n{title}"
        axes.set_title(title, fontsize=9)
        axes.set_ylabel("ms" if index % columns == 0 else "")
    # Add headroom to each panel, and gather one legend for all. Panels may share their y axis, so all the tops are read
    # before any is changed.
    tops = [axes.get_ylim()[1] for axes in figure.axes]
    legend = {}
    for axes, top in zip(figure.axes, tops, strict=True):
        axes.set_ylim(0, 1.08 * top)
        handles, labels = axes.get_legend_handles_labels()
        legend.update(dict(zip(labels, handles, strict=True)))
    figure.legend(legend.values(), legend.keys(), loc="outside lower center", ncols=2 if columns == 1 else 4)
    return figure


def _rank_panels(curves: Sequence[Curve]) -> list[tuple[Curve, Point]]:
    """Return up to MAX_PANELS points to chart rank by rank, each with its curve.

    Of a single curve, these are the points with the most GPUs. Of several, it is each curve's last point. A point
    without times by rank is left out.
    """
    if len(curves) == 1:
        panels = [(curves[0], point) for point in curves[0].points[-MAX_PANELS:]]
    else:
        panels = [(curve, curve.points[-1]) for curve in curves]
    return [(curve, point) for curve, point in panels if point.ranks][:MAX_PANELS]


def _draw_rank_times(axes: Axes, point: Point) -> None:
    """Draw each rank's computing and waiting for input as a bar, and its median and slow steps as markers, in ms."""
    ranks = [rank.rank for rank in point.ranks]
    if point.ranks[0].compute_s is not None:
        computing = [1000 * (rank.compute_s or 0.0) for rank in point.ranks]
        waiting = [1000 * (rank.input_s or 0.0) for rank in point.ranks]
        axes.bar(ranks, computing, color=PART_COLOURS["compute"], label="own computing")
        axes.bar(ranks, waiting, bottom=computing, color=PART_COLOURS["input"], label="waiting for input")
    medians = [1000 * rank.step_p50_s for rank in point.ranks]
    slow_steps = [1000 * rank.step_p99_s for rank in point.ranks]
    axes.plot(ranks, medians, "o", color="black", markersize=4, label="median step")
    axes.plot(ranks, slow_steps, "_", color="black", markersize=8, label="99th percentile")
    axes.set(xlabel="Rank", xlim=(-0.9, len(ranks) - 0.1))
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    axes.grid(axis="y")


def steps_chart(curves: Sequence[Curve]) -> Figure | None:
    """Return a heat map of each rank's busy time in each step, at each curve's largest count, or None if unknown.

    A rank that is always slow shows as a dark row, and a stall of all ranks as a dark column.
    """
    largest = [(curve, curve.points[-1]) for curve in curves]
    panels = [(curve, point) for curve, point in largest if point.ranks and point.ranks[0].busy_s][:MAX_PANELS]
    if not panels:
        return None
    heights = [1.0 + 0.12 * min(16, point.gpus) for _, point in panels]
    figure = Figure(figsize=(7.0, sum(heights) + 0.4 * len(heights)), layout="constrained")
    grid = figure.subplots(len(heights), squeeze=False, height_ratios=heights)
    for (axes,), (curve, point) in zip(grid, panels, strict=True):
        _draw_busy_times(figure, axes, point)
        title = count_of(point.gpus, curve.device)
        if len(curves) > 1:
            title = f"{textwrap.shorten(curve.label, 70)}, on {title}"
        axes.set_title(title, fontsize=9, loc="left")
    return figure


def _draw_busy_times(figure: Figure, axes: Axes, point: Point) -> None:
    """Draw a heat map of a point's busy times in ms, with a row for each rank and a column for each step.

    The colours are scaled to the typical step, so that noise stays pale and one long pause doesn't wash all else out.
    """
    busy_ms = 1000 * np.array([rank.busy_s for rank in point.ranks])  # [ranks, steps]
    typical_ms = np.median(busy_ms.min(axis=0))
    longest_ms = busy_ms.max()
    # The darkest colour is for the longest time, but for no less than 1.6 and no more than 3 typical steps.
    darkest_ms = np.clip(longest_ms, 1.6 * typical_ms, 3 * typical_ms)
    limits = {"vmin": 0.8 * typical_ms, "vmax": darkest_ms}
    extent = (0.5, point.ranks[0].steps + 0.5, point.gpus - 0.5, -0.5)  # Centres each cell on its step and rank.
    image = axes.imshow(busy_ms, "Oranges", aspect="auto", interpolation="nearest", extent=extent, **limits)
    figure.colorbar(image, ax=axes, label="ms busy", extend="max" if longest_ms > darkest_ms else "neither", aspect=8)
    axes.set(xlabel="Timed step", ylabel="Rank")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(8, integer=True, min_n_ticks=1))
