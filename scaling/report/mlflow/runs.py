"""What MLflow should hold for a study: a run for each launch that has ended, and one for each curve."""

import functools
import json
import math
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from scaling.analysis.curves.build import with_measurements
from scaling.analysis.curves.figures import launch_figures
from scaling.analysis.curves.gpu import all_reasons, gpu_figures
from scaling.analysis.curves.mfu import with_mfu
from scaling.analysis.curves.notes import SandboxGpus
from scaling.analysis.curves.speedup import speedup_points
from scaling.analysis.curves.summary import Curve, Summary
from scaling.analysis.findings.caveats import MAIN_CAVEATS
from scaling.analysis.remarks import having, texts_of
from scaling.record.rules import values_of
from scaling.record.serial import digest
from scaling.record.store import Run, Study
from scaling.report.files import write_summary
from scaling.report.tables import ranks_name

STATUSES = {"ok": "FINISHED", "interrupted": "KILLED"}  # any other is FAILED
MOST_SERIES_POINTS = 2000  # of step times and losses; result.json has them all


@dataclass(frozen=True)
class WantedRun:
    key: str  # the same each time that this launch or curve is imported
    version: str  # changes when the run has to be written again
    name: str
    status: str
    start_unix_s: float
    end_unix_s: float
    params: dict[str, Any]
    tags: dict[str, str]
    metrics: list[tuple[str, float, int]]  # name, value, step
    write_artifacts: Callable[[Path], object]
    parent: str | None = None  # the key of a run that comes before it


def launch_run(run: Run, label: str | None) -> WantedRun:
    """`label` is its curve's, where the study has several."""
    spec, result, label = run.spec, run.result, label or run.spec.origin.label
    params = values_of(spec) | {"gpus": spec.gpus, "nodes": spec.place.nodes}
    params |= {"micro_batch": spec.training.micro_batch, "repeat": spec.origin.repeat}
    tags = {"scaling.kind": "launch", "scaling.status": result.status, "scaling.folder": run.name}
    tags |= {"scaling.command": spec.origin.command, "mlflow.note.content": _as_code(result.reason or "")}
    synthetic = bool(spec.training.data and spec.training.data.synthetic)
    if result.ranks:
        environment, workload = result.ranks[0].environment, result.ranks[0].workload
        synthetic = workload.synthetic
        params |= {"parameters": workload.parameters, "device_name": environment.device_name}
        params |= {f"version.{name}": version for name, version in environment.versions.items() if version}
        tags["scaling.hosts"] = ",".join(sorted({rank.environment.host for rank in result.ranks}))
        reasons = all_reasons([gpu_figures(rank.window.gpu).throttle_reasons for rank in result.ranks])
        tags["scaling.throttle_reasons"] = "" if reasons is None else ",".join(reasons) or "none"
    if spec.place.slurm_job_id:
        params |= {"slurm_job_id": spec.place.slurm_job_id, "exclusive": spec.place.exclusive}
    caveat = ", synthetic data" if synthetic else ""
    return WantedRun(
        key=spec.origin.run_id,
        version=result.status,
        name=with_sandbox_label(f"{label}: " * bool(label) + f"{spec.title}{caveat} #{spec.origin.repeat}", [run]),
        status=STATUSES.get(result.status, "FAILED"),
        start_unix_s=spec.origin.created_unix_s,
        end_unix_s=result.finished_unix_s,
        params=params,
        tags=tags,
        metrics=_launch_metrics(run) if result.ranks else [],
        write_artifacts=functools.partial(_launch_artifacts, run),
    )


def _launch_metrics(run: Run) -> list[tuple[str, float, int]]:
    figures = launch_figures(run.result)
    (point,) = speedup_points({run.spec.gpus: [figures.samples_per_s]})
    (point,), _ = with_mfu([with_measurements(point, [run], run.spec.model.per_sample)], [run])
    totals = {
        **{f"{unit}_per_s": rate for unit, rate in point.work_per_s.items()},
        **{f"step_{name}_s": time_s for name, time_s in (point.step_percentiles_s or {}).items()},
        **{f"{phase}_s": seconds for phase, seconds in (point.phases_s or {}).items()},
        **{f"peak_memory_bytes/rank_{rank}": size for rank, size in enumerate(figures.peak_memory_bytes)},
    }
    if link := point.all_reduce:
        totals |= {"all_reduce_latency_s": link.latency_s, "all_reduce_bus_bytes_per_s": link.bus_bytes_per_s}
    for rank, gpu in enumerate(figures.gpus):
        totals |= {f"gpu_{name}/rank_{rank}": value for name, value in vars(gpu).items() if name != "throttle_reasons"}
    # In a file store, a name cannot be both a metric and a folder of them.
    totals |= {name: value for name, value in point.metrics().items() if f"{name}/rank_0" not in totals}
    metrics = [(name, float(value), 0) for name, value in totals.items() if value is not None]
    for name, series in (("step_time_s", figures.step_times_s), ("loss", figures.losses)):
        stride = math.ceil(len(series) / MOST_SERIES_POINTS) or 1
        metrics += [(name, series[step], step + 1) for step in range(0, len(series), stride)]
    return metrics


def _launch_artifacts(run: Run, folder: Path) -> None:
    (folder / "config.json").write_text(json.dumps(run.spec.origin.config, indent=1), encoding="utf-8")
    for path in (run.files.spec, run.files.result, run.files.log):
        if path.exists():
            shutil.copyfile(path, folder / path.name)


def curve_run(curve: Curve, study: Study, summary: Summary) -> WantedRun:
    metrics = [
        (name, value, point.gpus)
        for point in curve.points
        for name, value in (point.figures() | {"ideal_speedup": point.gpus / curve.baseline_gpus}).items()
        if value is not None and ("_ci_" not in name or name.startswith("speedup"))  # each would be a chart
    ]
    caveats = ", ".join(texts_of(having(curve.notes, *MAIN_CAVEATS)))
    return summary_run(
        study,
        [run for run in study.runs if any(run.name in point.runs for point in curve.points)],
        curve.work,
        kind="summary",
        name=f"Summary: {curve.label}" + (f" ({caveats})" if caveats else ""),
        remarks=[
            f"Each metric's step is the number of {ranks_name(curve.device)}.",
            *texts_of([*curve.findings, *curve.notes]),
        ],
        params={**curve.work, "baseline_gpus": curve.baseline_gpus},
        metrics=metrics,
        write_artifacts=functools.partial(write_summary, Summary([curve], published=summary.published)),
    )


def summary_run(
    study: Study, runs: Sequence[Run], key: Any, *, kind: str, remarks: list[str], params: dict[str, Any], **fields: Any
) -> WantedRun:
    """For what several launches come to. `key` tells it from the study's others."""
    study_id, end_unix_s = study.launches[0].spec.origin.study_id, max(run.result.finished_unix_s for run in runs)
    fields["name"] = with_sandbox_label(fields["name"], runs)
    rounded = [f"{name} {value:.9g}" for name, value, _ in fields["metrics"]]  # the last digits differ between machines
    return WantedRun(
        key=digest([study_id, key]),
        version=digest([fields["name"], remarks, sorted(run.name for run in runs), rounded]),
        status="FINISHED",
        start_unix_s=end_unix_s,  # so that it heads the list
        end_unix_s=end_unix_s,
        params=params,
        tags={"scaling.kind": kind, "scaling.study_id": study_id, "mlflow.note.content": _as_code("\n".join(remarks))},
        **fields,
    )


def with_sandbox_label(name: str, runs: Sequence[Run]) -> str:
    """Return a run's name, with a label if any of its launches is from the GPU sandbox."""
    label = SandboxGpus().text()
    if label not in name and any(run.result.sandbox for run in runs):
        return f"{name} ({label})"
    return name


def _as_code(text: str) -> str:
    """MLflow shows a run's description as Markdown, in which indented lines stay as they are."""
    return "\n".join(f"    {line}" for line in text.splitlines())
