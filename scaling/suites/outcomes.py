"""What each cell of a suite came to."""

import dataclasses
from dataclasses import dataclass

from scaling.analysis.compare.comparison import Comparison, Entry, compare, priced
from scaling.analysis.compare.entries import point_entry
from scaling.analysis.curves.summary import Curve, Point, Summary
from scaling.record.spec import Spec
from scaling.record.store import Run, Study
from scaling.record.work import setting_of
from scaling.suites.stored import Cell, Suite


@dataclass(frozen=True)
class Outcome:
    cell: Cell
    status: str  # "ok", "absent", "not run", or that of its last launch
    reason: str | None = None
    curve: Curve | None = None
    point: Point | None = None
    spec: Spec | None = None  # of one of the point's launches

    @property
    def column(self) -> str:
        """Its name among its model's cells."""
        return ", ".join(filter(None, [self.cell.mode, self.cell.hardware]))


@dataclass(frozen=True)
class SuiteSummary:
    suite: Suite
    outcomes: list[Outcome]
    comparison: Comparison | None  # relative to the GPU or, with none, the first column that ran
    is_latest: bool  # nothing else has been run in the study since


def summarize_suite(suite: Suite, study: Study, summary: Summary) -> SuiteSummary:
    points = {name: (curve, point) for curve in summary.curves for point in curve.points for name in point.runs}
    # A cell that an earlier release made has the setting that its launches stored.
    settings = {run.name: {run.spec.origin.setting, setting_of(run.spec)} for run in study.runs}
    outcomes = [
        _outcome(cell, suite, study, [run for run in study.runs if cell.setting in settings[run.name]], points)
        for cell in suite.cells
    ]
    entries, own = suite_entries(suite, outcomes, study, ""), {cell.setting for cell in suite.cells}
    since = [run for run in study.runs if run.spec.origin.created_unix_s >= suite.created_unix_s]
    reference = "gpu" if any(entry.hardware == "gpu" for entry in entries) else entries and entries[0].hardware
    comparison = compare(entries, reference) if reference else None
    return SuiteSummary(suite, outcomes, comparison, all(settings[run.name] & own for run in since))


def suite_entries(suite: Suite, outcomes: list[Outcome], study: Study, source: str) -> list[Entry]:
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
    return priced(entries, ({"all_gpus": suite.prices["gpu"]} if "gpu" in suite.prices else {}) | suite.prices)


def _outcome(
    cell: Cell, suite: Suite, study: Study, alike: list[Run], points: dict[str, tuple[Curve, Point]]
) -> Outcome:
    """Earlier launches speak only for a cell that was not launched again, since they may be another machine's."""
    if cell.absent:
        return Outcome(cell, "absent", cell.absent)
    runs = [run for run in alike if run.spec.gpus == cell.gpus]
    waiting = [one for one in study.unstarted if (one.spec.origin.setting, one.spec.gpus) == (cell.setting, cell.gpus)]
    recent = [run for run in runs if run.spec.origin.created_unix_s >= suite.created_unix_s]
    if recent or any(launch.status == "queued" for launch in waiting):
        runs = recent
    for run in reversed(runs):
        if run.name in points:
            return Outcome(cell, "ok", None, *points[run.name], run.spec)
    if runs:
        return Outcome(cell, "oom" if runs[-1].result.killed else runs[-1].result.status, runs[-1].result.reason)
    return Outcome(cell, *((waiting[-1].status, waiting[-1].reason) if waiting else ("not run", "add resume=true")))
