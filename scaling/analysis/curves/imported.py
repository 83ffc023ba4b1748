"""Curves from figures that we did not measure: a user's table, or a published one."""

import dataclasses
import math
import statistics
from collections import defaultdict

from scaling.analysis.curves.intervals import rate_interval, typical
from scaling.analysis.curves.notes import CpuRanks, ImportedTable, PublishedFigures
from scaling.analysis.curves.speedup import baseline_notes, speedup_points, superlinear
from scaling.analysis.curves.summary import Curve, Point, Summary
from scaling.analysis.curves.table_notes import (
    ColumnChanges,
    FlatRate,
    OneRow,
    ReadAsRates,
    ReadAsSeconds,
    ReadAsSpeedups,
    ReadAsSteps,
    ReadAsWeakScaling,
    RunsWithoutFigure,
    SuspectFigures,
)
from scaling.analysis.curves.variants import fastest
from scaling.analysis.remarks import Remark
from scaling.importers.tables.advice import choices, column_flags
from scaling.importers.tables.reader import TimingRow, TimingTable
from scaling.record.spec import PublishedCurve

MOST_NAMED = 6
FLAT_GAIN = 1.05  # for each doubling of the count. A GPU's own rate may gain that much, as sharding frees its memory
READ_AS: dict[str, Remark] = {
    "seconds": ReadAsSeconds(),
    "step_seconds": ReadAsSteps(),
    "samples_per_s": ReadAsRates(),
    "speedup": ReadAsSpeedups(),
}


def summarize_table(table: TimingTable) -> Summary:
    grouped: dict[tuple[str, str | None], dict[int, list[TimingRow]]] = defaultdict(lambda: defaultdict(list))
    for row in table.rows:
        grouped[row.label, row.device][row.gpus].append(row)
    curves = []
    for (label, device), by_count in grouped.items():
        values = {gpus: [row.value for row in rows] for gpus, rows in by_count.items()}
        points = [_laid_out(point, by_count[point.gpus]) for point in _points(table.measure, values, table.weak)]
        points = [_in_tokens(point) for point in points] if table.unit == "tokens" else points
        rows = [row for its in by_count.values() for row in its]
        scaling, each = _scaling(rows) or table.scaling, rows[0].layout.batch_size or 0
        notes: list[Remark] = [CpuRanks()] if device == "cpu" else []
        notes += [ImportedTable(), ReadAsWeakScaling() if table.weak else READ_AS[table.measure]]
        notes += [*_notes_on_all_curves(table), *baseline_notes(points, device)]
        if _may_be_per_gpu(table, rows):
            notes.append(FlatRate(advice=table.per_gpu_advice))
        if any(point.speedup_ci is None for point in points[1:]):
            notes.append(OneRow())
        shared_label = sum(other == label for other, _ in grouped) > 1
        curves.append(
            Curve(
                label=f"{label}, {device or 'unknown device'}" if shared_label else label,
                kind="imported",
                source=table.path.name,
                device=device,
                baseline_gpus=points[0].gpus,
                points=points,
                findings=superlinear(points, device),
                notes=notes,
                gpus_per_node=_node_size(rows),
                scaling=scaling,
                batch_size=round(each) or None if scaling == "weak" else None,
                global_batch_size=(round(rows[0].gpus * each) or None) if scaling == "strong" else None,
                series=rows[0].series,
                task=rows[0].task,
                unit=table.unit,
            )
        )
    return Summary(curves, fastest=fastest(curves))


def table_caveats(table: TimingTable) -> list[Remark]:
    """Return the notes on what was doubtful or missing anywhere in the table."""
    curves = defaultdict[tuple[str, str | None], list[TimingRow]](list)
    for row in table.rows:
        curves[row.label, row.device].append(row)
    notes = _notes_on_all_curves(table)
    if any(_may_be_per_gpu(table, rows) for rows in curves.values()):
        notes.append(FlatRate(advice=table.per_gpu_advice))
    return notes


def _may_be_per_gpu(table: TimingTable, rows: list[TimingRow]) -> bool:
    """Return whether a curve's rate hardly rises with the count, and nothing shows it to be a total."""
    if rows[0].column not in table.may_be_per_gpu:
        return False
    by_count = defaultdict[int, list[float]](list)
    for row in rows:
        by_count[row.gpus].append(row.value)
    fewest = min(by_count)
    baseline = typical(by_count.pop(fewest))
    gains = {math.log2(gpus / fewest): typical(rates) / baseline for gpus, rates in by_count.items()}
    return bool(gains) and max(gains.values()) < FLAT_GAIN ** max(1, *gains)


def _notes_on_all_curves(table: TimingTable) -> list[Remark]:
    notes: list[Remark] = [SuspectFigures(reason) for reason in table.doubts[:MOST_NAMED]]
    if table.changing:
        names = table.changing[:MOST_NAMED]
        answers = {column_flags(names, "workload"): "it means other work", column_flags(names, "ignore"): "not"}
        notes.append(ColumnChanges(names=names, advice=f"say {choices(answers)}"))
    if table.failed:
        cells = [f"{name!r} in line {line} ({text or 'empty':.20})" for name, line, text in table.failed[:MOST_NAMED]]
        notes.append(RunsWithoutFigure(cells=cells, more=len(table.failed) - len(cells)))
    return notes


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
        notes=[PublishedFigures(source=published.source)],
    )


def _node_size(rows: list[TimingRow]) -> int | None:
    """Rows on one node don't show how many GPUs it has, unless all state the same."""
    if spread := [math.ceil(row.gpus / nodes) for row in rows if (nodes := row.layout.nodes or 1) > 1]:
        return max(*spread, *(row.gpus for row in rows if row.layout.nodes == 1), 1)
    return stated.pop() if len(stated := {row.layout.gpus_per_node for row in rows}) == 1 else None


def _scaling(rows: list[TimingRow]) -> str | None:
    if not all(row.layout.batch_size for row in rows):
        return None
    if len({row.layout.batch_size for row in rows}) == 1:
        return "weak"
    return "strong" if len({round(row.gpus * (row.layout.batch_size or 0)) for row in rows}) == 1 else None


def _in_tokens(point: Point) -> Point:
    """`samples_per_s` keeps the table's rate, in whatever unit."""
    rate = point.samples_per_s or 0.0
    return dataclasses.replace(
        point, tokens_per_s=rate, tokens_per_s_per_gpu=rate / point.gpus, work_per_s={"tokens": rate}
    )


def _laid_out(point: Point, rows: list[TimingRow]) -> Point:
    steps_s = [row.layout.step_s for row in rows if row.layout.step_s]
    syncs_s = [row.layout.sync_s for row in rows if row.layout.sync_s is not None]
    return dataclasses.replace(
        point,
        nodes=rows[0].layout.nodes,
        step_s=typical(steps_s) if steps_s else point.step_s,
        waits_s={"exchange": statistics.fmean(syncs_s)} if syncs_s else None,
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
