"""How `run` and `summarize` both end."""

import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

from scaling.analysis.curves.summary import Summary
from scaling.console import stderr, stdout
from scaling.record.store import Study
from scaling.report.exports import as_json
from scaling.report.files import write_summary
from scaling.report.mlflow.tracking import update_mlflow
from scaling.report.terminal import print_summary
from scaling.suites.outcomes import is_all_suite, summarize_suite
from scaling.suites.views import print_suite, write_suite


def publish(
    summary: Summary,
    folder: Path,
    tracked: Sequence[tuple[Study, Summary]],
    *,
    json: bool = False,
    study: Study | None = None,
) -> None:
    """The table comes first, so that it is seen even where nothing can be written. `study` is the only source."""
    suite = summarize_suite(study.suite, study, summary) if study and study.suite else None
    shown = suite if study and study.suite and is_all_suite(study.suite, study) else None
    if not json:
        if shown:
            print_suite(shown)
        else:
            print_summary(summary)
    console = stderr if json else stdout
    plot = write_summary(summary, folder)
    chart = write_suite(suite, folder) if suite else None
    if json:
        sys.stdout.write(as_json(summary))
    for own_study, own_summary in tracked:
        if own_study.runs and update_mlflow(own_study, own_summary):
            console.print(f"MLflow: python -m scaling.ui {shlex.quote(str(own_study.folder.parent))}")
    if shown:
        console.print(f"Tables: {folder / 'suite.md'} and .csv")
        plot = chart
    else:
        console.print(f"Tables: {folder / 'summary.md'}, .csv, .tex and .json")
        console.print(f"Report: {folder / 'report.html'}")
    console.print(f"Plot: {plot}" if plot else "No launch has finished, so there is no plot.")
