"""A curve as rows of text, the same in the terminal and in Markdown."""

import math
from collections.abc import Callable

from scaling.analysis.summary import Curve, Point

UNKNOWN = "-"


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


def table(curve: Curve) -> tuple[list[str], list[list[str]]]:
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
        "95% interval": lambda point: "baseline" if point.gpus == curve.baseline_gpus else _interval(point),
        "Efficiency": lambda point: f"{point.efficiency:.1%}",
    }
    cells = {name: [cell(point) for point in curve.points] for name, cell in columns.items()}
    cells = {name: column for name, column in cells.items() if set(column) != {UNKNOWN}}
    return list(cells), [list(row) for row in zip(*cells.values(), strict=True)]


def figure(value: float | None, digits: int = 4) -> str:
    """At least `digits` significant digits, and no exponent."""
    if value is None:
        return UNKNOWN
    decimals = max(0, digits - 1 - math.floor(math.log10(value))) if value > 0 else 0
    return f"{value:,.{decimals}f}"


def _interval(point: Point) -> str:
    return f"{point.speedup_ci[0]:.2f} to {point.speedup_ci[1]:.2f}" if point.speedup_ci else UNKNOWN
