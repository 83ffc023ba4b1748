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
from scaling.report.mlflow.runs import MetricValue, SummaryRun
from scaling.report.sections import Section, as_markdown
from scaling.suites.layouts import WITHOUT_FIGURES, figures_of, hardware_name, suite_table
from scaling.suites.outcomes import CellOutcome, SuiteSummary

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
MAX_CELLS_NAMED = 4
METRICS = (
    *("forward_ms", "backward_ms", "total_ms", "iteration_ms", "samples_per_s", "batches_per_s", "peak_memory_bytes"),
    *("seconds", "cost", "time_ratio", "cost_ratio"),
)


def write_suite(summary: SuiteSummary, folder: Path) -> Path | None:
    """Write a suite's table and chart into `folder`. Return the chart's path, or None if no cell has figures."""
    write_atomically(folder / "suite.md", as_markdown([suite_section(summary)]))
    write_atomically(folder / "suite.csv", exports.as_csv(figures_of(summary)))
    if summary.comparison is None:
        return None
    curves = [outcome.curve for outcome in summary.outcomes if outcome.curve]
    notes = [note for curve in curves for note in having(curve.notes, SandboxGpus, SyntheticData)]
    # The chart's caption is made from these notes, which say that the GPUs were simulated or the data was generated.
    comparison = dataclasses.replace(summary.comparison, notes=notes)
    return save_chart(comparison, folder / "suite.png")


def suite_run(summary: SuiteSummary, study: Study) -> SummaryRun:
    """Describe a suite's MLflow run. It has metrics such as `lenet/cpu8/forward_ms`, and the table and the chart."""
    section = suite_section(summary)
    metrics = []
    for record in figures_of(summary):
        cell_name = "/".join(filter(None, [record["model"], record["mode"], record["hardware"]]))
        known_names = [name for name in METRICS if record.get(name) is not None]
        metrics += [MetricValue(f"{cell_name}/{name}", float(record[name])) for name in known_names]
    return SummaryRun(
        kind="suite",
        identity="suite",
        name=f"Suite: {section.heading}",
        launches=study.runs,
        remarks=section.remarks(),
        params={"suite.name": summary.suite.name, "suite.quick": summary.suite.quick},
        metrics=metrics,
        write_files=functools.partial(write_suite, summary),
    )


def suite_section(summary: SuiteSummary) -> Section:
    """Return a suite's table, with lines on its hardware and its empty cells, and its notes."""
    suite = summary.suite
    lines = [_cell_line(outcome) for outcome in summary.outcomes]
    if summary.comparison and suite.name == "cloud_cost":
        lines += [f"{ranking.workload}: {verdict(ranking)}" for ranking in summary.comparison.workloads]
    notes = [*_cell_notes(summary.outcomes), *_method_notes(summary), *_ratio_notes(summary)]
    heading = f"{suite.name}, quick setting" if suite.quick else suite.name
    return Section(heading, tables=[suite_table(summary)], lines=list(dict.fromkeys(lines)), notes=notes)


def _cell_line(outcome: CellOutcome) -> str:
    """Return a line that names the device of a measured cell, or says why a cell has no figures."""
    cell = outcome.cell
    hardware = hardware_name(cell.hardware, cell.gpus)
    if outcome.curve:
        return f"{hardware}: {outcome.curve.device_name}"
    if not cell.absent:
        subject = f"{cell.model} ({outcome.column})"
    elif cell.mode:  # The machine cannot run any model in this mode, such as bf16.
        subject = cell.mode
    else:  # The machine lacks this hardware.
        subject = hardware
    status = WITHOUT_FIGURES.get(outcome.status, outcome.status)
    return f"{subject}: {status}: {outcome.reason}"


def _cell_notes(outcomes: list[CellOutcome]) -> list[str]:
    """Return the texts of the findings and notes of a suite's measured cells, each text once.

    A text that does not apply to all of those cells is followed by the names of the cells that it applies to.
    """
    cells_by_text = defaultdict(list)
    for outcome in outcomes:
        if outcome.curve:
            remarks = (*outcome.curve.findings, *outcome.curve.notes)
            texts = [_shared_text(remark) for remark in remarks if not isinstance(remark, NOT_FOR_A_CELL)]
            for text in dict.fromkeys(texts):
                cells_by_text[text].append(f"{outcome.cell.model} ({outcome.column})")
    measured_count = sum(outcome.status == "ok" for outcome in outcomes)
    notes = []
    for text, cells in cells_by_text.items():
        notes.append(text if len(cells) == measured_count else f"{text}: {_first_few(cells)}")
    return notes


def _method_notes(summary: SuiteSummary) -> list[str]:
    """Return the notes that say what a suite's times include, and whether it had too few launches to be trusted."""
    notes = []
    if summary.suite.name in METHODS:
        notes.append(METHODS[summary.suite.name])
    if summary.suite.quick:
        notes.append("the quick setting takes one short launch, and small batches of the large models: don't quote it")
    elif any(outcome.point and outcome.point.launches == 1 for outcome in summary.outcomes):
        notes.append("one launch gives no interval: run it again, or use repeats=3")
    return notes


def _ratio_notes(summary: SuiteSummary) -> list[str]:
    """Return the notes that say what a suite's ratios are relative to, and which prices it still needs.

    Only the suites cloud_cost and convnet have ratios to a reference, and only cloud_cost has costs.
    """
    comparison = summary.comparison
    if not comparison or summary.suite.name not in ("cloud_cost", "convnet"):
        return []
    reference_note = f"ratios are to {comparison.reference}"
    if summary.suite.name == "convnet":
        return [reference_note]
    if comparison.reference != "gpu":
        reference_note += ", since no GPU has run"
    unpriced = dict.fromkeys(row.hardware for row in comparison.rows if not row.price_per_hour)
    if not unpriced:
        return [reference_note]
    listed = ",".join(f"{hardware}:PRICE" for hardware in unpriced)
    return [reference_note, f"a cost needs your price for an hour: add resume=true 'suite.prices={{{listed}}}'"]


def _shared_text(remark: Remark) -> str:
    """Return a remark's text for a suite's table, where equal texts are merged into one note.

    All remarks about reaching the time cap get one fixed text, since theirs have figures that differ from cell to cell.
    """
    if isinstance(remark, WindowCapped | WarmupCapped | UnlikeTheData):
        return "time_cap_s came before the step times were steady"
    return remark.text()


def _first_few(names: list[str]) -> str:
    """Return the first few names as one text, with the number of those that are left out."""
    text = ", ".join(names[:MAX_CELLS_NAMED])
    if len(names) > MAX_CELLS_NAMED:
        text += f" and {len(names) - MAX_CELLS_NAMED} more"
    return text
