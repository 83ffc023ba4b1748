"""From studies and tables to the entries of a comparison: which did the same work, and what to call each."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Sequence

from scaling.analysis.compare.comparison import Entry
from scaling.analysis.compare.notes import UnnamedWork
from scaling.analysis.curves.figures import samples_per_s
from scaling.analysis.curves.gpu import mean_of_known
from scaling.analysis.curves.intervals import typical
from scaling.analysis.curves.labels import shortly_apart, what_sets_apart
from scaling.analysis.curves.summary import Curve, Point
from scaling.analysis.curves.variants import tasks
from scaling.analysis.findings.caveats import caveats_of
from scaling.analysis.remarks import Remark
from scaling.errors import UsageError
from scaling.importers.tables.reader import TimingRow, TimingTable
from scaling.record.spec import count_of
from scaling.record.store import Study

UNNAMED = "the work"
MEASURES = {
    "samples_per_s": "samples a second",
    "seconds": "seconds for an unknown number of samples",
    "step_seconds": "seconds for a step",
}


def point_entry(study: Study, curve: Curve, point: Point, source: str) -> Entry:
    runs = [run for run in study.runs if run.name in point.runs]
    return Entry(
        workload=curve.work["model"],
        hardware=source,
        source=source,
        gpus=point.gpus,
        rates=[samples_per_s(run.result) for run in runs],
        epoch_samples=runs[0].result.ranks[0].workload.samples_per_epoch,
        joules=point.joules_per_sample,
        work=curve.work,
        named=curve.named,
        sample_shape=curve.sample_shape,
        tokens_per_s=point.tokens_per_s,
        caveats=caveats_of(curve),
    )


def study_entries(study: Study, curves: Sequence[Curve], source: str) -> list[Entry]:
    entries, pairs = [], list(zip(curves, tasks(curves), strict=True))
    for curve, task in pairs:
        alike = [other.work for other, its in pairs if its == task]
        variant = curve.label if curve.named else shortly_apart(curve.work, alike)
        name = ", ".join(filter(None, [source, variant]))
        for point in curve.points:
            hardware = f"{name}, {count_of(point.gpus, curve.device)}" if len(curve.points) > 1 else name
            aliases = [name, *filter(None, [variant, curve.device_name])]
            entry = point_entry(study, curve, point, source)
            entries.append(dataclasses.replace(entry, hardware=hardware, variant=variant, aliases=aliases))
    return entries


def table_entries(table: TimingTable, source: str, caveats: Sequence[Remark]) -> list[Entry]:
    grouped: dict[tuple[str, str, int], list[TimingRow]] = defaultdict(list)
    for row in table.rows:
        grouped[row.workload, row.hardware, row.gpus].append(row)
    counts, entries = Counter(key[:2] for key in grouped), []
    for (workload, variant, gpus), rows in grouped.items():
        name = variant or source
        hardware = f"{name}, {count_of(gpus, rows[0].device)}" if counts[workload, variant] > 1 else name
        if len(prices := {row.price_per_hour for row in rows} - {None}) > 1:
            raise UsageError(
                f"{table.path} has several prices for {hardware}. Keep one, or tell the rows apart by name."
            )
        entry = Entry(
            workload=workload,
            hardware=hardware,
            source=source,
            variant=variant,
            aliases=[name],
            gpus=gpus,
            rates=[table.rate(row) for row in rows],
            measure=table.measure,
            unit=table.unit,
            tokens_per_s=typical([row.value for row in rows]) if table.unit == "tokens" else None,
            price_per_hour=prices.pop() if prices else None,
            joules=mean_of_known([row.joules for row in rows]),
            caveats=caveats,
        )
        entries.append(entry)
    return entries


def side_by_side(entries: Sequence[Entry]) -> tuple[list[Entry], list[Remark]]:
    """Gives one workload's name only to the same work, and each of its entries a name of its own. With notes."""
    every = tasks(entries)
    named = []
    notes: list[Remark] = []
    for entry, task in zip(entries, every, strict=True):
        name = task["model"] if task and entry.workload == entry.work["model"] else entry.workload
        apart = what_sets_apart(task, [other for other in every if other and other["model"] == name]) if task else ""
        named.append(dataclasses.replace(entry, workload=", ".join(filter(None, [name, apart]))))
    names = {entry.workload for entry in named} - {""}
    if any(not entry.workload for entry in named):
        only = names.pop() if len(names) == 1 else UNNAMED
        if len({entry.source for entry in named}) > 1:
            notes.append(UnnamedWork(None if only == UNNAMED else only))
        named = [dataclasses.replace(entry, workload=entry.workload or only) for entry in named]
    _check_units(named)
    taken = Counter((entry.workload, entry.hardware) for entry in named)
    twice = {hardware for (_, hardware), count in taken.items() if count > 1}
    return [
        dataclasses.replace(e, hardware=f"{e.source}, {e.hardware}") if e.hardware in twice else e for e in named
    ], notes


def _check_units(entries: Sequence[Entry]) -> None:
    first: dict[str, Entry] = {}
    for entry in entries:
        if (other := first.setdefault(entry.workload, entry)).measure != entry.measure:
            raise UsageError(
                f"{other.source} has {MEASURES[other.measure]}, and {entry.source} has {MEASURES[entry.measure]}, so "
                "they cannot be compared. Give each table a column samples_per_s."
            )
        if (entry.work and other.unit == "tokens") or (other.work and entry.unit == "tokens"):
            raise UsageError(
                f"Of {other.source} and {entry.source}, the table counts tokens and the study samples. Divide the "
                "table's rates by the tokens in a sample, and name that column samples_per_s."
            )
