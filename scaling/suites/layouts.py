"""Each suite's table, in the shape of its source's."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

from scaling.analysis.compare.comparison import Row
from scaling.analysis.curves.notes import SandboxGpus
from scaling.analysis.remarks import having
from scaling.analysis.units import size
from scaling.record.spec import count_of
from scaling.report import tables
from scaling.report.comparison import ratio
from scaling.report.sections import Table
from scaling.suites.outcomes import Outcome, SuiteSummary

Figures = dict[str, Any]

WITHOUT_FIGURES = {"absent": "n/a", "oom": "out of memory"}


def figures_of(summary: SuiteSummary) -> list[Figures]:
    """A record for each cell: the rows of suite.csv."""
    compared = {(row.workload, row.hardware): row for row in summary.comparison.rows} if summary.comparison else {}
    amounts = {one.workload: one.samples for one in summary.comparison.workloads} if summary.comparison else {}
    records = []
    for outcome in summary.outcomes:
        cell = outcome.cell
        record = {"model": cell.model, "hardware": cell.hardware, "mode": cell.mode, "gpus": cell.gpus or None}
        record |= {"status": WITHOUT_FIGURES.get(outcome.status, outcome.status), "reason": outcome.reason}
        if outcome.status == "ok":
            record |= _measured(outcome, compared[cell.model, outcome.column], amounts[cell.model])
        records.append(record)
    return records


def _measured(outcome: Outcome, row: Row, samples: float | None) -> Figures:
    curve, point, spec = outcome.curve, outcome.point, outcome.spec
    assert curve and point and point.step_s and spec
    forward_ms = backward_ms = None
    if phases := point.phases_s:
        # On one rank nothing else is in a step, so they are its shares, even where later steps stood in.
        scale = 1000 * (point.step_s / sum(phases.values()) if point.gpus == 1 else 1)
        forward_ms, backward_ms = scale * phases["forward"], scale * phases["backward"]
    return {
        "batch_size": spec.training.micro_batch,
        "precision": curve.work["precision"],
        "synthetic": curve.synthetic,
        "launches": point.launches,
        "forward_ms": forward_ms,
        "backward_ms": backward_ms,
        "total_ms": forward_ms and backward_ms and forward_ms + backward_ms,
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
    records = figures_of(summary)
    if summary.suite.name == "convnet":
        return _by_mode(records)
    if summary.suite.name == "cpu_vs_gpu":
        return _by_cpu(records)
    if summary.suite.name == "dl4j":
        measures = {"Forward (ms)": "forward_ms", "Backward (ms)": "backward_ms", "Iteration (ms)": "iteration_ms"}
        measures |= {"Samples/s": "samples_per_s", "  95% interval": "samples_per_s_ci", "Batches/s": "batches_per_s"}
        return _by_hardware(records, measures, lambda record: f"batch {record['batch_size']}")
    measures = {"Time (s)": "seconds", "Time ratio": "time_ratio", "  95% interval": "time_ratio_ci"}
    measures |= {"Cost": "cost", "Cost ratio": "cost_ratio"}
    return _by_hardware(records, measures, lambda record: f"{record['samples']:,.0f} samples")


def hardware_name(hardware: str, gpus: int | None) -> str:
    if hardware.startswith("cpu"):
        return f"CPU, {hardware[3:]} thread{'s' * (hardware != 'cpu1')}"
    return count_of(gpus, "cuda") if gpus and (hardware == "gpu" or gpus > 1) else "All GPUs"


def _cell(record: Figures, key: str) -> str:
    value = record.get(key)
    if record["status"] != "ok" or value is None:
        return tables.UNKNOWN if record["status"] == "ok" else str(record["status"])
    shown: Callable[[float], str] = (
        ratio if "ratio" in key.split("_") else size if key.endswith("bytes") else tables.figure
    )
    return " to ".join(map(shown, value)) if key.endswith("_ci") else shown(value)


def _by_hardware(records: list[Figures], measures: dict[str, str], detail: Callable[[Figures], str]) -> Table:
    """A column for each hardware, and for each model a row for each measure that is known somewhere."""
    known = {title: key for title, key in measures.items() if any(record.get(key) for record in records)} or measures
    by_model, rows = defaultdict(list), []
    for record in records:
        by_model[record["model"]].append(record)
    for model, own in by_model.items():
        details = [detail(record) for record in own if record["status"] == "ok"]
        details = details[:1] if len(set(details)) == 1 else details  # or one for each column
        names = [model, f"  {' / '.join(details)}", *[""] * len(known)]
        rows += [
            [name, title, *(_cell(r, key) for r in own)]
            for name, (title, key) in zip(names, known.items(), strict=False)
        ]
    first = next(iter(by_model.values()))
    return Table(["Model", "Measure", *(hardware_name(one["hardware"], one["gpus"]) for one in first)], rows, 2)


def _by_mode(records: list[Figures]) -> Table:
    measures = {"Forward (ms)": "forward_ms", "Backward (ms)": "backward_ms", "Total (ms)": "total_ms"}
    measures |= {"Step (ms)": "iteration_ms", "Peak memory": "peak_memory_bytes"}
    several = len({record["hardware"] for record in records}) > 1
    columns = {
        "Model": [record["model"] for record in records],
        "Mode": [record["mode"] + f", {record['hardware']}" * several for record in records],
        "Batch": [str(record.get("batch_size", "")) for record in records],
        **{title: [_cell(record, key) for record in records] for title, key in measures.items()},
        "Step ratio": [_cell(record, "time_ratio") if record["status"] == "ok" else "" for record in records],
    }
    if any(record.get("time_ratio_ci") for record in records):
        columns["95% interval"] = [_cell(r, "time_ratio_ci") if r["status"] == "ok" else "" for r in records]
    return tables.known_columns(columns, 2)


def _by_cpu(records: list[Figures]) -> Table:
    gpus, rows = {record["model"]: record for record in records if record["hardware"] == "gpu"}, []
    for cpu in (record for record in records if record["hardware"] != "gpu"):
        gpu = gpus[cpu["model"]]
        ratios = [_cell(cpu, key) if gpu["status"] == "ok" else "n/a" for key in ("time_ratio", "time_ratio_ci")]
        samples = cpu.get("samples") or gpu.get("samples")
        sizes = [f"{samples:,.0f}" if samples else tables.UNKNOWN, cpu["hardware"][3:]]
        rows.append([cpu["model"], *sizes, _cell(cpu, "seconds"), _cell(gpu, "seconds"), *ratios])
    header = ["Model", "Samples", "CPU threads", "CPU time (s)", "GPU time (s)", "CPU / GPU", "95% interval"]
    return Table(header, rows, 1)
