"""A suite's table with its notes: as text, as files, and as an MLflow run."""

import dataclasses
import functools
from collections import defaultdict
from pathlib import Path

from scaling.analysis.curves.notes import (
    CpuRanks,
    LargeBaseline,
    OneCount,
    OneLaunch,
    SandboxGpus,
    SeparateCurve,
    SyntheticData,
)
from scaling.analysis.findings.timing_notes import SamplesRepeat, UnlikeTheData, WarmupCapped, WindowCapped
from scaling.analysis.remarks import Remark, having
from scaling.record.serial import write_atomically
from scaling.record.store import Study
from scaling.report import exports
from scaling.report.comparison import save_chart, verdict
from scaling.report.mlflow.runs import WantedRun, summary_run
from scaling.report.sections import Section, as_markdown
from scaling.suites.layouts import WITHOUT_FIGURES, figures_of, hardware_name, suite_table
from scaling.suites.outcomes import SuiteSummary

METHODS = {
    "dl4j": "forward and backward are without the all-reduce; an iteration has that, the input and the optimizer too",
    "convnet": "the total is forward and backward; a step has the input and the optimizer too",
}
# Of a curve's notes, these are about a speedup, which no cell has, or are said in other words.
NOT_FOR_A_CELL = (
    OneCount,
    SeparateCurve,
    CpuRanks,
    SamplesRepeat,
    OneLaunch,
    LargeBaseline,
)
METRICS = (
    *("forward_ms", "backward_ms", "total_ms", "iteration_ms", "samples_per_s", "batches_per_s", "peak_memory_bytes"),
    *("seconds", "cost", "time_ratio", "cost_ratio"),
)


def write_suite(summary: SuiteSummary, folder: Path) -> Path | None:
    """Returns the chart, where a cell has figures."""
    write_atomically(folder / "suite.md", as_markdown([suite_section(summary)]))
    write_atomically(folder / "suite.csv", exports.as_csv(figures_of(summary)))
    if summary.comparison is None:
        return None
    curves = [outcome.curve for outcome in summary.outcomes if outcome.curve]
    notes = [note for curve in curves for note in having(curve.notes, SandboxGpus, SyntheticData)]
    return save_chart(dataclasses.replace(summary.comparison, notes=notes), folder / "suite.png")


def suite_run(summary: SuiteSummary, study: Study) -> WantedRun:
    section = suite_section(summary)
    metrics = [
        ("/".join(filter(None, [record["model"], record["mode"], record["hardware"], name])), float(value), 0)
        for record in figures_of(summary)
        for name in METRICS
        if (value := record.get(name)) is not None
    ]
    return summary_run(
        study,
        study.runs,
        "suite",
        kind="suite",
        name=f"Suite: {section.heading}",
        remarks=section.remarks(),
        params={"suite.name": summary.suite.name, "suite.quick": summary.suite.quick},
        metrics=metrics,
        write_artifacts=functools.partial(write_suite, summary),
    )


def suite_section(summary: SuiteSummary) -> Section:
    lines, cells_of = [], defaultdict(list)
    for outcome in summary.outcomes:
        cell, status = outcome.cell, WITHOUT_FIGURES.get(outcome.status, outcome.status)
        name = hardware_name(cell.hardware, cell.gpus)
        if outcome.curve:
            lines.append(f"{name}: {outcome.curve.device_name}")
            remarks = (*outcome.curve.findings, *outcome.curve.notes)
            texts = [_in_short(remark) for remark in remarks if not isinstance(remark, NOT_FOR_A_CELL)]
            for text in dict.fromkeys(texts):
                cells_of[text].append(f"{cell.model} ({outcome.column})")
        else:
            where = cell.mode or name if cell.absent else f"{cell.model} ({outcome.column})"
            lines.append(f"{where}: {status}: {outcome.reason}")
    whole = sum(outcome.status == "ok" for outcome in summary.outcomes)
    notes = [note if len(its) == whole else f"{note}: {_some(its)}" for note, its in cells_of.items()]
    notes += [METHODS[summary.suite.name]] if summary.suite.name in METHODS else []
    if summary.suite.quick:
        notes.append("the quick setting takes one short launch, and small batches of the large models: don't quote it")
    elif any(outcome.point and outcome.point.launches == 1 for outcome in summary.outcomes):
        notes.append("one launch gives no interval: run it again, or use repeats=3")
    if summary.comparison and summary.suite.name in ("cloud_cost", "convnet"):
        no_gpu = summary.suite.name == "cloud_cost" and summary.comparison.reference != "gpu"
        notes.append(f"ratios are to {summary.comparison.reference}{', since no GPU has run' * no_gpu}")
    if summary.comparison and summary.suite.name == "cloud_cost":
        lines += [f"{ranking.workload}: {verdict(ranking)}" for ranking in summary.comparison.workloads]
        if unpriced := dict.fromkeys(row.hardware for row in summary.comparison.rows if not row.price_per_hour):
            listed = ",".join(f"{name}:PRICE" for name in unpriced)
            notes.append(f"a cost needs your price for an hour: add resume=true 'suite.prices={{{listed}}}'")
    heading = summary.suite.name + ", quick setting" * summary.suite.quick
    return Section(heading, tables=[suite_table(summary)], lines=list(dict.fromkeys(lines)), notes=notes)


def _in_short(remark: Remark) -> str:
    """Return the remark's text, or one text for all that say that the time cap was reached.

    Each cell that reached its cap would otherwise say so with figures of its own.
    """
    if isinstance(remark, WindowCapped | WarmupCapped | UnlikeTheData):
        return "time_cap_s came before the step times were steady"
    return remark.text()


def _some(names: list[str]) -> str:
    return ", ".join(names[:4]) + (f" and {len(names) - 4} more" if len(names) > 4 else "")
