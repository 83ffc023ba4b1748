"""Curves from figures that we did not measure: a user's table, or a published one."""

import dataclasses
from collections import defaultdict

from scaling.analysis.curves.intervals import rate_interval, typical
from scaling.analysis.curves.speedup import baseline_notes, findings, speedup_points
from scaling.analysis.curves.summary import Curve, Point, Summary
from scaling.importers.tables.reader import TimingTable
from scaling.record.spec import PublishedCurve

READ_AS = {
    "seconds": "seconds were read as the time for the same work at every count",
    "step_seconds": "a step was taken to hold the same global batch at every count: strong scaling",
    "samples_per_s": "the rates are totals over all ranks",
    "speedup": "speedup was read from the table, and divided by that of the smallest count",
}
READ_AS_WEAK = "times were read as those of the same work on each GPU: weak scaling"


def summarize_table(table: TimingTable) -> Summary:
    grouped: dict[tuple[str, str | None], dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    for row in table.rows:
        grouped[row.label, row.device][row.gpus].append(row.value)
    curves = []
    for (label, device), values in grouped.items():
        points = _points(table.measure, values, table.weak)
        notes = ["imported table", READ_AS_WEAK if table.weak else READ_AS[table.measure], *table.doubts]
        notes += baseline_notes(points, device)
        if table.measure == "samples_per_s" and len(points) > 1 and max(point.speedup for point in points) < 1.05:
            notes.append("the rate does not rise: if it is each GPU's, say --column NAME=samples_per_s_per_gpu")
        if device == "cpu":
            notes.insert(0, "CPU ranks")
        if any(point.speedup_ci is None for point in points[1:]):
            notes.append("an interval needs two rows or more for a count and for the baseline")
        shared_label = sum(other == label for other, _ in grouped) > 1
        curves.append(
            Curve(
                label=f"{label}, {device or 'unknown device'}" if shared_label else label,
                kind="imported",
                source=table.path.name,
                device=device,
                baseline_gpus=points[0].gpus,
                points=points,
                findings=findings(points, device),
                notes=notes,
            )
        )
    return Summary(curves)


def published_curve(published: PublishedCurve) -> Curve:
    values = {gpus: [seconds] for gpus, seconds in zip(published.gpus, published.seconds, strict=True)}
    return Curve(
        label=published.label,
        kind="published",
        source=published.source,
        device=None,
        baseline_gpus=min(values),
        points=_points("seconds", values),
        findings=[],
        notes=[f"published figures, not measured here. Source: {published.source}"],
    )


def _points(measure: str, values: dict[int, list[float]], weak: bool = False) -> list[Point]:
    if measure in ("seconds", "step_seconds"):
        rates = {gpus: [(gpus if weak else 1) / seconds for seconds in rows] for gpus, rows in values.items()}
        times = [(point, typical(values[point.gpus])) for point in speedup_points(rates)]
        if measure == "step_seconds":
            return [dataclasses.replace(point, step_s=seconds) for point, seconds in times]
        return [dataclasses.replace(point, epoch_s=None if weak else seconds) for point, seconds in times]
    points = speedup_points(values)
    if measure == "speedup":
        return points
    return [
        dataclasses.replace(point, samples_per_s=typical(own), samples_per_s_ci=rate_interval(own))
        for point in points
        for own in [values[point.gpus]]
    ]
