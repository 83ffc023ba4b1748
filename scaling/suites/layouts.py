"""Lays out each suite's table in the shape of the benchmark that the suite is modelled on."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

from scaling.analysis.compare.comparison import ComparisonRow
from scaling.analysis.curves.notes import SandboxGpus
from scaling.analysis.remarks import having
from scaling.analysis.units import size
from scaling.record.spec import count_of
from scaling.report import tables
from scaling.report.comparison import ratio
from scaling.report.sections import Table
from scaling.suites.outcomes import CellOutcome, SuiteSummary

Figures = dict[str, Any]  # of one cell, by the names of suite.csv's columns

WITHOUT_FIGURES = {"absent": "n/a", "oom": "out of memory"}  # what a cell shows, by its status

# The figures that each table shows, by their titles.
DL4J_MEASURES = {
    "Forward (ms)": "forward_ms",
    "Backward (ms)": "backward_ms",
    "Iteration (ms)": "iteration_ms",
    "Samples/s": "samples_per_s",
    "  95% interval": "samples_per_s_ci",
    "Batches/s": "batches_per_s",
}
CONVNET_MEASURES = {
    "Forward (ms)": "forward_ms",
    "Backward (ms)": "backward_ms",
    "Total (ms)": "total_ms",
    "Step (ms)": "iteration_ms",
    "Peak memory": "peak_memory_bytes",
}
CLOUD_COST_MEASURES = {
    "Time (s)": "seconds",
    "Time ratio": "time_ratio",
    "  95% interval": "time_ratio_ci",
    "Cost": "cost",
    "Cost ratio": "cost_ratio",
}


def figures_of(summary: SuiteSummary) -> list[Figures]:
    """Return a record of each cell's status and figures. These are the rows of suite.csv."""
    compared_rows = {}
    samples_by_model = {}
    if summary.comparison:
        compared_rows = {(row.workload, row.hardware): row for row in summary.comparison.rows}
        samples_by_model = {ranking.workload: ranking.samples for ranking in summary.comparison.workloads}
    records = []
    for outcome in summary.outcomes:
        cell = outcome.cell
        record = {"model": cell.model, "hardware": cell.hardware, "mode": cell.mode, "gpus": cell.gpus or None}
        record |= {"status": WITHOUT_FIGURES.get(outcome.status, outcome.status), "reason": outcome.reason}
        if outcome.status == "ok":
            record |= _measured_figures(
                outcome, compared_rows[cell.model, outcome.column], samples_by_model[cell.model]
            )
        records.append(record)
    return records


def _measured_figures(outcome: CellOutcome, row: ComparisonRow, samples: float | None) -> Figures:
    """Return the figures of a measured cell. `row` has its time and cost for `samples` samples, and their ratios."""
    curve = outcome.curve
    point = outcome.point
    spec = outcome.spec
    assert curve and point and point.step_s and spec
    forward_ms = backward_ms = total_ms = None
    if point.phases_s:
        # The phases may have been timed in other steps than `step_s` was. On one rank they make up the whole step, so
        # scale them to add up to `step_s`.
        scale = point.step_s / sum(point.phases_s.values()) if point.gpus == 1 else 1
        forward_ms = 1000 * scale * point.phases_s["forward"]
        backward_ms = 1000 * scale * point.phases_s["backward"]
        total_ms = forward_ms + backward_ms if forward_ms and backward_ms else 0.0
    return {
        "batch_size": spec.training.micro_batch,
        "precision": curve.work["precision"],
        "synthetic": curve.synthetic,
        "launches": point.launches,
        "forward_ms": forward_ms,
        "backward_ms": backward_ms,
        "total_ms": total_ms,
        "iteration_ms": 1000 * point.step_s,
        "samples_per_s": point.samples_per_s,
        "samples_per_s_ci": point.samples_per_s_ci,
        "batches_per_s": point.gpus * spec.training.accumulation / point.step_s,
        "peak_memory_bytes": point.peak_memory_bytes,
        "samples": samples,
        **{name: getattr(row, name) for name in ("seconds", "price_per_hour", "cost", "reference")},
        **{name: getattr(row, name) for name in ("time_ratio", "time_ratio_ci", "cost_ratio")},
        "sandbox": bool(having(curve.notes, SandboxGpus)),
    }


def suite_table(summary: SuiteSummary) -> Table:
    """Return a suite's table, in the layout that belongs to the suite's name."""
    records = figures_of(summary)
    if summary.suite.name == "convnet":
        return _table_by_mode(records)
    if summary.suite.name == "cpu_vs_gpu":
        return _cpu_against_gpu_table(records)
    if summary.suite.name == "dl4j":
        return _table_by_hardware(records, DL4J_MEASURES, "batch {batch_size}")
    return _table_by_hardware(records, CLOUD_COST_MEASURES, "{samples:,.0f} samples")


def hardware_name(hardware: str, gpus: int | None) -> str:
    """Return a column's title, such as "CPU, 8 threads" or "4 GPUs". `hardware` is "cpuN", "gpu" or "all_gpus"."""
    if hardware.startswith("cpu"):
        threads = hardware.removeprefix("cpu")
        return "CPU, 1 thread" if threads == "1" else f"CPU, {threads} threads"
    if not gpus:
        return "All GPUs"
    if hardware != "gpu" and gpus == 1:  # "1 GPU" is already the title of the column "gpu".
        return "All GPUs"
    return count_of(gpus, "cuda")


def _text_of(record: Figures, key: str) -> str:
    """Return one of a cell's figures as text, or the cell's status if it was not measured."""
    if record["status"] != "ok":
        return str(record["status"])
    value = record.get(key)
    if value is None:
        return tables.UNKNOWN
    as_text: Callable[[float], str] = tables.figure
    if "ratio" in key.split("_"):
        as_text = ratio
    elif key.endswith("bytes"):
        as_text = size
    if key.endswith("_ci"):  # a confidence interval
        return " to ".join(map(as_text, value))
    return as_text(value)


def _table_by_hardware(records: list[Figures], measures: dict[str, str], size_format: str) -> Table:
    """Return a suite's table with a column for each kind of hardware, and a row for each model and measure.

    Each record has one model's figures on one kind of hardware. `measures` maps a row's title to its key in a record.
    A measure that no record has is left out. `size_format`, such as "batch {batch_size}", is filled from the model's
    records and shown under its name.
    """
    known_measures = {title: key for title, key in measures.items() if any(record.get(key) for record in records)}
    measures = known_measures or measures  # If nothing was measured, keep the rows, to show each cell's status.
    records_by_model = defaultdict(list)
    for record in records:
        records_by_model[record["model"]].append(record)
    rows = []
    for model, model_records in records_by_model.items():
        sizes = [size_format.format_map(record) for record in model_records if record["status"] == "ok"]
        if len(set(sizes)) == 1:  # A size that is the same on all hardware is shown once.
            sizes = sizes[:1]
        # The model's first row starts with its name, the second with its size, and the rest with nothing.
        first_column = iter([model, f"  {' / '.join(sizes)}"])
        for title, key in measures.items():
            rows.append([next(first_column, ""), title, *(_text_of(record, key) for record in model_records)])
    first_model_records = next(iter(records_by_model.values()))
    hardware_titles = [hardware_name(record["hardware"], record["gpus"]) for record in first_model_records]
    return Table(["Model", "Measure", *hardware_titles], rows, text_columns=2)


def _table_by_mode(records: list[Figures]) -> Table:
    """Return the table of the suite convnet, which has a row for each model in each mode, such as "fp16"."""

    def column_of_ratios(key: str) -> list[str]:
        return [_text_of(record, key) if record["status"] == "ok" else "" for record in records]

    modes = [record["mode"] for record in records]
    if len({record["hardware"] for record in records}) > 1:
        modes = [f"{record['mode']}, {record['hardware']}" for record in records]
    columns = {
        "Model": [record["model"] for record in records],
        "Mode": modes,
        "Batch": [str(record.get("batch_size", "")) for record in records],
    }
    for title, key in CONVNET_MEASURES.items():
        columns[title] = [_text_of(record, key) for record in records]
    columns["Step ratio"] = column_of_ratios("time_ratio")
    if any(record.get("time_ratio_ci") for record in records):
        columns["95% interval"] = column_of_ratios("time_ratio_ci")
    return tables.known_columns(columns, text_columns=2)


def _cpu_against_gpu_table(records: list[Figures]) -> Table:
    """Return a table with a row for each CPU cell: its time, its model's time on the GPU, and the ratio of the two."""
    gpu_by_model = {record["model"]: record for record in records if record["hardware"] == "gpu"}
    cpu_records = [record for record in records if record["hardware"] != "gpu"]
    rows = []
    for cpu in cpu_records:
        gpu = gpu_by_model[cpu["model"]]
        samples = cpu.get("samples") or gpu.get("samples")
        samples_text = f"{samples:,.0f}" if samples else tables.UNKNOWN
        threads = cpu["hardware"].removeprefix("cpu")
        ratios = ["n/a", "n/a"]
        if gpu["status"] == "ok":
            ratios = [_text_of(cpu, "time_ratio"), _text_of(cpu, "time_ratio_ci")]
        rows.append([cpu["model"], samples_text, threads, _text_of(cpu, "seconds"), _text_of(gpu, "seconds"), *ratios])
    header = ["Model", "Samples", "CPU threads", "CPU time (s)", "GPU time (s)", "CPU / GPU", "95% interval"]
    return Table(header, rows, text_columns=1)
