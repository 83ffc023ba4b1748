"""What MLflow should hold for a study: a run for each launch that has ended, and one for each curve."""

import functools
import json
import math
import re
import shutil
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from scaling.analysis.curves import shares
from scaling.analysis.curves.figures import launch_figures, step_percentiles_s
from scaling.analysis.curves.gpu import all_reasons, gpu_figures
from scaling.analysis.curves.labels import show
from scaling.analysis.curves.mfu import mfu, peak_of
from scaling.analysis.curves.summary import Curve, Summary
from scaling.record.serial import digest
from scaling.record.store import Run, Study
from scaling.report.files import write_summary
from scaling.suites.layouts import figures_of
from scaling.suites.outcomes import SuiteSummary, summarize_suite
from scaling.suites.views import suite_remarks, write_suite

STATUSES = {"ok": "FINISHED", "interrupted": "KILLED"}  # any other is FAILED
POINT_METRICS = (
    "speedup",
    "efficiency",
    "samples_per_s",
    "audio_s_per_s",
    "step_s",
    "epoch_s",
    "joules_per_sample",
    "mfu",
)
SUITE_METRICS = (
    *("forward_ms", "backward_ms", "total_ms", "iteration_ms", "samples_per_s", "batches_per_s", "peak_memory_bytes"),
    *("seconds", "cost", "time_ratio", "cost_ratio"),
)
MOST_SERIES_POINTS = 2000  # of step times and losses; result.json has them all


@dataclass(frozen=True)
class WantedRun:
    key: str  # the same each time that this launch or curve is imported
    version: str  # changes when the run has to be written again
    name: str
    status: str
    start_unix_s: float
    end_unix_s: float
    params: dict[str, str]
    tags: dict[str, str]
    metrics: list[tuple[str, float, int]]  # name, value, step
    write_artifacts: Callable[[Path], object]


def wanted_runs(study: Study, summary: Summary, held: Container[tuple[str, str]] = ()) -> Iterator[WantedRun]:
    """Launches whose key and version are `held` are passed over."""
    for run in study.runs:
        if run.result.status != "running" and (run.spec.run_id, run.result.status) not in held:
            yield _launch(run)
    for curve in summary.curves:
        if len(curve.points) > 1 or not study.suite:
            yield _curve(curve, study, summary)
    if study.suite:
        yield _suite(summarize_suite(study.suite, study, summary), study)


def _launch(run: Run) -> WantedRun:
    spec, result = run.spec, run.result
    settled = (
        "gpus",
        "nodes",
        "device",
        "precision",
        "threads",
        "loader_workers",
        "micro_batch",
        "accumulation",
        "repeat",
        "batch_size",
        "warmup",
        "steps",
    )
    params = _flatten(spec.config) | {name: getattr(spec, name) for name in settled}
    tags = {"scaling.kind": "launch", "scaling.status": result.status, "scaling.folder": run.name}
    tags |= {"scaling.command": spec.command, "mlflow.note.content": _as_code(result.reason or "")}
    synthetic = bool(spec.data and spec.data.synthetic)
    if result.ranks:
        environment, workload = result.ranks[0].environment, result.ranks[0].workload
        synthetic = workload.synthetic
        params |= {"parameters": workload.parameters, "device_name": environment.device_name}
        params |= {f"version.{name}": version for name, version in environment.versions.items() if version}
        tags["scaling.hosts"] = ",".join(sorted({rank.environment.host for rank in result.ranks}))
        reasons = all_reasons([gpu_figures(rank.window.gpu).throttle_reasons for rank in result.ranks])
        tags["scaling.throttle_reasons"] = "" if reasons is None else ",".join(reasons) or "none"
    if spec.slurm_job_id:
        params |= {"slurm_job_id": spec.slurm_job_id, "exclusive": spec.exclusive}
    caveat = ", synthetic data" if synthetic else ""
    return WantedRun(
        key=spec.run_id,
        version=result.status,
        name=f"{spec.title}{caveat} #{spec.repeat}",
        status=STATUSES.get(result.status, "FAILED"),
        start_unix_s=spec.created_unix_s,
        end_unix_s=result.finished_unix_s,
        params=_params(params),
        tags=tags,
        metrics=_launch_metrics(run) if result.status == "ok" else [],
        write_artifacts=functools.partial(_launch_artifacts, run),
    )


def _launch_metrics(run: Run) -> list[tuple[str, float, int]]:
    figures = launch_figures(run.result)
    totals = {
        **{f"{unit}_per_s": rate for unit, rate in figures.work_per_s.items()},
        **{f"step_{name}_s": time_s for name, time_s in step_percentiles_s(figures.step_times_s).items()},
        **{f"peak_memory_bytes/rank_{rank}": size for rank, size in enumerate(figures.peak_memory_bytes)},
        "samples_per_s": figures.samples_per_s,
        "step_s": figures.step_s,
        "padding_share": figures.padding_share,
        "passes_over_data": figures.passes_over_data,
        "joules_per_sample": figures.joules_per_sample,
        "mfu": mfu(figures.work_per_s.get("flops"), run.spec.gpus, peak_of([run])),
    }
    totals |= {f"{phase}_s": seconds for phase, seconds in (shares.phases_s([run]) or {}).items()}
    if link := shares.all_reduce([run]):
        totals |= {"all_reduce_latency_s": link.latency_s, "all_reduce_bus_bytes_per_s": link.bus_bytes_per_s}
    for rank, gpu in enumerate(figures.gpus):
        totals |= {f"gpu_{name}/rank_{rank}": value for name, value in vars(gpu).items() if name != "throttle_reasons"}
    metrics = [(_legal(name), float(value), 0) for name, value in totals.items() if value is not None]
    for name, series in (("step_time_s", figures.step_times_s), ("loss", figures.losses)):
        stride = math.ceil(len(series) / MOST_SERIES_POINTS) or 1
        metrics += [(name, series[step], step + 1) for step in range(0, len(series), stride)]
    return metrics


def _launch_artifacts(run: Run, folder: Path) -> None:
    (folder / "config.json").write_text(json.dumps(run.spec.config, indent=1), encoding="utf-8")
    for path in (run.files.spec, run.files.result, run.files.log):
        if path.exists():
            shutil.copyfile(path, folder / path.name)


def _curve(curve: Curve, study: Study, summary: Summary) -> WantedRun:
    names = {name for point in curve.points for name in point.runs}
    runs = [run for run in study.runs if run.name in names]
    metrics = []
    for point in curve.points:
        values = {name: getattr(point, name) for name in POINT_METRICS}
        values |= {f"lost_{part}": share for part, share in point.lost.items()}
        values["ideal_speedup"] = point.gpus / curve.baseline_gpus
        values |= dict(zip(("speedup_ci_low", "speedup_ci_high"), point.speedup_ci or (), strict=False))
        metrics += [(name, value, point.gpus) for name, value in values.items() if value is not None]
    caveats = [note for note in curve.notes if note in ("CPU ranks", "synthetic data")]
    remarks = [f"Each metric's step is the number of {'CPU ranks' if curve.device == 'cpu' else 'GPUs'}."]
    remarks += [*(finding.message for finding in curve.findings), *curve.notes]
    alone = Summary([curve], published=summary.published)
    end_unix_s = max(run.result.finished_unix_s for run in runs)
    return WantedRun(
        key=digest([study.runs[0].spec.study_id, curve.work]),
        # Rounded, since the last digits differ between machines.
        version=digest(
            ["with report.html", curve.label, remarks, sorted(names), [f"{value:.9g}" for _, value, _ in metrics]]
        ),
        name=f"Summary: {curve.label}" + (f" ({', '.join(caveats)})" if caveats else ""),
        status="FINISHED",
        start_unix_s=end_unix_s,  # so that it heads the list
        end_unix_s=end_unix_s,
        params=_params({**curve.work, "baseline_gpus": curve.baseline_gpus}),
        tags={
            "scaling.kind": "summary",
            "scaling.study_id": study.runs[0].spec.study_id,
            "mlflow.note.content": _as_code("\n".join(remarks)),
        },
        metrics=metrics,
        write_artifacts=functools.partial(write_summary, alone),
    )


def _suite(summary: SuiteSummary, study: Study) -> WantedRun:
    suite, records = summary.suite, figures_of(summary)
    metrics = [
        (_legal("/".join(filter(None, [record["model"], record["mode"], record["hardware"], name]))), float(value), 0)
        for record in records
        for name in SUITE_METRICS
        if (value := record.get(name)) is not None
    ]
    end_unix_s = max(run.result.finished_unix_s for run in study.runs)
    return WantedRun(
        key=digest([study.runs[0].spec.study_id, "suite"]),
        version=digest(
            [[record["status"] for record in records], [f"{name} {value:.9g}" for name, value, _ in metrics]]
        ),
        name=f"Suite: {suite.name}" + ", quick setting" * suite.quick,
        status="FINISHED",
        start_unix_s=end_unix_s,
        end_unix_s=end_unix_s,
        params=_params({"suite.name": suite.name, "suite.quick": suite.quick}),
        tags={
            "scaling.kind": "suite",
            "scaling.study_id": study.runs[0].spec.study_id,
            "mlflow.note.content": _as_code("\n".join(suite_remarks(summary))),
        },
        metrics=metrics,
        write_artifacts=functools.partial(write_suite, summary),
    )


def _flatten(config: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in config.items():
        flat |= _flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return flat


def _params(values: dict[str, Any]) -> dict[str, str]:
    return {_legal(name): show(value)[:500] for name, value in values.items()}


def _legal(name: str) -> str:
    """MLflow allows few signs in a name, and none that would make it an odd path."""
    return re.sub(r"[^A-Za-z0-9_\-./ ]|^[./]|[./]$|(?<=[./])[./]", "_", name)[:250]


def _as_code(text: str) -> str:
    """MLflow shows a run's description as Markdown, in which indented lines stay as they are."""
    return "\n".join(f"    {line}" for line in text.splitlines())
