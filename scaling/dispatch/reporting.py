"""Summarizing a study once its launches have ended."""

from pathlib import Path
from typing import TYPE_CHECKING

from scaling.console import tell
from scaling.execution.schedulers.registry import compute_node
from scaling.paths import summarize_command
from scaling.report.mlflow.location import is_sqlite

if TYPE_CHECKING:
    from scaling.interface.results import CommandResult, Show


def report_on(study_dir: Path, show: "Show | None", *, mlflow: bool) -> "CommandResult":
    """Summarize a study, and return the summary. With `mlflow`, log it there, or say how to do so later."""
    # Imported late, so that a request that is refused, or only submitted, doesn't wait for matplotlib.
    from scaling.summarize.api import summarize

    # SQLite's locks cannot be trusted across the nodes of a shared file system.
    is_on_compute_node = compute_node() is not None
    is_postponed = mlflow and is_on_compute_node and is_sqlite()
    result = summarize(study_dir, no_mlflow=is_postponed or not mlflow, show=show)
    if is_postponed:
        tell(f"For MLflow, run on a login node: {summarize_command(study_dir)}")
    return result
