"""Draws a summary's curves against the count of ranks: throughput, speedup, efficiency and time per epoch."""

import itertools
import textwrap
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullFormatter, NullLocator, PercentFormatter

from scaling.analysis.answer import Outlook
from scaling.analysis.curves.intervals import scaled
from scaling.analysis.curves.notes import SandboxGpus
from scaling.analysis.curves.summary import Curve, Interval, Point, Summary
from scaling.analysis.findings.timing_notes import Crowded
from scaling.analysis.remarks import having
from scaling.record.durations import HOUR_S
from scaling.report import tables

# Okabe and Ito's colours, which colour-blind readers tell apart. The markers do the same in grey print.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
MARKERS = "os^DvPX<"
GREY = "#777777"
MAX_LINEAR_COUNT_RATIO = 16  # beyond it, the small counts would crowd into a corner
MAX_LINEAR_RATE_RATIO = 100
MAX_LABELLED_POINTS = 8  # with more, the numbers beside the points would overlap
MAX_BARS_WITH_LEVEL_LABELS = 10
MAX_TICKS = 16
INTERVAL_NOTE = ", with 95% interval"

LineStyle = dict[str, Any]  # keywords for matplotlib's `plot`


class Mark(NamedTuple):
    """A point of a line in a plot."""

    gpus: int
    value: float
    interval: Interval | None = None


def draw(summary: Summary, name: str, outlooks: Sequence[Outlook] = ()) -> Figure:
    """Return the summary's plot of "throughput", "speedup", "efficiency" or "epoch_time".

    `outlooks` are the answer's predictions, which the speedup plot shows as dashed lines. Published curves are only in
    the plots of ratios, since their rates are those of other hardware.
    """
    figure = Figure(figsize=(6.0, 3.9))
    axes = figure.subplots()
    curves = summary.curves if name in ("throughput", "epoch_time") else [*summary.curves, *summary.published]
    if name == "speedup":
        _draw_speedup(axes, curves, outlooks)
    else:
        drawers = {"throughput": _draw_throughput, "efficiency": _draw_efficiency, "epoch_time": _draw_epoch_time}
        drawers[name](axes, curves)
    if name != "epoch_time":
        _draw_node_boundaries(axes, curves)
    rank_names = {tables.ranks_name(curve.device) for curve in curves}
    axes.set_xlabel(" or ".join(sorted(rank_names, reverse=True)))
    # The legend goes below the axes, where it can hide no point however many curves there are.
    handles, labels = axes.get_legend_handles_labels()
    axes.legend(handles, [label.strip() for label in labels], loc="upper left", bbox_to_anchor=(-0.02, -0.15))
    return figure


def _draw_throughput(axes: Axes, curves: Sequence[Curve]) -> None:
    """Draw a line of throughput for each curve that has it, on logarithmic axes if the range is wide."""
    drawn, y_label = _curves_with_throughput(curves)
    values = []
    for curve, style in zip(curves, _styles(curves), strict=True):  # A curve has the same colour in every plot.
        if not any(curve is other for other in drawn):
            continue
        marks = [_throughput_mark(curve, point) for point in curve.points]
        _draw_line(axes, marks, style)
        _draw_error_bars(axes, marks, style)
        if _has_room_for_numbers(curves):
            _write_numbers(axes, marks, style, tables.figure, side="right")
        values += [mark.value for mark in marks]
    axes.set_ylabel(y_label)
    counts = _counts(drawn)
    logarithmic = counts[-1] / counts[0] > MAX_LINEAR_COUNT_RATIO or max(values) / min(values) > MAX_LINEAR_RATE_RATIO
    if logarithmic:
        axes.set_yscale("log")
        axes.margins(y=0.1)  # Room for the number below the first point.
        axes.yaxis.set_minor_formatter(NullFormatter())
    else:
        _limit_height(axes, max(values))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.10g}"))
    count_axis(axes, counts, logarithmic)


def _curves_with_throughput(curves: Sequence[Curve]) -> tuple[Sequence[Curve], str]:
    """Return the curves that the throughput plot shows, and the label of its y axis.

    These are the curves that have rates. If none has, they are those that have times, and failing that, all curves,
    which are then shown by their speedup. Only an imported table can lack rates.
    """
    with_rates = [curve for curve in curves if curve.points[0].samples_per_s]
    if with_rates:
        label = " or ".join(dict.fromkeys(tables.rate_title(curve.unit) for curve in with_rates))
        if any(point.samples_per_s_ci for curve in with_rates for point in curve.points):
            label += INTERVAL_NOTE
        return with_rates, label
    with_times = [curve for curve in curves if curve.points[0].epoch_s]
    if with_times:
        return with_times, "Passes over the timed work per hour"
    return curves, "Rate, over the baseline's"


def _throughput_mark(curve: Curve, point: Point) -> Mark:
    """Return what the throughput plot shows for a point: its rate, with the interval.

    An imported table may have no rate. Then the value is the epochs per hour, or else the speedup.
    """
    rate = tables.shown_rate(curve, point)
    if rate and point.samples_per_s:
        units_per_sample = rate / point.samples_per_s  # The rate may be in tokens, and the interval is in samples.
        return Mark(point.gpus, rate, scaled(point.samples_per_s_ci, units_per_sample))
    if point.epoch_s:
        return Mark(point.gpus, HOUR_S / point.epoch_s)
    return Mark(point.gpus, point.speedup)


def _draw_speedup(axes: Axes, curves: Sequence[Curve], outlooks: Sequence[Outlook]) -> None:
    """Draw the ideal speedup, each curve's measured speedup, and each curve's predicted speedups."""
    predictions_by_curve = [_predicted_marks(curve, outlooks) for curve in curves]
    predicted_counts = [mark.gpus for marks in predictions_by_curve for mark in marks]
    counts = sorted({*_counts(curves), *predicted_counts})
    baselines = sorted({curve.baseline_gpus for curve in curves})
    _draw_ideal_speedups(axes, baselines, max_count=counts[-1])
    for curve, style in zip(curves, _styles(curves), strict=True):
        marks = [Mark(point.gpus, point.speedup, point.speedup_ci) for point in curve.points]
        _draw_line(axes, marks, style)
        _draw_error_bars(axes, marks[1:], style)  # The baseline's speedup is 1 by definition.
        if _has_room_for_numbers(curves):
            _write_numbers(axes, marks[1:], style, "{:.2f}".format, side="right")
    for curve, style, predictions in zip(curves, _styles(curves), predictions_by_curve, strict=True):
        _draw_predictions(axes, curve.points[-1], predictions, style)
    if predicted_counts:  # An empty line, for the legend.
        axes.plot([], [], "o--", color=GREY, markerfacecolor="white", label="Predicted, with its interval")
    axes.set_ylabel(f"Speedup{_interval_note(curves)}")
    logarithmic = counts[-1] / counts[0] > MAX_LINEAR_COUNT_RATIO
    if logarithmic:
        axes.set_yscale("log", base=2)
        axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    else:
        highest_measured = max(point.speedup for curve in curves for point in curve.points)
        highest_ideal = counts[-1] / baselines[0]
        _limit_height(axes, max(highest_ideal, highest_measured))
    count_axis(axes, counts, logarithmic)


def _draw_ideal_speedups(axes: Axes, baselines: Sequence[int], max_count: int) -> None:
    """Draw a line of linear speedup from each baseline count of GPUs up to `max_count`."""
    for baseline in baselines:
        label = "Ideal" if len(baselines) == 1 else f"Ideal from {baseline}"
        axes.plot([baseline, max_count], [1, max_count / baseline], color="black", linewidth=0.7, label=label)


def _predicted_marks(curve: Curve, outlooks: Sequence[Outlook]) -> list[Mark]:
    """Return the speedups that are predicted for this curve. One without an interval is not drawn."""
    return [
        Mark(outlook.gpus, outlook.speedup, (outlook.speedup_low, outlook.speedup_high))
        for outlook in outlooks
        if outlook.curve == curve.label and outlook.speedup and outlook.speedup_low and outlook.speedup_high
    ]


def _draw_efficiency(axes: Axes, curves: Sequence[Curve]) -> None:
    """Draw the ideal efficiency of 100%, and a line of efficiency for each curve."""
    axes.axhline(1, color="black", linewidth=0.7, label="Ideal")
    for curve, style in zip(curves, _styles(curves), strict=True):
        marks = [Mark(point.gpus, point.efficiency, point.efficiency_ci) for point in curve.points]
        _draw_line(axes, marks, style)
        _draw_error_bars(axes, marks[1:], style)  # The baseline's efficiency is 1 by definition.
        if _has_room_for_numbers(curves):
            _write_numbers(axes, marks[1:], style, "{:.0%}".format, side="left")
    axes.set_ylabel(f"Efficiency{_interval_note(curves)}")
    _limit_height(axes, max(point.efficiency for curve in curves for point in curve.points), min_headroom=1.1)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    count_axis(axes, _counts(curves), logarithmic=True)


def _draw_epoch_time(axes: Axes, curves: Sequence[Curve]) -> None:
    """Draw a group of bars for each count, with a bar of the time per epoch for each curve."""
    counts = _counts(curves)
    heights_by_curve, y_label = _epoch_times(curves)
    bar_width = 0.76 / len(curves)
    is_crowded = len(curves) * len(counts) > MAX_BARS_WITH_LEVEL_LABELS
    label_style: dict[str, Any] = {"fontsize": 8, "rotation": 90} if is_crowded else {"fontsize": 9, "rotation": 0}
    for index, (curve, style, heights) in enumerate(zip(curves, _styles(curves), heights_by_curve, strict=True)):
        offset_in_group = (index - (len(curves) - 1) / 2) * bar_width
        positions = [counts.index(point.gpus) + offset_in_group for point in curve.points]
        bars = axes.bar(positions, heights, bar_width * 0.94, color=style["color"], label=style["label"])
        axes.bar_label(bars, [tables.figure(height, digits=3) for height in heights], padding=2, **label_style)
    axes.set_ylabel(y_label)
    axes.set_xticks(range(len(counts)), [str(count) for count in counts])
    axes.set_xlim(-0.7, len(counts) - 0.3)
    axes.margins(y=0.12)
    axes.grid(axis="y")


def _epoch_times(curves: Sequence[Curve]) -> tuple[list[list[float]], str]:
    """Return each curve's times per epoch, and an axis label that gives their unit.

    If any time is unknown, as it is when the data set's size is, all are given relative to their curve's baseline.
    """
    points = [point for curve in curves for point in curve.points]
    if not all(point.epoch_s for point in points):
        relative = [[1 / point.speedup for point in curve.points] for curve in curves]
        return relative, "Time per epoch, relative to the baseline"
    longest_s = max(point.epoch_s or 0.0 for point in points)
    unit = "h" if longest_s > 10 * HOUR_S else "s"
    unit_s = HOUR_S if unit == "h" else 1
    times = [[(point.epoch_s or 0.0) / unit_s for point in curve.points] for curve in curves]
    if all(point.epoch_timed for point in points):  # Whole epochs were timed, and not worked out from a rate.
        return times, f"Time per epoch ({unit})"
    if all(curve.kind == "measured" for curve in curves):
        return times, f"Derived time per epoch ({unit})"
    return times, f"Time per epoch or fixed work ({unit})"  # An imported table's times need not be an epoch's.


def _draw_line(axes: Axes, marks: Sequence[Mark], style: LineStyle) -> None:
    axes.plot([mark.gpus for mark in marks], [mark.value for mark in marks], markersize=5, **style)


def _draw_error_bars(axes: Axes, marks: Sequence[Mark], style: LineStyle) -> None:
    for mark in marks:
        if mark.interval:
            low, high = mark.interval
            below = max(0.0, mark.value - low)
            above = max(0.0, high - mark.value)
            axes.errorbar(mark.gpus, mark.value, [[below], [above]], color=style["color"], capsize=3, linewidth=1.1)


def _has_room_for_numbers(curves: Sequence[Curve]) -> bool:
    """Return whether a plot of these curves can have each point's value written beside it, without overlaps."""
    return len(curves) == 1 and len(curves[0].points) <= MAX_LABELLED_POINTS


def _write_numbers(
    axes: Axes, marks: Sequence[Mark], style: LineStyle, as_text: Callable[[float], str], side: str
) -> None:
    """Write each mark's value below it, on the `side` that is free: "right" of a rising line, "left" of a falling."""
    placement: dict[str, Any] = {"xytext": (6, -12), "ha": "left"}
    if side == "left":
        placement = {"xytext": (-6, -12), "ha": "right"}
    for mark in marks:
        position = (mark.gpus, mark.value)
        axes.annotate(as_text(mark.value), position, textcoords="offset points", color=style["color"], **placement)


def _draw_predictions(axes: Axes, last: Point, predictions: Sequence[Mark], style: LineStyle) -> None:
    """Draw a dashed line from a curve's last measured point through its predicted speedups, and their intervals."""
    colour = style["color"]
    counts = [last.gpus, *(prediction.gpus for prediction in predictions)]
    speedups = [last.speedup, *(prediction.value for prediction in predictions)]
    hollow_markers = {"marker": style["marker"], "markerfacecolor": "white", "markevery": slice(1, None)}
    axes.plot(counts, speedups, linestyle="--", color=colour, **hollow_markers)
    for prediction in predictions:  # Each interval is a thick, pale, vertical line.
        interval = prediction.interval or ()
        axes.plot([prediction.gpus] * 2, interval, color=colour, linewidth=5, alpha=0.25, solid_capstyle="butt")


def _draw_node_boundaries(axes: Axes, curves: Sequence[Curve]) -> None:
    """Draw a dotted vertical line at the count that fills one node, if the plot goes on past that count."""
    left, right = axes.get_xlim()
    right = min(right, max(axes.get_xticks()))
    node_sizes = {curve.gpus_per_node for curve in curves if curve.gpus_per_node}
    visible_sizes = sorted(size for size in node_sizes if left < size < right)
    for size in visible_sizes:
        label = "One node is full" if size == visible_sizes[0] else None
        axes.axvline(size, color=GREY, linewidth=1.2, linestyle=(0, (1, 1.5)), label=label, zorder=1.6)


def _limit_height(axes: Axes, highest: float, min_headroom: float = 1.08) -> None:
    """Make the y axis run from 0 to between `min_headroom` and 1.5 times the highest value.

    Within that range, matplotlib's own choice stands. So a very wide error bar runs off the top.
    """
    _, automatic_top = axes.get_ylim()
    top = max(automatic_top, min_headroom * highest)
    axes.set_ylim(0, min(top, 1.5 * highest))


def _styles(curves: Sequence[Curve]) -> list[LineStyle]:
    """Return each curve's colour, marker and legend label. A published curve is grey and dotted."""
    styles = []
    for curve, colour, marker in zip(curves, itertools.cycle(COLOURS), itertools.cycle(MARKERS), strict=False):
        style = {"color": colour, "marker": marker, "linewidth": 1.6, "label": _legend_label(curve)}
        if curve.kind == "published":
            style |= {"color": GREY, "linestyle": ":", "markerfacecolor": "white", "zorder": 1.9}
        styles.append(style)
    return styles


def _legend_label(curve: Curve) -> str:
    """Return a curve's label with its hardware and main caveats, because a plot is often shown without its table."""
    details = ["CPU ranks" if curve.device == "cpu" else curve.device_name]
    details += [note.text() for note in having(curve.notes, SandboxGpus)]
    if curve.synthetic:
        details.append("synthetic data")
    if curve.kind == "imported":
        details.append("imported table")
    elif curve.kind == "published":
        details.append("published figures")
    details += [note.in_short() for note in curve.notes if isinstance(note, Crowded)]
    details_text = ", ".join(detail for detail in details if detail)
    # The space keeps matplotlib from hiding a label that starts with an underscore.
    return " " + textwrap.fill(f"{curve.label} ({details_text})", width=80)


def _interval_note(curves: Sequence[Curve]) -> str:
    """Return the words that explain the error bars in an axis label, or "" if no speedup has an interval."""
    has_intervals = any(point.speedup_ci for curve in curves for point in curve.points[1:])
    return INTERVAL_NOTE if has_intervals else ""


def _counts(curves: Sequence[Curve]) -> list[int]:
    """Return the counts of GPUs that any of the curves has, in rising order."""
    return sorted({point.gpus for curve in curves for point in curve.points})


def count_axis(axes: Axes, counts: list[int], logarithmic: bool) -> None:
    """Set up the x axis for counts of ranks, with a tick at each count.

    With more than MAX_TICKS counts, only the powers of two get a tick, or every fourth count if there are none.
    """
    if logarithmic:
        axes.set_xscale("log", base=2)
        axes.xaxis.set_minor_locator(NullLocator())
    ticks = counts
    if len(counts) > MAX_TICKS:
        powers_of_two = [count for count in counts if count.bit_count() == 1]
        ticks = powers_of_two or counts[::4]
    axes.set_xticks(ticks, [str(count) for count in ticks])
    axes.margins(x=0.08)
    axes.grid()
