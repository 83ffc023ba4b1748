"""The files of a study's summary that MLflow gets a copy of. A user's own files in the study's folder never go."""

import contextlib
from pathlib import Path

from scaling.report import plots

DOCUMENTS = (
    *("report.html", "application.md", "application.tex", "methods.md"),
    *("summary.json", "summary.csv", "summary.md", "summary.tex"),
)
PLOTS = tuple(f"{name}.{suffix}" for name in (*plots.NAMES, "learning", "target") for suffix in (*plots.FORMATS, "pdf"))
FILE_NAMES = (*DOCUMENTS, *PLOTS)


def read_study_files(folder: Path) -> dict[str, bytes]:
    """Return the report, tables, application and plots that were written into `folder`, by file name."""
    files = {}
    for name in FILE_NAMES:
        with contextlib.suppress(FileNotFoundError):
            files[name] = (folder / name).read_bytes()
    return files
