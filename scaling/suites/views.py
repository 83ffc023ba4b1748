"""A suite's table with its notes: on the terminal, as Markdown and CSV, and as a chart."""

import dataclasses
from collections import defaultdict
from pathlib import Path

from scaling.console import stdout
from scaling.record.serial import write_atomically
from scaling.report import exports
from scaling.report.comparison import save_chart, verdict
from scaling.report.terminal import print_table
from scaling.suites.layouts import WITHOUT_FIGURES, figures_of, hardware_name, suite_table
from scaling.suites.outcomes import SuiteSummary

METHODS = {
    "dl4j": (
        "forward and backward come from a few later steps, without the all-reduce; an iteration has that and the "
        "optimizer too"
    ),
    "convnet": (
        "the total is forward and backward, whose shares come from a few later steps; a step has the optimizer too"
    ),
}
# Of a curve's notes, these are about a speedup, which no cell has, or are said in other words.
NOT_FOR_A_CELL = ("only one count", "a separate curve", "CPU ranks", "samples repeat", "one launch gives", "speedup is")


def print_suite(summary: SuiteSummary) -> None:
    table, text_columns = suite_table(summary)
    stdout.print(f"\n{_heading(summary)}", style="bold")
    print_table(*table, text_columns=text_columns)
    for remark in suite_remarks(summary):
        stdout.print(remark)
    stdout.print()


def write_suite(summary: SuiteSummary, folder: Path) -> Path | None:
    """Returns the chart, where a cell has figures."""
    table, text_columns = suite_table(summary)
    remarks = "\n".join(f"- {exports.plain(remark)}" for remark in suite_remarks(summary))
    blocks = [f"## {_heading(summary)}", exports.markdown_table(*table, text_columns=text_columns), remarks]
    write_atomically(folder / "suite.md", "\n\n".join(blocks) + "\n")
    write_atomically(folder / "suite.csv", exports.records_as_csv(figures_of(summary)))
    if summary.comparison is None:
        return None
    synthetic = any(outcome.curve and outcome.curve.synthetic for outcome in summary.outcomes)
    return save_chart(
        dataclasses.replace(summary.comparison, notes=["On synthetic data"] * synthetic), folder / "suite.png"
    )


def _heading(summary: SuiteSummary) -> str:
    return summary.suite.name + ", quick setting" * summary.suite.quick


def suite_remarks(summary: SuiteSummary) -> list[str]:
    lines, cells_of = [], defaultdict(list)
    for outcome in summary.outcomes:
        cell, status = outcome.cell, WITHOUT_FIGURES.get(outcome.status, outcome.status)
        name = hardware_name(cell.hardware, cell.gpus)
        if outcome.curve:
            lines.append(f"{name}: {outcome.curve.device_name}")
            for note in (*(finding.message for finding in outcome.curve.findings), *outcome.curve.notes):
                if not note.startswith(NOT_FOR_A_CELL):
                    cells_of[note].append(f"{cell.model} ({outcome.column})")
        else:
            where = cell.mode or name if cell.absent else f"{cell.model} ({outcome.column})"
            lines.append(f"{where}: {status}: {outcome.reason}")
    whole = sum(outcome.status == "ok" for outcome in summary.outcomes)
    notes = [note if len(its) == whole else f"{note}: {_some(its)}" for note, its in _merged(cells_of).items()]
    notes += [METHODS[summary.suite.name]] if summary.suite.name in METHODS else []
    if summary.suite.quick:
        notes.append("the quick setting takes one short launch, and small batches of the large models: don't quote it")
    elif any(outcome.point and outcome.point.launches == 1 for outcome in summary.outcomes):
        notes.append("one launch gives no interval: run it again, or use repeats=3")
    if summary.comparison and summary.suite.name in ("cloud_cost", "convnet"):
        fallback = ", since no GPU has run" * (
            summary.suite.name == "cloud_cost" and summary.comparison.reference != "gpu"
        )
        notes.append(f"ratios are to {summary.comparison.reference}{fallback}")
    if summary.comparison and summary.suite.name == "cloud_cost":
        lines += [f"{ranking.workload}: {verdict(ranking)}" for ranking in summary.comparison.workloads]
        if unpriced := dict.fromkeys(row.hardware for row in summary.comparison.rows if not row.price_per_hour):
            listed = ",".join(f"{name}:PRICE" for name in unpriced)
            notes.append(f"a cost needs your price for an hour: add resume=true 'suite.prices={{{listed}}}'")
    return [*dict.fromkeys(lines), *(f"Note: {note}" for note in notes)]


def _merged(cells_of: dict[str, list[str]]) -> dict[str, list[str]]:
    """Each cell that reached its time cap says so with figures of its own."""
    merged: dict[str, list[str]] = defaultdict(list)
    for note, its in cells_of.items():
        merged["time_cap_s came before the step times were steady" if "time_cap_s" in note else note] += its
    return {note: list(dict.fromkeys(its)) for note, its in merged.items()}


def _some(names: list[str]) -> str:
    return ", ".join(names[:4]) + (f" and {len(names) - 4} more" if len(names) > 4 else "")
