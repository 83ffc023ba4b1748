"""The report's charts of where the time went: by cause, by rank, and by step."""

import math
import textwrap
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from scaling.analysis.curves.summary import LOST_PHASES, Curve
from scaling.record.spec import count_of

PART_COLOURS = dict(zip(LOST_PHASES, ("#E69F00", "#0072B2", "#CC79A7", "#D55E00", "#999999"), strict=True))
MOST_PANELS = 6


def lost_chart(curves: Sequence[Curve]) -> Figure | None:
    """A bar for each count. A share below zero lies to the left, and one that may be zero is pale."""
    groups = [(curve, [point for point in curve.points[1:] if point.lost["other"] is not None]) for curve in curves]
    if not (groups := [(curve, points) for curve, points in groups if points]):
        return None
    headed = len(curves) > 1
    rows = sum(len(points) + headed for _, points in groups)
    figure = Figure(figsize=(6.0, 0.5 + 0.32 * rows))
    axes, row, ticks = figure.subplots(), 0, dict[int, str]()
    for curve, points in groups:
        if headed:
            axes.text(0, row + 0.1, f" {textwrap.shorten(curve.label, 80)}", va="center", fontsize=9)
            row += 1
        for point in points:
            ends = [0.0, 0.0]  # to the left and to the right
            for part, colour in PART_COLOURS.items():
                points_lost = 100 * (point.lost[part] or 0.0)
                side = int(points_lost >= 0)
                axes.barh(row, points_lost, 0.68, ends[side], color=colour, alpha=1 if point.is_clear(part) else 0.3)
                ends[side] += points_lost
            text = f"{100 * (1 - point.efficiency):.1f}"
            axes.annotate(text, (ends[1], row), (4, 0), textcoords="offset points", va="center", fontsize=9)
            ticks[row] = count_of(point.gpus, curve.device)
            row += 1
    axes.set_yticks(list(ticks), list(ticks.values()))
    axes.set_ylim(row - 0.4, -0.6)
    left, right = axes.get_xlim()
    axes.set_xlim(1.05 * min(left, 0), max(10, 1.1 * right))
    axes.axvline(0, color="black", linewidth=0.8)
    axes.set_xlabel("Points of efficiency lost")
    axes.grid(axis="x")
    keys = [Patch(color=colour, label=part) for part, colour in PART_COLOURS.items()]
    axes.legend(handles=keys, ncols=5, loc="lower center", bbox_to_anchor=(0.5, 1), columnspacing=1, handlelength=1)
    return figure


def ranks_chart(curves: Sequence[Curve]) -> Figure | None:
    """One curve: its largest counts. Several: the largest of each."""
    pairs = [(curve, point) for curve in curves for point in curve.points[-MOST_PANELS if len(curves) == 1 else -1 :]]
    if not (pairs := [(curve, point) for curve, point in pairs if point.ranks][:MOST_PANELS]):
        return None
    across = min(3, len(pairs))
    down = math.ceil(len(pairs) / across)
    figure = Figure(figsize=(1.0 + 2.3 * across, 0.4 + 2.1 * down), layout="constrained")
    first: Axes | None = None
    for place, (curve, point) in enumerate(pairs, start=1):
        axes = figure.add_subplot(down, across, place, sharey=first if len(curves) == 1 else None)
        first = first or axes
        ranks = [rank.rank for rank in point.ranks]
        if point.ranks[0].compute_s is not None:
            computing = [1000 * (rank.compute_s or 0.0) for rank in point.ranks]
            waiting = [1000 * (rank.input_s or 0.0) for rank in point.ranks]
            axes.bar(ranks, computing, color=PART_COLOURS["compute"], label="own computing")
            axes.bar(ranks, waiting, bottom=computing, color=PART_COLOURS["input"], label="waiting for input")
        for name, marker, label in (("step_p50_s", "o", "median step"), ("step_p99_s", "_", "99th percentile")):
            times = [1000 * getattr(rank, name) for rank in point.ranks]
            axes.plot(ranks, times, marker, color="black", markersize=4 if marker == "o" else 8, label=label)
        title = f"{textwrap.fill(textwrap.shorten(curve.label, 90), 34)}\n" if len(curves) > 1 else ""
        axes.set_title(title + count_of(point.gpus, curve.device), fontsize=9)
        axes.set(xlabel="Rank", ylabel="ms" if (place - 1) % across == 0 else "", xlim=(-0.9, len(ranks) - 0.1))
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
        axes.grid(axis="y")
    for axes, top in [(axes, axes.get_ylim()[1]) for axes in figure.axes]:
        axes.set_ylim(0, 1.08 * top)
    handles = {
        label: handle for axes in figure.axes for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    figure.legend(handles.values(), handles.keys(), loc="outside lower center", ncols=2 if across == 1 else 4)
    return figure


def steps_chart(curves: Sequence[Curve]) -> Figure | None:
    """Ranks against steps, at each curve's largest count. A straggler is a dark row, and a stall a dark column."""
    if not (pairs := [(one, point) for one in curves if (point := one.points[-1]).ranks and point.ranks[0].busy_s]):
        return None
    heights = [1.0 + 0.12 * min(16, point.gpus) for _, point in pairs[:MOST_PANELS]]
    figure = Figure(figsize=(7.0, sum(heights) + 0.4 * len(heights)), layout="constrained")
    grid = figure.subplots(len(heights), squeeze=False, height_ratios=heights)
    for (axes,), (curve, point) in zip(grid, pairs, strict=False):
        busy_ms = 1000 * np.array([rank.busy_s for rank in point.ranks])
        # Around the usual step, so that noise stays pale and one long pause doesn't wash all else out.
        usual_ms, most_ms = np.median(busy_ms.min(axis=0)), busy_ms.max()
        limits = {"vmin": 0.8 * usual_ms, "vmax": np.clip(most_ms, 1.6 * usual_ms, 3 * usual_ms)}
        extent = (0.5, point.ranks[0].steps + 0.5, point.gpus - 0.5, -0.5)
        image = axes.imshow(busy_ms, "Oranges", aspect="auto", interpolation="nearest", extent=extent, **limits)
        figure.colorbar(
            image, ax=axes, label="ms busy", extend="max" if most_ms > 3 * usual_ms else "neither", aspect=8
        )
        title = f"{textwrap.shorten(curve.label, 70)}, on " * (len(curves) > 1) + count_of(point.gpus, curve.device)
        axes.set_title(title, fontsize=9, loc="left")
        axes.set(xlabel="Timed step", ylabel="Rank")
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(8, integer=True, min_n_ticks=1))
    return figure
