"""Throughput, speedup, efficiency and time per epoch, as PNG, SVG and PDF."""

import contextlib
import functools
import io
import itertools
import textwrap
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullFormatter, NullLocator, PercentFormatter

from scaling.analysis.curves.intervals import scaled
from scaling.analysis.curves.notes import SandboxGpus
from scaling.analysis.curves.summary import Curve, Interval, Point, Summary
from scaling.analysis.findings.timing_notes import Crowded
from scaling.analysis.forecast.predictions import Prediction
from scaling.analysis.remarks import having
from scaling.record.serial import write_atomically
from scaling.report import tables
from scaling.report.fonts import cover_letters

NAMES = ("throughput", "speedup", "efficiency", "epoch_time")
FORMATS = ("png", "svg")
UNDATED = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}

# Okabe and Ito's colours, which colour-blind readers tell apart. The markers do the same in grey print.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
MARKERS = "os^DvPX<"
GREY = "#777777"
STYLE: dict[Any, Any] = {
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#e6e6e6",
    "legend.frameon": False,
    "legend.fontsize": 9,
    "text.parse_math": False,  # a user's "$" is a dollar sign
    "text.usetex": False,
    "pdf.fonttype": 42,  # many who take applications refuse Type 3 fonts
    "svg.hashsalt": "scaling",  # the same figures give the same file
}
WIDEST_LINEAR_RANGE = 16  # beyond it, the small counts would crowd into a corner


def save_plots(summary: Summary, folder: Path) -> None:
    with style():
        for name in NAMES:
            figure = draw(summary, name)
            for suffix in FORMATS if name == "epoch_time" else (*FORMATS, "pdf"):
                write_atomically(folder / f"{name}.{suffix}", render(figure, suffix))  # two jobs may end at once


@contextlib.contextmanager
def style() -> Iterator[None]:
    with mpl.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def render(figure: Figure, suffix: str) -> bytes:
    image = io.BytesIO()
    cover_letters(figure)
    figure.savefig(image, format=suffix, dpi=300, bbox_inches="tight", metadata=UNDATED.get(suffix))
    return image.getvalue()


def draw(summary: Summary, name: str, predicted: Sequence[Sequence[Prediction]] = ()) -> Figure:
    """`predicted` is by curve, for the speedup."""
    figure = Figure(figsize=(6.0, 3.9))
    axes = figure.subplots()
    curves = summary.curves if name in ("throughput", "epoch_time") else [*summary.curves, *summary.published]
    speedup = functools.partial(_speedup, predicted=predicted)
    drawers: dict[str, Callable[[Axes, Sequence[Curve]], None]]
    drawers = {"throughput": _throughput, "speedup": speedup, "efficiency": _efficiency, "epoch_time": _epoch_time}
    drawers[name](axes, curves)
    if name != "epoch_time":
        _node_boundaries(axes, curves)
    axes.set_xlabel(" or ".join(sorted({tables.ranks_name(curve.device) for curve in curves}, reverse=True)))
    # Below the axes, where it can hide no point however many curves there are.
    handles, labels = axes.get_legend_handles_labels()
    axes.legend(handles, [label.strip() for label in labels], loc="upper left", bbox_to_anchor=(-0.02, -0.15))
    return figure


def _throughput(axes: Axes, curves: Sequence[Curve]) -> None:
    """Of the curves that have rates. Tables of times or speedups are drawn only where none has."""
    rated = [curve for curve in curves if curve.points[0].samples_per_s]
    timed = [curve for curve in curves if curve.points[0].epoch_s]
    units = " or ".join(dict.fromkeys(tables.rate_title(curve.unit) for curve in rated))

    def value_of(curve: Curve, point: Point) -> tuple[float, Interval | None]:
        if rated and (rate := tables.shown_rate(curve, point)) and point.samples_per_s:
            return rate, scaled(point.samples_per_s_ci, rate / point.samples_per_s)
        return (3600 / point.epoch_s if timed and point.epoch_s else point.speedup), None

    drawn = rated or timed or curves
    _lines(axes, curves, value_of, tables.figure, side=1, only=drawn)
    bars = ", with 95% interval" * any(point.samples_per_s_ci for curve in rated for point in curve.points)
    axes.set_ylabel(units + bars or ("Passes over the timed work per hour" if timed else "Rate, over the baseline's"))
    counts, values = _counts(drawn), [value_of(curve, point)[0] for curve in drawn for point in curve.points]
    if logarithmic := counts[-1] / counts[0] > WIDEST_LINEAR_RANGE or max(values) / min(values) > 100:
        axes.set_yscale("log")
        axes.yaxis.set_minor_formatter(NullFormatter())
    else:
        axes.set_ylim(0, min(max(axes.get_ylim()[1], 1.08 * max(values)), 1.5 * max(values)))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.10g}"))
    count_axis(axes, counts, logarithmic)


def _speedup(axes: Axes, curves: Sequence[Curve], predicted: Sequence[Sequence[Prediction]]) -> None:
    beyond = [[one for one in its if one.speedup and one.speedup_interval] for its in predicted]
    counts = sorted({*_counts(curves), *(one.gpus for its in beyond for one in its)})
    logarithmic = counts[-1] / counts[0] > WIDEST_LINEAR_RANGE
    baselines = sorted({curve.baseline_gpus for curve in curves})
    for baseline in baselines:
        label = "Ideal" if len(baselines) == 1 else f"Ideal from {baseline}"
        axes.plot([baseline, counts[-1]], [1, counts[-1] / baseline], color="black", linewidth=0.7, label=label)
    _lines(axes, curves, lambda _, point: (point.speedup, point.speedup_ci), "{:.2f}".format, side=1)
    for (curve, own), its in zip(_styles(curves), beyond, strict=False):
        _dashes(axes, curve.points[-1], its, own)
    if any(beyond):
        axes.plot([], [], "o--", color=GREY, markerfacecolor="white", label="Predicted, with its interval")
    axes.set_ylabel(f"Speedup{_bars_note(curves)}")
    if logarithmic:
        axes.set_yscale("log", base=2)
        axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    else:
        highest = max(counts[-1] / baselines[0], *(point.speedup for curve in curves for point in curve.points))
        axes.set_ylim(
            0, min(max(axes.get_ylim()[1], 1.08 * highest), 1.5 * highest)
        )  # a wide interval runs off the top
    count_axis(axes, counts, logarithmic)


def _efficiency(axes: Axes, curves: Sequence[Curve]) -> None:
    axes.axhline(1, color="black", linewidth=0.7, label="Ideal")
    _lines(axes, curves, lambda _, point: (point.efficiency, point.efficiency_ci), "{:.0%}".format, side=-1)
    axes.set_ylabel(f"Efficiency{_bars_note(curves)}")
    highest = max(point.efficiency for curve in curves for point in curve.points)
    axes.set_ylim(0, min(max(axes.get_ylim()[1], 1.1 * highest), 1.5 * highest))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    count_axis(axes, _counts(curves), logarithmic=True)


def _epoch_time(axes: Axes, curves: Sequence[Curve]) -> None:
    counts, width = _counts(curves), 0.76 / len(curves)
    known = all(point.epoch_s for curve in curves for point in curve.points)
    times = [[(point.epoch_s or 0.0) if known else 1 / point.speedup for point in curve.points] for curve in curves]
    longest = max(map(max, times))
    unit, per_unit = ("h", 3600) if longest > 36_000 else ("s", 1)
    for index, (curve, style) in enumerate(_styles(curves)):
        places = [counts.index(point.gpus) + (index - (len(curves) - 1) / 2) * width for point in curve.points]
        heights = [time / per_unit for time in times[index]]
        bars = axes.bar(places, heights, width * 0.94, color=style["color"], label=style["label"])
        crowded = len(curves) * len(counts) > 10
        texts = [tables.figure(height, digits=3) for height in heights]
        axes.bar_label(bars, texts, padding=2, fontsize=8 if crowded else 9, rotation=90 if crowded else 0)
    if not known:
        axes.set_ylabel("Time per epoch, relative to the baseline")
    elif all(point.epoch_timed for curve in curves for point in curve.points):
        axes.set_ylabel(f"Time per epoch ({unit})")
    elif all(curve.kind == "measured" for curve in curves):
        axes.set_ylabel(f"Derived time per epoch ({unit})")
    else:
        axes.set_ylabel(f"Time per epoch or fixed work ({unit})")
    axes.set_xticks(range(len(counts)), [str(count) for count in counts])
    axes.set_xlim(-0.7, len(counts) - 0.3)
    axes.margins(y=0.12)
    axes.grid(axis="y")


def _lines(
    axes: Axes,
    curves: Sequence[Curve],
    value_of: Callable[[Curve, Point], tuple[float, Interval | None]],
    text: Callable[[float], str],
    side: int,
    only: Sequence[Curve] = (),
) -> None:
    """A point's figure stands below it: on the right (1) of a rising line, on the left (-1) of a falling one."""
    for curve, style in _styles(curves):
        if only and not any(curve is one for one in only):  # the others keep their colours
            continue
        marks = [(point.gpus, *value_of(curve, point)) for point in curve.points]
        axes.plot([gpus for gpus, _, _ in marks], [value for _, value, _ in marks], markersize=5, **style)
        for gpus, value, interval in marks[0 if only else 1 :]:  # a baseline's speedup is 1 by definition
            if interval:
                reach = [[max(0.0, value - interval[0])], [max(0.0, interval[1] - value)]]
                axes.errorbar(gpus, value, reach, color=style["color"], capsize=3, linewidth=1.1)
            if len(curves) == 1 and len(marks) <= 8:  # with more, the figures would overlap
                place: dict[str, Any] = {"xytext": (6 * side, -12), "ha": "left" if side > 0 else "right"}
                axes.annotate(text(value), (gpus, value), textcoords="offset points", color=style["color"], **place)


def _dashes(axes: Axes, last: Point, predictions: Sequence[Prediction], own: dict[str, Any]) -> None:
    marks = [(last.gpus, last.speedup), *((one.gpus, one.speedup) for one in predictions)]
    line = {"color": own["color"], "marker": own["marker"], "markerfacecolor": "white", "markevery": slice(1, None)}
    axes.plot(*zip(*marks, strict=True), linestyle="--", **line)
    for one in predictions:
        axes.plot(
            [one.gpus] * 2,
            one.speedup_interval or (),
            color=own["color"],
            linewidth=5,
            alpha=0.25,
            solid_capstyle="butt",
        )


def _node_boundaries(axes: Axes, curves: Sequence[Curve]) -> None:
    """Where the first node is full, if the plot goes on past it."""
    left, right = axes.get_xlim()
    largest = max(axes.get_xticks())
    sizes = sorted({size for curve in curves if (size := curve.gpus_per_node) and left < size < min(right, largest)})
    for size in sizes:
        label = "One node is full" if size == sizes[0] else None
        axes.axvline(size, color=GREY, linewidth=1.2, linestyle=(0, (1, 1.5)), label=label, zorder=1.6)


def _styles(curves: Sequence[Curve]) -> Iterator[tuple[Curve, dict[str, Any]]]:
    for curve, colour, marker in zip(curves, itertools.cycle(COLOURS), itertools.cycle(MARKERS), strict=False):
        style = {"color": colour, "marker": marker, "linewidth": 1.6, "label": _legend(curve)}
        if curve.kind == "published":
            style |= {"color": GREY, "linestyle": ":", "markerfacecolor": "white", "zorder": 1.9}
        yield curve, style


def _legend(curve: Curve) -> str:
    """A plot travels without its table, so it carries the curve's main caveats."""
    caveats = [
        "CPU ranks" if curve.device == "cpu" else curve.device_name,
        *(note.text() for note in having(curve.notes, SandboxGpus)),
        "synthetic data" if curve.synthetic else None,
        {"imported": "imported table", "published": "published figures"}.get(curve.kind),
        *(note.in_short() for note in curve.notes if isinstance(note, Crowded)),
    ]
    # The space keeps matplotlib from hiding a label that starts with an underscore.
    return " " + textwrap.fill(f"{curve.label} ({', '.join(filter(None, caveats))})", 80)


def _bars_note(curves: Sequence[Curve]) -> str:
    return ", with 95% interval" if any(point.speedup_ci for curve in curves for point in curve.points[1:]) else ""


def _counts(curves: Sequence[Curve]) -> list[int]:
    return sorted({point.gpus for curve in curves for point in curve.points})


def count_axis(axes: Axes, counts: list[int], logarithmic: bool) -> None:
    if logarithmic:
        axes.set_xscale("log", base=2)
        axes.xaxis.set_minor_locator(NullLocator())
    ticks = counts if len(counts) <= 16 else [count for count in counts if count.bit_count() == 1] or counts[::4]
    axes.set_xticks(ticks, [str(count) for count in ticks])
    axes.margins(x=0.08)
    axes.grid()
