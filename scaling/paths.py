"""Where the package's data files and the user's cache are."""

import contextlib
import os
import shlex
from pathlib import Path

from scaling.errors import UsageError
from scaling.study_folders import is_study, studies_in

DEFAULT_OUTPUT_DIR = Path("outputs")
MAX_NAME_BYTES = 200  # of a study
RESERVED_NAMES = ("mlflow.db", "mlartifacts")  # in the output folder, beside the studies


def shipped(name: str) -> Path:
    """Return our folder `conf` or `launch`. It is inside the package in a wheel, and beside it in a checkout."""
    package = Path(__file__).resolve().parent
    return package / name if (package / name).is_dir() else package.parent / name


def cache_dir() -> Path:
    """Return the user's cache folder. It holds only what can be made again, such as indexes and decoded audio."""
    import platformdirs  # Imported late, since a node's Python may lack it, and never asks for this folder.

    folder = os.environ.get("SCALING_CACHE_DIR") or platformdirs.user_cache_dir("scaling")
    return Path(folder).expanduser().absolute()


def is_study_name(name: str) -> bool:
    """Return whether a text can name a study's folder among the others in the output folder."""
    is_path = "/" in name or "\\" in name or name.startswith(".")
    return not is_path and name not in RESERVED_NAMES and 0 < len(os.fsencode(name)) <= MAX_NAME_BYTES


def remember_study(study_dir: Path) -> None:
    """Note in the cache that this study was the last to run, for the commands that are given none."""
    with contextlib.suppress(OSError):  # a read-only home costs only the shortcut
        cache_dir().mkdir(parents=True, exist_ok=True)
        (cache_dir() / "last-study").write_bytes(os.fsencode(study_dir))


def last_study() -> Path:
    """Return the folder of the study last run or, where that is gone, of the newest one under ./outputs."""
    with contextlib.suppress(OSError):
        study_dir = Path(os.fsdecode((cache_dir() / "last-study").read_bytes()))
        if is_study(study_dir):
            return study_dir
    studies = studies_in(DEFAULT_OUTPUT_DIR)
    if not studies:
        raise UsageError("No study has been run yet. Name a study folder, or make one with: python -m scaling.run")
    return studies[0].absolute()


def summarize_command(study_dir: Path) -> str:
    """Return the shell command that summarizes this study."""
    return f"python -m scaling.summarize {shlex.quote(str(study_dir))}"
