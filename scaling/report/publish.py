"""How `run` and `summarize` both end."""

import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

from scaling.analysis.summary import Summary
from scaling.console import stderr, stdout
from scaling.report.exports import as_json
from scaling.report.files import write_summary
from scaling.report.terminal import print_summary
from scaling.report.tracking import update_mlflow
from scaling.study.store import Study


def publish(summary: Summary, folder: Path, tracked: Sequence[tuple[Study, Summary]], *, json: bool = False) -> None:
    """The table comes first, so that it is seen even where nothing can be written."""
    if not json:
        print_summary(summary)
    console = stderr if json else stdout
    plot = write_summary(summary, folder)
    if json:
        sys.stdout.write(as_json(summary))
    for study, own_summary in tracked:
        if study.runs and update_mlflow(study, own_summary):
            console.print(f"MLflow: python -m scaling.ui {shlex.quote(str(study.folder.parent))}")
    console.print(f"Tables: {folder / 'summary.md'}, .csv, .tex and .json")
    console.print(f"Report: {folder / 'report.html'}")
    console.print(f"Plot: {plot}" if plot else "No launch has finished, so there is no plot.")
