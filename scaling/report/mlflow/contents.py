"""Turns the description of a run into what MLflow holds: its key, fingerprint, name, tags, metrics and artifacts.

A store that an earlier release filled is matched by key and fingerprint. If the way to compute either changes, every
study is imported again.
"""

import json
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from scaling.analysis.curves.notes import SandboxGpus
from scaling.record.serial import digest
from scaling.record.store import Run, Study
from scaling.report import plot_cache
from scaling.report.mlflow.measurements import launch_metrics, launch_params, launch_tags
from scaling.report.mlflow.runs import LaunchRun, MetricValue, RunDescription, SummaryRun

KIND_TAG = "scaling.kind"
STUDY_TAG = "scaling.study_id"
DESCRIPTION_TAG = "mlflow.note.content"
STATUSES = {"ok": "FINISHED", "interrupted": "KILLED"}  # any other is FAILED


@dataclass(frozen=True, kw_only=True)
class RunContents:
    """All that MLflow holds of a run, apart from its artifacts and the tags by which it is found again."""

    name: str
    status: str
    start_unix_s: float
    end_unix_s: float
    params: dict[str, Any]
    tags: dict[str, str]
    metrics: list[MetricValue]


def key_of(run: RunDescription, study: Study) -> str:
    """Return the text that identifies a run in MLflow. It is the same each time that the study is imported."""
    if isinstance(run, LaunchRun):
        return run.launch.spec.origin.run_id
    return digest([_study_id(study), run.identity])


def fingerprint_of(run: RunDescription) -> str:
    """Return a text that changes whenever the run in MLflow has to be replaced."""
    if isinstance(run, SummaryRun):
        name = _with_sandbox_label(run.name, run.launches)
        launch_names = sorted(launch.name for launch in run.launches)
        # Rounded, because the last digits differ between machines.
        metrics = [f"{metric.name} {metric.value:.9g}" for metric in run.metrics]
        return digest([name, run.remarks, launch_names, metrics])
    status = run.launch.result.status
    if run.launch.job:  # A job that had fallen silent may have gone on.
        return f"{status} {run.launch.job.steps_done}"
    if run.parent:  # A parent that is replaced gets another id, so its children must be replaced too.
        return f"{status} {fingerprint_of(run.parent)}"
    return status


def contents_of(run: RunDescription, study: Study) -> RunContents:
    """Return what MLflow is to hold of a run. This is slow for a launch, so ask only for those that MLflow lacks."""
    if isinstance(run, LaunchRun):
        return _launch_contents(run)
    return _summary_contents(run, study)


def _launch_contents(run: LaunchRun) -> RunContents:
    """Return what MLflow is to hold of one launch: its name, status, times, params, tags and metrics."""
    launch = run.launch
    description = _as_markdown_code(launch.result.reason or "")
    return RunContents(
        name=_with_sandbox_label(run.name, [launch]),
        status=STATUSES.get(launch.result.status, "FAILED"),
        start_unix_s=launch.spec.origin.created_unix_s,
        end_unix_s=launch.result.finished_unix_s,
        params=launch_params(launch),
        tags={KIND_TAG: run.kind, DESCRIPTION_TAG: description, **launch_tags(launch), **run.tags},
        metrics=launch_metrics(launch) if run.metrics is None else run.metrics,
    )


def _summary_contents(run: SummaryRun, study: Study) -> RunContents:
    """Return what MLflow is to hold of a run that sums up several launches. Its time is that of the last one's end."""
    end_unix_s = max(launch.result.finished_unix_s for launch in run.launches)
    description = _as_markdown_code("\n".join(run.remarks))
    return RunContents(
        name=_with_sandbox_label(run.name, run.launches),
        status="FINISHED",
        start_unix_s=end_unix_s,  # MLflow lists the latest start first, so the summary stands above its launches.
        end_unix_s=end_unix_s,
        params=run.params,
        tags={KIND_TAG: run.kind, DESCRIPTION_TAG: description, STUDY_TAG: _study_id(study)},
        metrics=run.metrics,
    )


def write_artifacts(run: RunDescription, folder: Path, report_folder: Path) -> None:
    """Write a run's artifacts into the empty `folder`. A plot that was drawn for `report_folder` is not drawn again."""
    if isinstance(run, LaunchRun):
        _copy_launch_files(run.launch, folder)
        return
    for file_name, text in run.texts.items():
        (folder / file_name).write_text(text, encoding="utf-8")
    if run.write_files:
        with plot_cache.borrowed(report_folder, folder):
            run.write_files(folder)


def _copy_launch_files(launch: Run, folder: Path) -> None:
    """Put a launch's config, spec, result and log into `folder`."""
    config = json.dumps(launch.spec.requested.as_config(), indent=1)
    (folder / "config.json").write_text(config, encoding="utf-8")
    for path in (launch.files.spec, launch.files.result, launch.files.log):
        if path.exists():
            shutil.copyfile(path, folder / path.name)


def _study_id(study: Study) -> str:
    return study.launches[0].spec.origin.study_id


def _with_sandbox_label(name: str, launches: Sequence[Run]) -> str:
    """Return a run's name, with a label if any of its launches ran on the sandbox's simulated GPUs."""
    label = SandboxGpus().text()
    if label not in name and any(launch.result.sandbox for launch in launches):
        return f"{name} ({label})"
    return name


def _as_markdown_code(text: str) -> str:
    """Indent each line, so that MLflow, which reads a description as Markdown, shows the text as it is."""
    return "\n".join(f"    {line}" for line in text.splitlines())
