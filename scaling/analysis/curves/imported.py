"""Curves from figures that we did not measure: a user's table, or a published one."""

import dataclasses
import math
import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from scaling.analysis.curves.intervals import geometric_mean, rate_interval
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

MAX_NAMED = 6  # The most cells, columns or reasons that the notes on a table list.
# A rate is flat if it grows by less than this factor for each doubling of the count. The rate of each single GPU may
# grow that much, as sharding frees its memory.
FLAT_GAIN = 1.05
READ_AS: dict[str, Remark] = {  # By what the table's figures measure.
    "seconds": ReadAsSeconds(),
    "step_seconds": ReadAsSteps(),
    "samples_per_s": ReadAsRates(),
    "speedup": ReadAsSpeedups(),
}


class CurveKey(NamedTuple):
    """What the rows of one curve of a table have in common."""

    label: str
    device: str | None


def summarize_table(table: TimingTable) -> Summary:
    """Return the summary of a table of timings, with one curve for each label and device in it."""
    rows_by_curve = _rows_by_curve(table)
    curves = []
    for key, rows in rows_by_curve.items():
        label = key.label
        if sum(other.label == key.label for other in rows_by_curve) > 1:
            label += f", {key.device or 'unknown device'}"
        curves.append(_table_curve(table, label, key.device, rows))
    return Summary(curves, fastest=fastest(curves))


def table_caveats(table: TimingTable) -> list[Remark]:
    """Return the notes on what was suspect or missing anywhere in the table."""
    notes = _notes_on_all_curves(table)
    if any(_may_be_per_gpu(table, rows) for rows in _rows_by_curve(table).values()):
        notes.append(FlatRate(advice=table.per_gpu_advice))
    return notes


def published_curve(published: PublishedCurve) -> Curve:
    """Return the curve of someone else's published times for the same work at several counts."""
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


def _rows_by_curve(table: TimingTable) -> dict[CurveKey, list[TimingRow]]:
    """Return the table's rows, grouped by their label and device."""
    rows_by_curve = defaultdict(list)
    for row in table.rows:
        rows_by_curve[CurveKey(row.label, row.device)].append(row)
    return rows_by_curve


def _values_by_count(rows: Sequence[TimingRow]) -> dict[int, list[float]]:
    """Return the rows' figures, grouped by their number of GPUs."""
    values = defaultdict(list)
    for row in rows:
        values[row.gpus].append(row.value)
    return values


def _table_curve(table: TimingTable, label: str, device: str | None, rows: Sequence[TimingRow]) -> Curve:
    """Return the curve of those rows of the table. Rows with the same number of GPUs count as repeated launches."""
    points = []
    for point in _points(table.measure, _values_by_count(rows), table.weak):
        point = _with_layout(point, [row for row in rows if row.gpus == point.gpus])
        points.append(_in_tokens(point) if table.unit == "tokens" else point)

    first_row = rows[0]
    scaling = _scaling_from_batches(rows) or table.scaling
    batch_per_gpu = first_row.layout.batch_size or 0
    batch_size = round(batch_per_gpu) if scaling == "weak" else None
    global_batch_size = round(first_row.gpus * batch_per_gpu) if scaling == "strong" else None
    return Curve(
        label=label,
        kind="imported",
        source=table.path.name,
        device=device,
        baseline_gpus=points[0].gpus,
        points=points,
        findings=superlinear(points, device),
        notes=_curve_notes(table, device, rows, points),
        gpus_per_node=_gpus_per_node(rows),
        scaling=scaling,
        batch_size=batch_size or None,
        global_batch_size=global_batch_size or None,
        series=first_row.series,
        task=first_row.task,
        unit=table.unit,
    )


def _curve_notes(
    table: TimingTable, device: str | None, rows: Sequence[TimingRow], points: Sequence[Point]
) -> list[Remark]:
    """Return the notes on one curve of a table: how its figures were read, and what is suspect or missing."""
    notes: list[Remark] = []
    if device == "cpu":
        notes.append(CpuRanks())
    notes.append(ImportedTable())
    notes.append(ReadAsWeakScaling() if table.weak else READ_AS[table.measure])
    notes += _notes_on_all_curves(table)
    notes += baseline_notes(points, device)
    if _may_be_per_gpu(table, rows):
        notes.append(FlatRate(advice=table.per_gpu_advice))
    if any(point.speedup_ci is None for point in points[1:]):
        notes.append(OneRow())
    return notes


def _may_be_per_gpu(table: TimingTable, rows: Sequence[TimingRow]) -> bool:
    """Return whether the rates in one curve's rows may be those of each GPU, and not the total of all GPUs.

    That is so if they hardly rise with the number of GPUs, and nothing in the table shows them to be totals.
    """
    if rows[0].column not in table.may_be_per_gpu:
        return False
    rates_by_count = _values_by_count(rows)
    if len(rates_by_count) == 1:
        return False
    baseline_gpus = min(rates_by_count)
    baseline_rate = geometric_mean(rates_by_count.pop(baseline_gpus))
    best_speedup = max(geometric_mean(rates) / baseline_rate for rates in rates_by_count.values())
    doublings = max(1, math.log2(max(rates_by_count) / baseline_gpus))
    max_flat_speedup = FLAT_GAIN**doublings  # Even one GPU's rate may rise a little with each doubling of their number.
    return bool(best_speedup < max_flat_speedup)


def _notes_on_all_curves(table: TimingTable) -> list[Remark]:
    """Return the notes that concern a whole table of timings, and so each of its curves.

    They name suspect figures, columns that were not read but change with the GPU count, and rows that have no figure.
    """
    notes: list[Remark] = [SuspectFigures(reason) for reason in table.caveats[:MAX_NAMED]]
    if table.changing:
        names = table.changing[:MAX_NAMED]
        as_workload = column_flags(names, "workload")
        as_ignored = column_flags(names, "ignore")
        # This reads "FLAGS if it means other work, or FLAGS if not".
        alternatives = choices({as_workload: "it means other work", as_ignored: "not"})
        notes.append(ColumnChanges(names=names, advice=f"say {alternatives}"))
    if table.failed:
        cells = [f"{name!r} in line {line} ({text or 'empty':.20})" for name, line, text in table.failed[:MAX_NAMED]]
        notes.append(RunsWithoutFigure(cells=cells, more=len(table.failed) - len(cells)))
    return notes


def _gpus_per_node(rows: Sequence[TimingRow]) -> int | None:
    """Return the number of GPUs in a node, or None if the rows don't show it.

    Rows on several nodes show it. A row on one node may have used only a part of it, so if there are only such rows,
    they must all state the same number.
    """
    on_several_nodes = []
    on_one_node = []
    for row in rows:
        nodes = row.layout.nodes
        if nodes == 1:
            on_one_node.append(row.gpus)
        elif nodes and nodes > 1:
            on_several_nodes.append(math.ceil(row.gpus / nodes))
    if on_several_nodes:
        return max(1, *on_several_nodes, *on_one_node)
    stated = {row.layout.gpus_per_node for row in rows}
    return stated.pop() if len(stated) == 1 else None


def _scaling_from_batches(rows: Sequence[TimingRow]) -> str | None:
    """Return "weak" if all rows have the same batch on each GPU, "strong" if the same global batch, and else None."""
    if not all(row.layout.batch_size for row in rows):
        return None
    if len({row.layout.batch_size for row in rows}) == 1:
        return "weak"
    global_batches = {round(row.gpus * (row.layout.batch_size or 0)) for row in rows}
    return "strong" if len(global_batches) == 1 else None


def _in_tokens(point: Point) -> Point:
    """Return a table's point with its rate copied to the fields for tokens. `samples_per_s` keeps that rate too."""
    rate = point.samples_per_s or 0.0
    return dataclasses.replace(
        point, tokens_per_s=rate, tokens_per_s_per_gpu=rate / point.gpus, work_per_s={"tokens": rate}
    )


def _with_layout(point: Point, rows: Sequence[TimingRow]) -> Point:
    """Return the point with the nodes, the step time and the time to exchange gradients that its rows give."""
    steps_s = [row.layout.step_s for row in rows if row.layout.step_s]
    syncs_s = [row.layout.sync_s for row in rows if row.layout.sync_s is not None]
    return dataclasses.replace(
        point,
        nodes=rows[0].layout.nodes,
        step_s=geometric_mean(steps_s) if steps_s else point.step_s,
        waits_s={"exchange": statistics.fmean(syncs_s)} if syncs_s else None,
    )


def _points(measure: str, values: Mapping[int, Sequence[float]], weak: bool = False) -> list[Point]:
    """Return a point for each count. `values` has the figures by count, and `measure` says what they are.

    `weak` says that a time is for the same work on each GPU, and not for the same work in all.
    """
    if measure in ("seconds", "step_seconds"):
        return _points_from_times(measure, values, weak)
    points = speedup_points(values)
    if measure == "speedup":
        return points
    return [
        dataclasses.replace(
            point, samples_per_s=geometric_mean(values[point.gpus]), samples_per_s_ci=rate_interval(values[point.gpus])
        )
        for point in points
    ]


def _points_from_times(measure: str, times_s: Mapping[int, Sequence[float]], weak: bool) -> list[Point]:
    """Return a point for each count, from the times of a step (measure "step_seconds") or of the whole work.

    `weak` says that a time is for the same work on each GPU, and not for the same work in all.
    """
    rates = {}
    for gpus, repeats_s in times_s.items():
        work = gpus if weak else 1
        rates[gpus] = [work / seconds for seconds in repeats_s]
    points = speedup_points(rates)
    if measure == "step_seconds":
        return [dataclasses.replace(point, step_s=geometric_mean(times_s[point.gpus])) for point in points]
    if weak:  # The work grows with the count, so the times are not those of one epoch.
        return points
    return [dataclasses.replace(point, epoch_s=geometric_mean(times_s[point.gpus])) for point in points]
