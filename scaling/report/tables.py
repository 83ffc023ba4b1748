"""A curve as rows of text, the same in the terminal and in Markdown."""

import functools
import itertools
from collections.abc import Callable, Sequence

from scaling.analysis.curves.summary import LOST_PHASES, Curve, Interval, Point, Summary
from scaling.analysis.units import bit_rate, duration, rounded, size

UNKNOWN = "-"
MAIN_CAVEATS = ("CPU ranks", "synthetic data", "imported table")

Table = tuple[list[str], list[list[str]]]


def ranks_name(device: str | None) -> str:
    return "CPU ranks" if device == "cpu" else "GPUs"


def heading(curve: Curve) -> str:
    return f"{curve.label} (published)" if curve.kind == "published" else curve.label


def description(curve: Curve) -> str:
    """What ran, and on what. Empty for a table."""
    parts = []
    if curve.device_name:
        parts.append(f"{ranks_name(curve.device)}: {curve.device_name}")
    if curve.parameters:
        parts.append(f"{curve.parameters:,} parameters")
    if curve.work:
        total = curve.work["global_batch_size"]
        parts.append(f"global batch {total}" if total else f"batch {curve.work['batch_size']} per rank")
        if (passes := curve.work.get("accumulation") or 1) > 1:
            parts[-1] += f", {passes} to a step"
    if curve.data.utterances and curve.data.audio_s:
        parts.append(f"{curve.data.utterances:,} {curve.work['data']} clips ({curve.data.audio_s:,.1f} s)")
    return "; ".join(parts)


def table(curve: Curve) -> Table:
    """The header and the rows. A column that is unknown throughout is left out, but for the interval."""
    measured = curve.kind == "measured"
    several_nodes = any((point.nodes or 1) > 1 for point in curve.points)
    columns: dict[str, Callable[[Point], str]] = {
        ranks_name(curve.device): lambda point: str(point.gpus),
        "Nodes": lambda point: str(point.nodes) if several_nodes else UNKNOWN,
        "Launches" if measured else "Rows": lambda point: str(point.launches),
        "Samples/s": lambda point: figure(point.samples_per_s),
        "Audio s/s": lambda point: figure(point.audio_s_per_s),
        "Step (s)": lambda point: figure(point.step_s, digits=3),
        "Epoch (s)": lambda point: figure(point.epoch_s) if point.epoch_timed else UNKNOWN,
        "MFU": lambda point: UNKNOWN if point.mfu is None else f"{point.mfu:.1%}",
        "J/sample": lambda point: figure(point.joules_per_sample, digits=3),
        "Seconds": lambda point: UNKNOWN if measured else figure(point.epoch_s),
        "Speedup": lambda point: f"{point.speedup:.2f}",
        "95% interval": lambda point: "baseline" if point.gpus == curve.baseline_gpus else span(point.speedup_ci),
        "Efficiency": lambda point: f"{point.efficiency:.1%}",
    }
    return _by_point(columns, curve.points)


def lost_table(curve: Curve) -> Table:
    """In points of efficiency. It has no row for a count whose losses are not known."""
    columns: dict[str, Callable[[Point], str]] = {
        ranks_name(curve.device): lambda point: str(point.gpus),
        "Points lost": lambda point: _points(1 - point.efficiency),
        **{part.capitalize(): functools.partial(_share, part) for part in LOST_PHASES},
        "Latency": lambda point: duration(point.all_reduce.latency_s) if point.all_reduce else UNKNOWN,
        "Bus bandwidth": _bus_bandwidth,
    }
    return _by_point(columns, [point for point in curve.points[1:] if point.lost["other"] is not None])


def resources_table(curve: Curve) -> Table:
    columns: dict[str, Callable[[Point], str]] = {
        ranks_name(curve.device): lambda point: str(point.gpus),
        "Peak memory": lambda point: size(point.peak_memory_bytes) if point.peak_memory_bytes else UNKNOWN,
        "Utilisation": lambda point: UNKNOWN if point.gpu_utilization is None else f"{point.gpu_utilization:.0%}",
        "W a GPU": lambda point: figure(point.gpu_power_w, digits=3),
        "J/sample": lambda point: figure(point.joules_per_sample, digits=3),
    }
    return _by_point(columns, curve.points)


def known_columns(columns: dict[str, list[str]]) -> Table:
    known = {name: column for name, column in columns.items() if set(column) != {UNKNOWN}}
    return list(known), [list(row) for row in zip(*known.values(), strict=True)]


def left_out(summary: Summary) -> list[str]:
    lines = []
    for (status, reason), runs in itertools.groupby(summary.excluded, lambda run: (run.status, run.reason)):
        names = [run.run for run in runs]
        lines.append(f"{names[0] if len(names) == 1 else f'{len(names)} launches'} ({status}): {reason}")
    return lines


def split_notes(curves: Sequence[Curve]) -> tuple[list[str], list[tuple[Curve, list[str]]]]:
    """Those that all curves have, and each curve's others."""
    shared = [note for note in curves[0].notes if all(note in curve.notes for curve in curves)]
    return shared, [(curve, own) for curve in curves if (own := [note for note in curve.notes if note not in shared])]


def figure(value: float | None, digits: int = 4) -> str:
    """At least `digits` significant digits, and no exponent."""
    return UNKNOWN if value is None else rounded(value, digits)


def span(interval: Interval | None) -> str:
    return f"{interval[0]:.2f} to {interval[1]:.2f}" if interval else UNKNOWN


def _by_point(columns: dict[str, Callable[[Point], str]], points: Sequence[Point]) -> Table:
    return known_columns({name: [cell(point) for point in points] for name, cell in columns.items()})


def _bus_bandwidth(point: Point) -> str:
    link = point.all_reduce
    return f"{bit_rate(link.bus_bytes_per_s)} at {size(link.bytes)}" if link else UNKNOWN


def _share(part: str, point: Point) -> str:
    return UNKNOWN if (share := point.lost[part]) is None else _points(share)


def _points(share: float) -> str:
    return f"{round(100 * share, 1) + 0.0:.1f}"  # never -0.0
