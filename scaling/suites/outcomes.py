"""What each cell of a suite came to."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

from scaling.analysis.compare.comparison import Comparison, ComparisonEntry, compare, priced
from scaling.analysis.compare.entries import point_entry
from scaling.analysis.curves.summary import Curve, Point, Summary
from scaling.record.spec import Spec
from scaling.record.store import Run, Study
from scaling.record.work import setting_of
from scaling.suites.stored import Cell, Suite

PointsByLaunch = dict[str, tuple[Curve, Point]]  # the point that a launch is part of, by the launch's name


@dataclass(frozen=True)
class CellOutcome:
    """The figures of one cell of a suite's table, or the reason why it has none."""

    cell: Cell
    status: str  # "ok", "absent", "not run", or that of its last launch
    reason: str | None = None
    curve: Curve | None = None
    point: Point | None = None
    spec: Spec | None = None  # of one of the point's launches

    @property
    def column(self) -> str:
        """Return the name of the cell's column: its mode, if any, and its hardware, such as "fp16, gpu" or "cpu8"."""
        return ", ".join(filter(None, [self.cell.mode, self.cell.hardware]))


@dataclass(frozen=True)
class SuiteSummary:
    """A suite with the outcome of each of its cells."""

    suite: Suite
    outcomes: list[CellOutcome]
    comparison: Comparison | None  # relative to the GPU or, with none, the first column that ran
    is_latest: bool  # nothing else has been run in the study since


def summarize_suite(suite: Suite, study: Study, summary: Summary) -> SuiteSummary:
    """Match each cell of a suite with the study's launches and points, and compare the cells that have figures."""
    points: PointsByLaunch = {}
    for curve in summary.curves:
        for point in curve.points:
            points.update(dict.fromkeys(point.runs, (curve, point)))
    # A cell finds its launches by `setting`, a hash of their settings. An earlier release may have computed that hash
    # differently, so a launch matches both by the hash that it stored and by the one that is computed now.
    settings = {run.name: {run.spec.origin.setting, setting_of(run.spec)} for run in study.runs}
    outcomes = []
    for cell in suite.cells:
        runs = [run for run in study.runs if cell.setting in settings[run.name] and run.spec.gpus == cell.gpus]
        outcomes.append(_outcome_of(cell, runs, suite, study, points))

    suite_settings = {cell.setting for cell in suite.cells}
    # The suite is the study's latest work if every launch since it was asked for belongs to one of its cells.
    is_latest = all(settings[run.name] & suite_settings for run in _launched_since(suite, study.runs))
    return SuiteSummary(suite, outcomes, _compare_cells(suite, outcomes, study), is_latest)


def _launched_since(suite: Suite, runs: Sequence[Run]) -> list[Run]:
    """Return the launches that were created since the user last started this benchmark suite."""
    return [run for run in runs if run.spec.origin.created_unix_s >= suite.created_unix_s]


def _compare_cells(suite: Suite, outcomes: list[CellOutcome], study: Study) -> Comparison | None:
    """Return a comparison of a suite's measured cells, or None if no cell was measured.

    Its ratios are relative to the column "gpu", or to the first measured column if no GPU ran.
    """
    entries = suite_entries(suite, outcomes, study, source="")
    if not entries:
        return None
    has_gpu = any(entry.hardware == "gpu" for entry in entries)
    return compare(entries, reference="gpu" if has_gpu else entries[0].hardware)


def suite_entries(suite: Suite, outcomes: list[CellOutcome], study: Study, source: str) -> list[ComparisonEntry]:
    """Return a suite's measured cells as entries for a comparison, named for their columns and with their prices."""
    entries = [
        dataclasses.replace(
            point_entry(study, outcome.curve, outcome.point, source),
            hardware=outcome.column,
            variant=outcome.column,
            aliases=[outcome.column, outcome.cell.hardware],
        )
        for outcome in outcomes
        if outcome.curve and outcome.point
    ]
    prices = suite.prices
    if "gpu" in prices:  # Prices are per GPU, so the price of "gpu" is the default for "all_gpus".
        prices = {"all_gpus": prices["gpu"]} | prices
    return priced(entries, prices)


def _outcome_of(cell: Cell, runs: list[Run], suite: Suite, study: Study, points: PointsByLaunch) -> CellOutcome:
    """Return the figures of one cell of a suite's table, or the reason why it has none.

    `runs` are the launches with the cell's settings, oldest first. `points` has the curve and point of each usable
    launch, and the newest such launch gives the figures.
    """
    if cell.absent:  # It holds the reason why the hardware cannot run this cell.
        return CellOutcome(cell, "absent", cell.absent)
    unstarted = [
        launch
        for launch in study.unstarted
        if launch.spec.origin.setting == cell.setting and launch.spec.gpus == cell.gpus
    ]
    recent = _launched_since(suite, runs)
    is_queued = any(launch.status == "queued" for launch in unstarted)
    if recent or is_queued:  # Ignore launches from earlier runs of the suite, which may be another machine's.
        runs = recent
    for run in reversed(runs):
        if run.name in points:
            curve, point = points[run.name]
            return CellOutcome(cell, "ok", curve=curve, point=point, spec=run.spec)
    if runs:
        result = runs[-1].result
        status = "oom" if result.killed else result.status  # The system kills a rank that takes too much memory.
        return CellOutcome(cell, status, result.reason)
    if unstarted:
        return CellOutcome(cell, unstarted[-1].status, unstarted[-1].reason)
    return CellOutcome(cell, "not run", "add resume=true")
