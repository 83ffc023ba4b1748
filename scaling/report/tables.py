"""A summary as tables of text."""

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from scaling.analysis.curves.labels import basics
from scaling.analysis.curves.summary import LOST_PHASES, METRICS, Curve, Fastest, Interval, Point, Summary
from scaling.analysis.remarks import texts_of
from scaling.analysis.units import bit_rate, duration, rounded, size
from scaling.record.spec import count_of
from scaling.report.sections import Section, Table

UNKNOWN = "-"
SHARES_LEGEND = "Shares come with their 95% intervals. One in brackets cannot be told from zero."
FORMS: dict[str, Callable[[Any], str]] = {"figure": partial(rounded, digits=4), "short": rounded, "size": size}

Columns = dict[str, Callable[[Point], str]]


def summary_sections(summary: Summary) -> list[Section]:
    sections = []
    for curve in (*summary.curves, *summary.published):
        legend = [SHARES_LEGEND] * any(any(point.lost_ci.values()) for point in curve.points[1:])
        remarks = legend, texts_of(curve.findings), texts_of(curve.notes)
        own = [table(curve), link_table(curve), lost_table(curve)]
        sections.append(Section(heading(curve), description(curve), own, *remarks))
    if summary.fastest:
        lines = list(map(fastest_sentence, summary.fastest))
        sections.append(Section("The fastest variant", tables=[strategies_table(summary.curves)], lines=lines))
    return [*sections, Section("Left out", lines=left_out(summary))] if summary.excluded else sections


def strategies_table(curves: Sequence[Curve]) -> Table:
    """Throughput beside memory. It has rows only where the curves differ in how they hold their state."""
    ways = {(curve.strategy, curve.work.get("activation_checkpointing")) for curve in curves if curve.work}
    pairs = [(curve, point) for curve in curves for point in curve.points if curve.work and len(ways) > 1]
    pairs.sort(key=lambda pair: pair[1].gpus)
    memories = [METRICS[name].title for name in ("state_bytes", "peak_memory_bytes")]
    memory = {title: cell for title, cell in _metrics("resources").items() if title in memories}
    columns = {
        "Variant": [curve.label for curve, _ in pairs],
        ranks_name(curves[0].device): [str(point.gpus) for _, point in pairs],
        " or ".join(dict.fromkeys(rate_title(one.unit) for one in curves)): [
            figure(shown_rate(*pair)) for pair in pairs
        ],
        **{title: [cell(point) for _, point in pairs] for title, cell in memory.items()},
    }
    return known_columns(columns, 1)


def fastest_sentence(found: Fastest) -> str:
    where, interval = f"On {count_of(found.gpus, found.device)}", f" ({span(found.ratio_ci)})" * bool(found.ratio_ci)
    if found.is_clear is False:
        return f"{where}, “{found.label}” and “{found.runner_up}” cannot be told apart: {found.ratio:.2f}{interval}."
    ratio = f"{found.ratio:.2f} times the rate of “{found.runner_up}”"
    return f"{where}, “{found.label}” is fastest, at {ratio}{interval or ', with no interval'}."


def rate_title(unit: str) -> str:
    return f"{unit.capitalize()}/s"


def shown_rate(curve: Curve, point: Point) -> float | None:
    return point.tokens_per_s if curve.unit == "tokens" else point.samples_per_s


def ranks_name(device: str | None) -> str:
    return "CPU ranks" if device == "cpu" else "GPUs"


def heading(curve: Curve) -> str:
    return f"{curve.label} (published)" if curve.kind == "published" else curve.label


def description(curve: Curve) -> str:
    """What ran, and on what. Empty for a table."""
    parts = [name] if curve.work and (name := ", ".join(basics(curve.work))) not in curve.label else []
    if curve.device_name:
        parts.append(f"{ranks_name(curve.device)}: {curve.device_name}")
    if curve.parameters:
        parts.append(parameters(curve))
    if curve.work:
        total = curve.work["global_batch_size"]
        parts.append(f"global batch {total}" if total else f"batch {curve.work['batch_size']} per rank")
        if (passes := curve.work.get("accumulation") or 1) > 1:
            parts[-1] += f", {passes} to a step"
    if curve.data.utterances and curve.data.audio_s:
        parts.append(f"{curve.data.utterances:,} {curve.work['data']} clips ({curve.data.audio_s:,.1f} s)")
    return "; ".join(parts)


def parameters(curve: Curve) -> str:
    """Return the size of the model in words. Under LoRA, most of it is frozen."""
    if curve.total_parameters and curve.total_parameters != curve.parameters:
        return f"{curve.total_parameters:,} parameters, of which {curve.parameters:,} are trained"
    return f"{curve.parameters:,} parameters"


def table(curve: Curve, *, with_speedup: bool = True) -> Table:
    measured = curve.kind == "measured"
    several_nodes = any((point.nodes or 1) > 1 for point in curve.points)
    columns: Columns = {
        ranks_name(curve.device): lambda point: str(point.gpus),
        "Nodes": lambda point: str(point.nodes) if several_nodes else UNKNOWN,
        "Launches" if measured else "Rows": lambda point: str(point.launches),
        rate_title(curve.unit): lambda point: figure(shown_rate(curve, point)),
        **{title: cell for title, cell in _metrics("main").items() if title != rate_title("samples")},
        "Epoch (s)": lambda point: figure(point.epoch_s) if point.epoch_timed else UNKNOWN,
        "Seconds": lambda point: UNKNOWN if measured else figure(point.epoch_s),
    }
    if with_speedup and len(curve.points) > 1:
        columns |= {
            "Speedup": lambda point: f"{point.speedup:.2f}",
            "95% interval": lambda point: "baseline" if point.gpus == curve.baseline_gpus else span(point.speedup_ci),
            "Efficiency": lambda point: f"{point.efficiency:.1%}",
        }
    return _by_point(columns, curve.points)


def lost_table(curve: Curve) -> Table:
    """In points of efficiency. It has no row for a count whose losses are not known."""
    columns: Columns = {
        ranks_name(curve.device): lambda point: str(point.gpus),
        "Points lost": lambda point: _points(1 - point.efficiency),
        **{part.capitalize(): partial(_share, part) for part in LOST_PHASES},
    }
    return _by_point(columns, [point for point in curve.points[1:] if point.lost["other"] is not None])


def link_table(curve: Curve) -> Table:
    columns: Columns = {
        ranks_name(curve.device): lambda point: str(point.gpus),
        "All-reduce latency": lambda point: duration(point.all_reduce.latency_s) if point.all_reduce else UNKNOWN,
        "Bus bandwidth": _bus_bandwidth,
    }
    return _by_point(columns, [point for point in curve.points if point.all_reduce])


def resources_table(curve: Curve) -> Table:
    return _by_point({ranks_name(curve.device): lambda point: str(point.gpus), **_metrics("resources")}, curve.points)


def known_columns(columns: dict[str, list[str]], text_columns: int = 0) -> Table:
    """A column that is unknown throughout is left out."""
    known = {name: column for name, column in columns.items() if set(column) != {UNKNOWN}}
    return Table(list(known), [list(row) for row in zip(*known.values(), strict=True)], text_columns)


def left_out(summary: Summary) -> list[str]:
    lines = []
    for (status, reason), runs in itertools.groupby(summary.excluded, lambda run: (run.status, run.reason)):
        names = [run.run for run in runs]
        lines.append(f"{names[0] if len(names) == 1 else f'{len(names)} launches'} ({status}): {reason}")
    return lines


def split_notes(curves: Sequence[Curve]) -> tuple[list[str], list[tuple[Curve, list[str]]]]:
    """Those that all curves have, and each curve's others."""
    notes = [(curve, texts_of(curve.notes)) for curve in curves]
    shared = [note for note in notes[0][1] if all(note in its for _, its in notes)]
    return shared, [(curve, own) for curve, its in notes if (own := [note for note in its if note not in shared])]


def figure(value: float | None, digits: int = 4) -> str:
    """At least `digits` significant digits, and no exponent."""
    return UNKNOWN if value is None else rounded(value, digits)


def span(interval: Interval | None) -> str:
    return f"{interval[0]:.2f} to {interval[1]:.2f}" if interval else UNKNOWN


def _metrics(table: str) -> Columns:
    def cell(name: str, form: str, point: Point) -> str:
        value = getattr(point, name)
        return UNKNOWN if value is None else FORMS[form](value) if form in FORMS else format(value, form)

    return {str(one.title): partial(cell, name, one.form) for name, one in METRICS.items() if table in one.tables}


def _by_point(columns: Columns, points: Sequence[Point]) -> Table:
    return known_columns({name: [cell(point) for point in points] for name, cell in columns.items()})


def _bus_bandwidth(point: Point) -> str:
    link = point.all_reduce
    return f"{bit_rate(link.bus_bytes_per_s)} at {size(link.bytes)}" if link else UNKNOWN


def _share(part: str, point: Point) -> str:
    if (share := point.lost[part]) is None:
        return UNKNOWN
    text = _points(share) + (f" ±{_points(interval[1] - share)}" if (interval := point.lost_ci[part]) else "")
    return text if point.is_clear(part) else f"({text})"


def _points(share: float) -> str:
    return f"{round(100 * share, 1) + 0.0:.1f}"  # never -0.0
