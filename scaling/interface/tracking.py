"""Bringing MLflow up to date with a study whose report has just been written."""

import shlex
from collections.abc import Iterator
from pathlib import Path

from scaling.analysis.answer import Answer
from scaling.console import tell
from scaling.execution.schedulers.registry import compute_node
from scaling.interface.sources import Source
from scaling.record.store import Study
from scaling.report.mlflow import descriptions, links, location
from scaling.report.mlflow.runs import RunDescription
from scaling.report.mlflow.study_files import read_study_files
from scaling.report.mlflow.writer import update_mlflow
from scaling.suites.views import suite_run


def track(source: Source, answer: Answer | None, report_folder: Path) -> None:
    """Put a study into MLflow, with its answer and the report in `report_folder`, and say how to open its runs."""
    study = source.study
    assert study
    experiment_id = update_mlflow(study, _runs(source, study, answer, report_folder), report_folder)
    if experiment_id is None:
        return
    uri = location.tracking_uri(study.folder.parent)
    if links.has_links(uri):
        tell(f"MLflow: {links.runs_link(uri, experiment_id)}")
    else:
        tell(f"MLflow: python -m scaling.ui {shlex.quote(str(study.folder))}")


def refresh(source: Source, answer: Answer | None, report_folder: Path) -> None:
    """Bring MLflow up to date if it has the study already, and the report in `report_folder` is the study's own."""
    study = source.study
    if not study or report_folder.resolve() != study.folder:
        return
    if compute_node() is not None and location.is_sqlite():  # SQLite's locks cannot be trusted across nodes.
        return
    update_mlflow(study, _runs(source, study, answer, report_folder), report_folder, only_if_there=True)


def _runs(source: Source, study: Study, answer: Answer | None, report_folder: Path) -> Iterator[RunDescription]:
    """Yield a description of each MLflow run of a study: its launches, curves, training runs, searches and suite."""
    summary = source.summary
    files = read_study_files(report_folder)
    yield from descriptions.launch_runs(study, summary.curves)
    for curve in summary.curves:
        # A cell of a benchmark suite's table is a curve of one point. The suite's own run has its figures.
        is_suite_cell = source.suite and len(curve.points) == 1
        if not is_suite_cell:
            yield descriptions.curve_run(curve, study, answer, files)
    yield from descriptions.training_runs(study)
    if summary.convergence:
        yield descriptions.convergence_run(study, summary.convergence, answer, files)
    yield from descriptions.search_runs(study)
    if source.suite:
        yield suite_run(source.suite, study)
