"""What each cell of a suite came to."""

import dataclasses
from dataclasses import dataclass

from scaling.analysis.comparison import Comparison, Entry, compare, priced
from scaling.analysis.entries import point_entry
from scaling.analysis.summary import Curve, Point, Summary
from scaling.study.store import Study
from scaling.study.suite import Cell, Suite


@dataclass(frozen=True)
class Outcome:
    cell: Cell
    status: str  # "ok", "absent", "not run", or that of its last launch
    reason: str | None = None
    curve: Curve | None = None
    point: Point | None = None

    @property
    def column(self) -> str:
        """Its name among its model's cells."""
        return ", ".join(filter(None, [self.cell.mode, self.cell.hardware]))


@dataclass(frozen=True)
class SuiteSummary:
    suite: Suite
    outcomes: list[Outcome]
    comparison: Comparison | None  # relative to the GPU or, with none, the first column that ran


def summarize_suite(suite: Suite, study: Study, summary: Summary) -> SuiteSummary:
    outcomes = [_outcome(cell, study, summary) for cell in suite.cells]
    entries = suite_entries(outcomes, study, study.name)
    prices = {"all_gpus": suite.prices["gpu"]} if "gpu" in suite.prices else {}
    if not entries:
        return SuiteSummary(suite, outcomes, None)
    reference = "gpu" if any(entry.hardware == "gpu" for entry in entries) else entries[0].hardware
    return SuiteSummary(suite, outcomes, compare(priced(entries, prices | suite.prices), reference))


def suite_entries(outcomes: list[Outcome], study: Study, source: str) -> list[Entry]:
    return [
        dataclasses.replace(
            point_entry(study, outcome.curve, outcome.point, source),
            hardware=outcome.column,
            variant=outcome.column,
            aliases=[outcome.column, outcome.cell.hardware],
        )
        for outcome in outcomes
        if outcome.curve and outcome.point
    ]


def is_all_suite(suite: Suite, study: Study) -> bool:
    """Whether nothing else has been run in the study since."""
    settings = {cell.setting for cell in suite.cells}
    return all(run.spec.setting in settings or run.spec.created_unix_s < suite.created_unix_s for run in study.runs)


def _outcome(cell: Cell, study: Study, summary: Summary) -> Outcome:
    if cell.absent:
        return Outcome(cell, "absent", cell.absent)
    runs = [run for run in study.runs if (run.spec.setting, run.spec.gpus) == (cell.setting, cell.gpus)]
    points = {name: (curve, point) for curve in summary.curves for point in curve.points for name in point.runs}
    for run in reversed(runs):
        if run.name in points:
            return Outcome(cell, "ok", None, *points[run.name])
    for launch in study.unstarted:
        if (launch.spec.setting, launch.spec.gpus) == (cell.setting, cell.gpus):
            return Outcome(cell, launch.status, launch.reason)
    if not runs:
        return Outcome(cell, "not run", "add resume=true")
    status, reason = runs[-1].result.status, runs[-1].result.reason
    return Outcome(cell, "oom" if "runs out of memory" in (reason or "") else status, reason)
