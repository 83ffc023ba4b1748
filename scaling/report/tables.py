"""A summary as tables of text."""

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from scaling.analysis.curves.labels import basics, comma_joined
from scaling.analysis.curves.summary import LOST_PHASES, METRICS, Curve, Fastest, Interval, Point, Summary
from scaling.analysis.remarks import texts_of
from scaling.analysis.units import bit_rate, duration, rounded, size
from scaling.record.spec import count_of
from scaling.report.sections import Section, Table

UNKNOWN = "-"
SHARES_LEGEND = "Shares come with their 95% intervals. One in brackets cannot be told from zero."
FORMS: dict[str, Callable[[Any], str]] = {"figure": partial(rounded, digits=4), "short": rounded, "size": size}

Columns = dict[str, Callable[[Point], str]]  # by title, the function that gives a point's cell


def summary_sections(summary: Summary) -> list[Section]:
    """Return a section for each curve, then one on the fastest variant and one on the launches left out, if any."""
    sections = [_curve_section(curve) for curve in (*summary.curves, *summary.published)]
    if summary.fastest:
        lines = [fastest_sentence(fastest) for fastest in summary.fastest]
        sections.append(Section("The fastest variant", tables=[strategies_table(summary.curves)], lines=lines))
    if summary.excluded:
        sections.append(Section("Left out", lines=left_out(summary)))
    return sections


def _curve_section(curve: Curve) -> Section:
    """Return a curve's section: its tables of throughput, all-reduce and lost efficiency, its findings and notes."""
    shares_have_intervals = any(any(point.lost_ci.values()) for point in curve.points[1:])
    return Section(
        heading(curve),
        description(curve),
        tables=[table(curve), link_table(curve), lost_table(curve)],
        lines=[SHARES_LEGEND] if shares_have_intervals else [],
        findings=texts_of(curve.findings),
        notes=texts_of(curve.notes),
    )


def strategies_table(curves: Sequence[Curve]) -> Table:
    """Return a table of each measured curve's throughput beside its memory, by count of GPUs.

    It has rows only if the curves differ in their strategy or in activation checkpointing, since those are the settings
    that trade speed for memory.
    """
    measured = [curve for curve in curves if curve.work]  # `work` has the settings, which an imported table lacks.
    memory_settings = {(curve.strategy, curve.work.get("activation_checkpointing")) for curve in measured}
    rows = []
    if len(memory_settings) > 1:
        rows = _points_by_count(measured)
    rate_titles = " or ".join(dict.fromkeys(rate_title(curve.unit) for curve in curves))
    columns = {
        "Variant": [curve.label for curve, _ in rows],
        ranks_name(curves[0].device): [str(point.gpus) for _, point in rows],
        rate_titles: [figure(shown_rate(curve, point)) for curve, point in rows],
    }
    memory_titles = [METRICS[name].title for name in ("state_bytes", "peak_memory_bytes")]
    for title, cell_of in _metric_columns("resources").items():
        if title in memory_titles:
            columns[title] = [cell_of(point) for _, point in rows]
    return known_columns(columns, text_columns=1)


def _points_by_count(curves: Sequence[Curve]) -> list[tuple[Curve, Point]]:
    """Return all points of the curves, each with its curve, sorted by the count of GPUs."""
    pairs = [(curve, point) for curve in curves for point in curve.points]
    return sorted(pairs, key=lambda curve_and_point: curve_and_point[1].gpus)


def fastest_sentence(fastest: Fastest) -> str:
    """Return a sentence that names the fastest variant at one count, or says that the best two cannot be told apart."""
    where = f"On {count_of(fastest.gpus, fastest.device)}"
    interval = f" ({span(fastest.ratio_ci)})" if fastest.ratio_ci else ""
    if fastest.is_clear is False:  # None means that there is no interval to judge by.
        pair = f"“{fastest.label}” and “{fastest.runner_up}”"
        return f"{where}, {pair} cannot be told apart: {fastest.ratio:.2f}{interval}."
    ratio = f"{fastest.ratio:.2f} times the rate of “{fastest.runner_up}”"
    uncertainty = interval or ", with no interval"
    return f"{where}, “{fastest.label}” is fastest, at {ratio}{uncertainty}."


def rate_title(unit: str) -> str:
    return f"{unit.capitalize()}/s"


def shown_rate(curve: Curve, point: Point) -> float | None:
    """Return a point's throughput in the curve's unit: tokens per second for a language model, or else samples."""
    return point.tokens_per_s if curve.unit == "tokens" else point.samples_per_s


def ranks_name(device: str | None) -> str:
    """Return the plural noun for the ranks on a device, so that processes on a CPU are never called GPUs."""
    return "CPU ranks" if device == "cpu" else "GPUs"


def heading(curve: Curve) -> str:
    return f"{curve.label} (published)" if curve.kind == "published" else curve.label


def description(curve: Curve) -> str:
    """Return a line that says what a curve trained, and on what hardware. It may be empty for an imported table."""
    parts = []
    if curve.work:  # These are its settings, which an imported table lacks.
        main_settings = comma_joined(basics(curve.work))
        if main_settings not in curve.label:
            parts.append(main_settings)
    if curve.device_name:
        parts.append(f"{ranks_name(curve.device)}: {curve.device_name}")
    if curve.parameters:
        parts.append(parameters(curve))
    if curve.work:
        parts.append(_batch_words(curve.work))
    if curve.data.utterances and curve.data.audio_s:
        parts.append(f"{curve.data.utterances:,} {curve.work['data']} clips ({curve.data.audio_s:,.1f} s)")
    return "; ".join(parts)


def _batch_words(work: dict[str, Any]) -> str:
    """Return the batch size in a curve's settings as words, with the number of batches to a step if it is above 1."""
    if work["global_batch_size"]:
        words = f"global batch {work['global_batch_size']}"
    else:
        words = f"batch {work['batch_size']} per {'replica' if 'layout' in work else 'rank'}"
    accumulation = work.get("accumulation") or 1
    if accumulation > 1:
        words += f", {accumulation} to a step"
    return words


def parameters(curve: Curve) -> str:
    """Return the size of the model in words. Under LoRA, most of it is frozen."""
    if curve.total_parameters and curve.total_parameters != curve.parameters:
        return f"{curve.total_parameters:,} parameters, of which {curve.parameters:,} are trained"
    return f"{curve.parameters:,} parameters"


def table(curve: Curve, *, with_speedup: bool = True) -> Table:
    """Return a curve's main table: a row for each count, with its throughput, speedup and efficiency.

    A column that does not apply to this curve is filled with UNKNOWN, and `_by_point` then leaves it out.
    """
    measured = curve.kind == "measured"
    several_nodes = any((point.nodes or 1) > 1 for point in curve.points)
    other_metrics = _metric_columns("main")
    other_metrics.pop(rate_title("samples"), None)  # The rate has its column already, in the curve's own unit.
    repeats_title = "Launches" if measured else "Rows"  # An imported table has rows in place of launches.
    columns: Columns = {
        ranks_name(curve.device): lambda point: str(point.gpus),
        "Nodes": lambda point: str(point.nodes) if several_nodes else UNKNOWN,
        repeats_title: lambda point: str(point.launches),
        rate_title(curve.unit): lambda point: figure(shown_rate(curve, point)),
        **other_metrics,
        "Epoch (s)": lambda point: figure(point.epoch_s) if point.epoch_timed else UNKNOWN,
        "Seconds": lambda point: UNKNOWN if measured else figure(point.epoch_s),  # an imported table's time
    }
    if with_speedup and len(curve.points) > 1:
        columns |= {
            "Speedup": lambda point: f"{point.speedup:.2f}",
            "95% interval": lambda point: "baseline" if point.gpus == curve.baseline_gpus else span(point.speedup_ci),
            "Efficiency": lambda point: f"{point.efficiency:.1%}",
        }
    return _by_point(columns, curve.points)


def lost_table(curve: Curve) -> Table:
    """Return a table of the efficiency lost at each count, by cause. A count whose causes are unknown has no row."""
    columns: Columns = {
        ranks_name(curve.device): lambda point: str(point.gpus),
        "Points lost": lambda point: _percentage_points(1 - point.efficiency),
        **{part.capitalize(): partial(_share_text, part) for part in LOST_PHASES},
    }
    # The first point is the baseline, which loses nothing. The remainder, "other", is known whenever the causes are.
    return _by_point(columns, [point for point in curve.points[1:] if point.lost["other"] is not None])


def link_table(curve: Curve) -> Table:
    """Return a table of the all-reduce's latency and bandwidth, at each count where they were measured."""
    columns: Columns = {
        ranks_name(curve.device): lambda point: str(point.gpus),
        "All-reduce latency": lambda point: duration(point.all_reduce.latency_s) if point.all_reduce else UNKNOWN,
        "Bus bandwidth": _bus_bandwidth,
    }
    return _by_point(columns, [point for point in curve.points if point.all_reduce])


def resources_table(curve: Curve) -> Table:
    """Return a table of what each count used, such as memory and energy."""
    columns: Columns = {ranks_name(curve.device): lambda point: str(point.gpus), **_metric_columns("resources")}
    return _by_point(columns, curve.points)


def known_columns(columns: dict[str, list[str]], text_columns: int = 0) -> Table:
    """Return a table of the columns, which are given by title. A column in which every cell is unknown is left out."""
    kept = {title: cells for title, cells in columns.items() if set(cells) != {UNKNOWN}}
    rows = [list(row) for row in zip(*kept.values(), strict=True)]
    return Table(list(kept), rows, text_columns)


def left_out(summary: Summary) -> list[str]:
    """Return lines that say why launches are in no curve. Consecutive launches with one reason share a line."""
    lines = []
    for (status, reason), launches in itertools.groupby(summary.excluded, lambda run: (run.status, run.reason)):
        names = [launch.run for launch in launches]
        subject = names[0] if len(names) == 1 else f"{len(names)} launches"
        lines.append(f"{subject} ({status}): {reason}")
    return lines


def split_notes(curves: Sequence[Curve]) -> tuple[list[str], list[tuple[Curve, list[str]]]]:
    """Return the texts of the notes that all curves share, and each curve that has further notes, with their texts."""
    notes_by_curve = [texts_of(curve.notes) for curve in curves]
    shared = [note for note in notes_by_curve[0] if all(note in notes for notes in notes_by_curve)]
    further = []
    for curve, notes in zip(curves, notes_by_curve, strict=True):
        unshared = [note for note in notes if note not in shared]
        if unshared:
            further.append((curve, unshared))
    return shared, further


def figure(value: float | None, digits: int = 4) -> str:
    """Return a number as text, with at least `digits` significant digits and no exponent. None gives a dash."""
    return UNKNOWN if value is None else rounded(value, digits)


def span(interval: Interval | None) -> str:
    """Return an interval as text, such as "1.85 to 1.95"."""
    if not interval:
        return UNKNOWN
    low, high = interval
    return f"{low:.2f} to {high:.2f}"


def _metric_columns(table_name: str) -> Columns:
    """Return a column for each metric that is declared to belong in the table "main" or "resources"."""
    return {
        str(metric.title): partial(_metric_text, name, metric.form)
        for name, metric in METRICS.items()
        if table_name in metric.tables
    }


def _metric_text(name: str, form: str, point: Point) -> str:
    """Return a point's metric as text. `form` is the name of one of FORMS, or else a format such as ".1%"."""
    value = getattr(point, name)
    if value is None:
        return UNKNOWN
    if form in FORMS:
        return FORMS[form](value)
    return format(value, form)


def _by_point(columns: Columns, points: Sequence[Point]) -> Table:
    """Return a table with a row for each point, without the columns that are unknown for all of them."""
    return known_columns({title: [cell_of(point) for point in points] for title, cell_of in columns.items()})


def _bus_bandwidth(point: Point) -> str:
    """Return a point's all-reduce bus bandwidth as text, with the size of the message that it was measured with."""
    link = point.all_reduce
    return f"{bit_rate(link.bus_bytes_per_s)} at {size(link.bytes)}" if link else UNKNOWN


def _share_text(part: str, point: Point) -> str:
    """Return the efficiency that a point lost to one cause, such as "4.2 ±0.5". It is in brackets if it may be zero."""
    share = point.lost.get(part)
    if share is None:
        return UNKNOWN
    text = _percentage_points(share)
    interval = point.lost_ci[part]
    if interval:
        _, high = interval
        text += f" ±{_percentage_points(high - share)}"
    return text if point.is_clear(part) else f"({text})"


def _percentage_points(share: float) -> str:
    """Return a fraction as percentage points with one decimal."""
    return f"{round(100 * share, 1) + 0.0:.1f}"  # Adding 0.0 turns -0.0 into 0.0.
