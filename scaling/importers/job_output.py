"""Recognising what a training job leaves behind. It is no table of timings, and `scaling.watch` is the way to one."""

import gzip
import re
import zlib
from pathlib import Path

from scaling.errors import UsageError
from scaling.importers.tables.opening import is_full_header
from scaling.importers.tables.roles import TableOptions
from scaling.sheets.text import GZIP_MAGIC

SAMPLE_BYTES = 500_000  # from the start of a file
MIN_PROGRESS_LINES = 3
TABLE_SUFFIXES = frozenset({".csv", ".tsv", ".md", ".xlsx"})
STUDY_FILES = ("runs/*/spec.json", "jobs/*/job.json", "learning/*/spec.json", "trials/*/spec.json")
EVENTS = "*.tfevents.*"
# The files that give each kind of folder away. The first two kinds may hold event files too.
FOLDERS = {
    "a Hugging Face Trainer's folder": ("trainer_state.json", "training_args.bin", "checkpoint-*/trainer_state.json"),
    "a folder of Lightning's logs": ("hparams.yaml", "version_*/hparams.yaml", "version_*/metrics.csv"),
    "a folder of TensorBoard's events": (EVENTS, f"*/{EVENTS}", f"runs/*/{EVENTS}"),
}

_SCHEDULERS_LOG = re.compile(r"slurm-[\d_]+\.(out|err)|.+\.[oe]\d+")  # The second is PBS's name for one.
# "'loss': 2.31", "step 10/500", "Epoch: [3]", or the end of a progress bar.
_PROGRESS = re.compile(
    r"loss['\"]?[ :=]+['\"]?\d|(?<![a-z])(step|iter|iteration|epoch)['\"]?[ :=\[]+\d|\d ?(it/s|s/it)[\],]",
    re.IGNORECASE,
)
_NCCL_TESTS = re.compile(r"nThread\s+\d+\s+nGpus|\balgbw\b")
_BETWEEN_CELLS = re.compile(r"\s*[,;|\t]\s*|\s{2,}")


def refuse_job_output(path: Path, options: TableOptions) -> None:
    """Raise UsageError, with a pointer to `scaling.watch`, if a file or folder is what a training job left."""
    kind = _kind_of_folder(path) if path.is_dir() else _kind_of_file(path, options)
    if kind:
        raise UsageError(
            f"{path} is {kind}, not a study or a table of timings. To measure that job, run it as: "
            "python -m scaling.watch -- COMMAND"
        )


def _kind_of_folder(folder: Path) -> str | None:
    """Return what a training job's folder is, in words. Return None for any other, and for one with a study."""
    for pattern in STUDY_FILES:
        if any(folder.glob(pattern)) or any(folder.glob(f"*/{pattern}")):
            return None
    for kind, patterns in FOLDERS.items():
        if any(any(folder.glob(pattern)) for pattern in patterns):
            return kind
    if any(folder.glob("lightning_logs/version_*")):
        return "a folder with Lightning's logs"
    return None


def _kind_of_file(path: Path, options: TableOptions) -> str | None:
    """Return what a training job's file is, in words. Return None for any other, and for a log with a table in it."""
    text = _start_of(path)
    if path.match(EVENTS) or "brain.Event:" in text[:100]:
        return "a TensorBoard event file"
    if path.name == "trainer_state.json" or '"log_history":' in text:
        return "a Hugging Face Trainer's state"
    if path.name == "metrics.csv" and path.parent.name.startswith("version_"):
        return "Lightning's log of metrics"
    if _is_log(path, text) and not _holds_timings(text, options):
        return "a job's log"
    return None


def _is_log(path: Path, text: str) -> bool:
    """Return whether a file has the name of a scheduler's log, or lines that report the progress of training."""
    if not TABLE_SUFFIXES.isdisjoint(suffix.lower() for suffix in path.suffixes):
        return False
    if _SCHEDULERS_LOG.fullmatch(path.name):
        return True
    progress_lines = [line for line in text.splitlines() if _PROGRESS.search(line)]
    return len(progress_lines) >= MIN_PROGRESS_LINES


def _holds_timings(text: str, options: TableOptions) -> bool:
    """Return whether a log has the output of nccl-tests, or the header of a table of timings."""
    if _NCCL_TESTS.search(text):
        return True
    other_lines = [line.strip() for line in text.splitlines() if not _PROGRESS.search(line)]
    return any(is_full_header(_BETWEEN_CELLS.split(line), options) for line in other_lines)


def _start_of(path: Path) -> str:
    """Return the ASCII at the start of a file of any size, gzipped or not. Return "" for a pipe or a damaged file."""
    if not path.is_file():
        return ""
    try:
        with path.open("rb") as file:
            content = file.read(SAMPLE_BYTES)
        if content.startswith(GZIP_MAGIC):
            with gzip.open(path) as unpacked:
                content = unpacked.read(SAMPLE_BYTES)
    except (OSError, EOFError, zlib.error):
        return ""
    return content.replace(b"\0", b"").decode("ascii", errors="ignore")  # UTF-16 has a zero beside each letter.
