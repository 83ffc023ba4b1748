"""What a command is pointed at: a study's folder, or a table."""

from pathlib import Path

from scaling.analysis.summary import Summary
from scaling.errors import UsageError
from scaling.launchers.slurm import job_states
from scaling.study.jobs import load_study
from scaling.study.store import Study
from scaling.study.table import read_table


def read_source(path: Path) -> tuple[Study | None, Summary]:
    # Imported late, so that --help doesn't wait for SciPy.
    from scaling.analysis.curves import summarize_study
    from scaling.analysis.imported import summarize_table

    if path.is_dir():
        study = load_study(path, job_states)
        return study, summarize_study(study)
    if path.exists():
        return None, summarize_table(read_table(path))
    raise UsageError(f"{path} does not exist. Name a study's folder, such as outputs/default, or a CSV file.")
