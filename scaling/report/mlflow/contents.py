"""Turns the description of a run into what MLflow holds: its key, fingerprint, name, tags, metrics and artifacts.

A stored run is found again by its key. MLflow cannot take back a metric or a param, so a run is replaced when those
change, which its fingerprint tells. Its name, description and artifacts are updated in place.
"""

import hashlib
import json
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from scaling.analysis.curves.notes import SandboxGpus
from scaling.record.serial import digest
from scaling.record.store import Run, Study
from scaling.report import plot_cache
from scaling.report.mlflow.markdown import description_lines
from scaling.report.mlflow.measurements import launch_metrics, launch_params, launch_tags
from scaling.report.mlflow.runs import LaunchRun, MetricValue, RunDescription, SummaryRun

KIND_TAG = "scaling.kind"
STUDY_TAG = "scaling.study_id"
MAX_NAME_LENGTH = 250  # that every MLflow store takes
MAX_REASON_LENGTH = 2000  # The launch's result.json has all of it.
STATUSES = {"ok": "FINISHED", "interrupted": "KILLED"}  # any other is FAILED


@dataclass(frozen=True, kw_only=True)
class RunContents:
    """All that MLflow holds of a run that stays as it was first written."""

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
        launch_names = sorted(launch.name for launch in run.launches)
        # Rounded, because the last digits differ between machines.
        metrics = [f"{metric.name} {metric.value:.9g}" for metric in run.metrics]
        return digest([launch_names, run.params, metrics])
    words = [run.launch.result.status]
    if run.metrics is None:  # Earlier releases put the totals at step 0, and this tells their runs from ours.
        words.append(f"n{run.launch.spec.gpus}")
    if run.launch.job:  # A job that had fallen silent may have gone on.
        words.append(str(run.launch.job.steps_done))
    if run.parent:  # A parent that is replaced gets another id, so its children must be replaced too.
        words.append(fingerprint_of(run.parent))
    return " ".join(words)


def files_fingerprint_of(run: SummaryRun) -> str:
    """Return a text that changes whenever a summary's artifacts have to be written again."""
    checksums = {name: hashlib.sha256(content).hexdigest() for name, content in run.files.items()}
    return digest([checksums, run.remarks])  # The remarks stand for the files that are not made yet.


def name_of(run: RunDescription) -> str:
    """Return a run's name, with a label if any of its launches ran on the sandbox's simulated GPUs."""
    launches = [run.launch] if isinstance(run, LaunchRun) else run.launches
    label = SandboxGpus().text()
    ending = ""
    if label not in run.name[:MAX_NAME_LENGTH] and any(launch.result.sandbox for launch in launches):
        ending = f" ({label})"
    return run.name[: MAX_NAME_LENGTH - len(ending)] + ending


def description_of(run: RunDescription) -> list[str]:
    """Return the paragraphs of a run's description, in Markdown. A launch has one only if it did not end well."""
    if isinstance(run, LaunchRun):
        reason = run.launch.result.reason or ""
        return description_lines(None, reason[:MAX_REASON_LENGTH].splitlines())
    return description_lines(run.answer, run.remarks)


def contents_of(run: RunDescription, study: Study) -> RunContents:
    """Return what MLflow is to hold of a run. This is slow for a launch, so ask only for those that MLflow lacks."""
    if isinstance(run, LaunchRun):
        return _launch_contents(run)
    return _summary_contents(run, study)


def _launch_contents(run: LaunchRun) -> RunContents:
    """Return what MLflow is to hold of one launch: its status, times, params, tags and metrics."""
    launch = run.launch
    return RunContents(
        status=STATUSES.get(launch.result.status, "FAILED"),
        start_unix_s=launch.spec.origin.created_unix_s,
        end_unix_s=launch.result.finished_unix_s,
        params=launch_params(launch),
        tags={KIND_TAG: run.kind, **launch_tags(launch), **run.tags},
        metrics=launch_metrics(launch) if run.metrics is None else run.metrics,
    )


def _summary_contents(run: SummaryRun, study: Study) -> RunContents:
    """Return what MLflow is to hold of a run that sums up several launches. Its time is that of the last one's end."""
    end_unix_s = max(launch.result.finished_unix_s for launch in run.launches)
    return RunContents(
        status="FINISHED",
        start_unix_s=end_unix_s,  # MLflow lists the latest start first, so the summary stands above its launches.
        end_unix_s=end_unix_s,
        params=run.params,
        tags={KIND_TAG: run.kind, STUDY_TAG: _study_id(study)},
        metrics=run.metrics,
    )


def write_artifacts(run: RunDescription, folder: Path, report_folder: Path) -> None:
    """Write a run's artifacts into the empty `folder`. A plot that was drawn for `report_folder` is not drawn again."""
    if isinstance(run, LaunchRun):
        _copy_launch_files(run.launch, folder)
        return
    for file_name, content in run.files.items():
        (folder / file_name).write_bytes(content)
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
