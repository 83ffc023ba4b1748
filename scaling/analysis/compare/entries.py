"""From studies and tables to the entries of a comparison: which did the same work, and what to call each."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Sequence

from scaling.analysis.compare.comparison import ComparisonEntry
from scaling.analysis.compare.notes import UnnamedWork
from scaling.analysis.curves.figures import samples_per_s
from scaling.analysis.curves.gpu import mean_of_known
from scaling.analysis.curves.intervals import geometric_mean
from scaling.analysis.curves.labels import comma_joined, short_difference, what_sets_apart
from scaling.analysis.curves.summary import Curve, Point
from scaling.analysis.curves.variants import tasks
from scaling.analysis.findings.caveats import caveats_of
from scaling.analysis.remarks import Remark
from scaling.errors import UsageError
from scaling.importers.tables.reader import TimingRow, TimingTable
from scaling.record.spec import count_of
from scaling.record.store import Study

UNNAMED = "the work"  # The workload's name where no source gives one.
MEASURES = {
    "samples_per_s": "samples a second",
    "seconds": "seconds for an unknown number of samples",
    "step_seconds": "seconds for a step",
}


def point_entry(study: Study, curve: Curve, point: Point, source: str) -> ComparisonEntry:
    """Return the comparison's entry for one point of a study's curve. Its hardware is named after the source."""
    runs = [run for run in study.runs if run.name in point.runs]
    return ComparisonEntry(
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


def study_entries(study: Study, curves: Sequence[Curve], source: str) -> list[ComparisonEntry]:
    """Return a comparison's entry for each point of each of the study's curves.

    An entry's name has up to three parts, as in "my-study, threads=2, 4 GPUs": the source, the settings in which its
    curve differs from others that train the same thing, and its GPU count if the curve has several.
    """
    entries = []
    curves_and_tasks = list(zip(curves, tasks(curves), strict=True))
    for curve, task in curves_and_tasks:
        same_task = [other.work for other, other_task in curves_and_tasks if other_task == task]
        variant = curve.label if curve.named else short_difference(curve.work, same_task)
        name = comma_joined([source, variant])
        aliases = [name] + [alias for alias in (variant, curve.device_name) if alias]
        for point in curve.points:
            hardware = f"{name}, {count_of(point.gpus, curve.device)}" if len(curve.points) > 1 else name
            entry = point_entry(study, curve, point, source)
            entries.append(dataclasses.replace(entry, hardware=hardware, variant=variant, aliases=aliases))
    return entries


def table_entries(table: TimingTable, source: str, caveats: Sequence[Remark]) -> list[ComparisonEntry]:
    """Return a comparison's entry for each workload, hardware and count in a table. Its rows count as launches."""
    grouped: dict[tuple[str, str, int], list[TimingRow]] = defaultdict(list)
    for row in table.rows:
        grouped[row.workload, row.hardware, row.gpus].append(row)
    number_of_counts = Counter((workload, variant) for workload, variant, _gpus in grouped)
    entries = []
    for (workload, variant, gpus), rows in grouped.items():
        name = variant or source
        hardware = f"{name}, {count_of(gpus, rows[0].device)}" if number_of_counts[workload, variant] > 1 else name
        prices = {row.price_per_hour for row in rows} - {None}
        if len(prices) > 1:
            raise UsageError(
                f"{table.path} has several prices for {hardware}. Keep one, or tell the rows apart by name."
            )
        entry = ComparisonEntry(
            workload=workload,
            hardware=hardware,
            source=source,
            variant=variant,
            aliases=[name],
            gpus=gpus,
            rates=[table.rate(row) for row in rows],
            measure=table.measure,
            unit=table.unit,
            tokens_per_s=geometric_mean([row.value for row in rows]) if table.unit == "tokens" else None,
            price_per_hour=prices.pop() if prices else None,
            joules=mean_of_known([row.joules for row in rows]),
            caveats=caveats,
        )
        entries.append(entry)
    return entries


def side_by_side(entries: Sequence[ComparisonEntry]) -> tuple[list[ComparisonEntry], list[Remark]]:
    """Return the entries of several sources with names that fit together, and the notes on what was assumed.

    Entries get the same workload only if they trained the same thing, and each gets a hardware name that is unique
    within its workload. Raise UsageError if the entries of one workload are in units that cannot be compared.
    """
    entries = _with_workloads_by_task(entries)
    notes: list[Remark] = []
    if any(not entry.workload for entry in entries):
        # A table that names no workload is taken to time that of the others, if they have only one.
        names = {entry.workload for entry in entries if entry.workload}
        assumed = names.pop() if len(names) == 1 else UNNAMED
        if len({entry.source for entry in entries}) > 1:
            notes.append(UnnamedWork(None if assumed == UNNAMED else assumed))
        entries = [dataclasses.replace(entry, workload=entry.workload or assumed) for entry in entries]
    _check_units(entries)
    return _with_unique_hardware(entries), notes


def _with_workloads_by_task(entries: Sequence[ComparisonEntry]) -> list[ComparisonEntry]:
    """Return the entries with their workloads renamed, so that only those that trained the same thing share a name.

    An entry's "task" is the settings that say what it trained. Its new name is the model's, followed by the settings,
    such as the data, in which its task differs from others with a model of that name.
    """
    all_tasks = tasks(entries)
    renamed = []
    for entry, task in zip(entries, all_tasks, strict=True):
        if not task:  # A table's entry has only the name that the table gave it.
            renamed.append(entry)
            continue
        is_named_after_model = entry.workload == entry.work["model"]  # A suite gives names of its own.
        name = task["model"] if is_named_after_model else entry.workload
        tasks_with_that_name = [other for other in all_tasks if other and other["model"] == name]
        workload = comma_joined([name, what_sets_apart(task, tasks_with_that_name)])
        renamed.append(dataclasses.replace(entry, workload=workload))
    return renamed


def _with_unique_hardware(entries: Sequence[ComparisonEntry]) -> list[ComparisonEntry]:
    """Return the entries, with the source's name put before each hardware name that some workload has twice."""
    uses = Counter((entry.workload, entry.hardware) for entry in entries)
    ambiguous = {hardware for (_workload, hardware), count in uses.items() if count > 1}
    renamed = []
    for entry in entries:
        hardware = f"{entry.source}, {entry.hardware}" if entry.hardware in ambiguous else entry.hardware
        renamed.append(dataclasses.replace(entry, hardware=hardware))
    return renamed


def _check_units(entries: Sequence[ComparisonEntry]) -> None:
    """Raise UsageError if two entries of one workload give their speed in units that cannot be compared."""
    first_by_workload: dict[str, ComparisonEntry] = {}
    for entry in entries:
        other = first_by_workload.setdefault(entry.workload, entry)
        if other.measure != entry.measure:
            raise UsageError(
                f"{other.source} has {MEASURES[other.measure]}, and {entry.source} has {MEASURES[entry.measure]}, so "
                "they cannot be compared. Give each table a column samples_per_s."
            )
        one_is_a_study = bool(entry.work or other.work)  # Its rates are in samples. Only a table's may be in tokens.
        if one_is_a_study and "tokens" in (entry.unit, other.unit):
            raise UsageError(
                f"Of {other.source} and {entry.source}, the table counts tokens and the study samples. Divide the "
                "table's rates by the tokens in a sample, and name that column samples_per_s."
            )
