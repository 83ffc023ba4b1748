"""Telling which folders are studies."""

import os
from pathlib import Path

# Every study is made with a folder runs/, but git and object stores drop that if it is empty.
RECORDS_OUTSIDE_RUNS = ("watched/*/0.json", "learning/*/spec.json", "trials/*/spec.json")


def is_study(folder: Path) -> bool:
    """Return whether the folder holds a study. One that we may not read does not."""
    has_runs = os.path.isdir(folder / "runs")  # noqa: PTH112 (Path.is_dir raises for a folder that we may not read)
    return has_runs or any(any(folder.glob(pattern)) for pattern in RECORDS_OUTSIDE_RUNS)


def studies_in(output_dir: Path) -> list[Path]:
    """Return the studies directly inside the folder, the most recently changed first."""
    studies = [folder for folder in output_dir.glob("*") if is_study(folder)]
    return sorted(studies, key=lambda folder: folder.stat().st_mtime, reverse=True)
