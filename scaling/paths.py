"""Where the package's data files and the user's cache are."""

import contextlib
import os
import shlex
from pathlib import Path

import platformdirs

from scaling.errors import UsageError

DEFAULT_OUTPUT_DIR = Path("outputs")


def shipped(name: str) -> Path:
    """The folder `conf` or `launch`: inside the package in a wheel, beside it in a checkout."""
    package = Path(__file__).resolve().parent
    return package / name if (package / name).is_dir() else package.parent / name


def cache_dir() -> Path:
    """Holds only what can be made again: corpus indexes, and synthetic and decoded audio."""
    return Path(os.environ.get("SCALING_CACHE_DIR") or platformdirs.user_cache_dir("scaling")).expanduser().absolute()


def remember_study(study_dir: Path) -> None:
    with contextlib.suppress(OSError):  # a read-only home costs only the shortcut
        cache_dir().mkdir(parents=True, exist_ok=True)
        (cache_dir() / "last-study").write_bytes(os.fsencode(study_dir))


def last_study() -> Path:
    """The study last run or, where that is gone, the newest one under ./outputs."""
    with contextlib.suppress(OSError):
        study_dir = Path(os.fsdecode((cache_dir() / "last-study").read_bytes()))
        if (study_dir / "runs").is_dir():
            return study_dir
    found = list(DEFAULT_OUTPUT_DIR.glob("*/runs"))
    if not found:
        raise UsageError("No study has been run yet. Name a study folder, or make one with: python -m scaling.run")
    return max(found, key=lambda runs: runs.stat().st_mtime).parent.absolute()


def summarize_command(study_dir: Path) -> str:
    return f"python -m scaling.summarize {shlex.quote(str(study_dir))}"
