"""Curves from figures that we did not measure: a user's table, or a published one."""

import dataclasses
from collections import defaultdict

from scaling.analysis.intervals import rate_interval, typical
from scaling.analysis.speedup import baseline_notes, findings, speedup_points
from scaling.analysis.summary import Curve, Point, Summary
from scaling.study.spec import PublishedCurve
from scaling.study.table import TimingTable

READ_AS = {
    "seconds": "seconds were read as the time for the same work at every count",
    "samples_per_s": "samples_per_s was read as the total over all ranks",
    "speedup": "speedup was read from the table, and divided by that of the smallest count",
}


def summarize_table(table: TimingTable) -> Summary:
    grouped: dict[tuple[str, str | None], dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    for row in table.rows:
        grouped[row.label, row.device][row.gpus].append(row.value)
    curves = []
    for (label, device), values in grouped.items():
        points = _points(table.measure, values)
        notes = ["imported table", READ_AS[table.measure], *baseline_notes(points, device)]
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


def _points(measure: str, values: dict[int, list[float]]) -> list[Point]:
    if measure == "seconds":
        points = speedup_points({gpus: [1 / seconds for seconds in rows] for gpus, rows in values.items()})
        return [dataclasses.replace(point, epoch_s=typical(values[point.gpus])) for point in points]
    points = speedup_points(values)
    if measure == "speedup":
        return points
    return [
        dataclasses.replace(point, samples_per_s=typical(rates), samples_per_s_ci=rate_interval(rates))
        for point in points
        for rates in [values[point.gpus]]
    ]
