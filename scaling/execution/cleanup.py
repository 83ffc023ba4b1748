"""A scratch folder's life: it is made private, and deleted by its owner or, after a SIGKILL, by the next command."""

import contextlib
import json
import os
import shutil
import socket
import stat
import tempfile
import time
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

from scaling.execution.scrubbing import scrub
from scaling.guard.scratch import JOURNAL, OTHERS, PREFIX
from scaling.paths import cache_dir
from scaling.record import secrets
from scaling.record.serial import RecordError, load, save, write_atomically
from scaling.record.store import FELL_SILENT, FOLDERS_OF_RUNS, Run, RunFiles, Study

OWNER = "owner.json"
STALE_S = 86_400
START_TOLERANCE_S = 2  # between two readings of one process's start time
HELPER_PREFIX = ".helper-"
LOST_FOR_A_KEY = "removed, as it may hold a key:"


@dataclass(frozen=True)
class Process:
    """What tells one process from all others, on any machine."""

    host: str
    pid_namespace: int  # In another container, an id means another process.
    pid: int
    started_s: float  # since its host booted, which tells it from a later process with its id


@dataclass(frozen=True)
class Owner:
    """The process that made a scratch folder, as `owner.json` in that folder stores it."""

    process: Process
    scratch: str  # where it was made. A copy of the study has it elsewhere
    folder_mode: int | None  # to give back to the run's folder, if that is private because the launch has secrets


def create_scratch(folder: Path, *, private: bool = False) -> Path:
    """Make the scratch folder of a run or a helper. `private` closes the whole folder to others until `clean_up`."""
    scratch = folder.resolve() / f"{PREFIX}{uuid.uuid4().hex[:8]}"
    with contextlib.suppress(OSError):  # With a read-only home, only a command on the same study cleans up.
        _register().mkdir(parents=True, exist_ok=True)
        (_register() / scratch.name).symlink_to(scratch)
    scratch.mkdir(mode=0o700)
    mode = stat.S_IMODE(folder.stat().st_mode)
    save(scratch / OWNER, Owner(_process(os.getpid()), str(scratch), mode if private else None), durable=False)
    (scratch / JOURNAL).mkdir()
    (scratch / OTHERS).mkdir()
    if private:
        folder.chmod(mode & ~0o077)
    return scratch


def scratch_in(folder: Path) -> Path | None:
    """Return the scratch folder of a run, until that is cleaned up."""
    return next((path for path in folder.glob(f"{PREFIX}*") if not path.is_symlink()), None)


@contextlib.contextmanager
def helper_folder(parent: Path | None = None) -> Iterator[Path]:
    """Yield a private temporary folder with a scratch folder in it."""
    folder = Path(tempfile.mkdtemp(prefix=HELPER_PREFIX, dir=parent)).absolute()
    try:
        create_scratch(folder)
        yield folder
    finally:
        _delete_helper_folder(folder)


def clean_up(run: RunFiles, known_secrets: Sequence[str] | None) -> None:
    """Delete what a launch wrote, keeping a list, and take the secrets out of what it left in its run's folder.

    `known_secrets` is None after a SIGKILL, when nobody knows them any more. Those files are then deleted as well.
    """
    scratch = scratch_in(run.folder)
    owner = _owner_of(scratch) if scratch else None
    lines = _journal(scratch) if scratch else []
    if scratch:
        for name in ("files", "marks"):  # first, since the disk may be full
            _delete(scratch / name)
        delete_other_scratch(scratch)
    if known_secrets:
        lines += [f"{LOST_FOR_A_KEY} {path}" for path in _scrub_run(run, known_secrets)]
    elif known_secrets is None and owner and owner.folder_mode is not None:
        # Their names, and those in the journal, may hold a key too.
        lines = [f"{LOST_FOR_A_KEY} all that the killed launch left in its folder"]
        for path in _left_by_script(run):
            _delete(path)
    with contextlib.suppress(OSError):
        if lines:
            write_atomically(
                run.discarded, secrets.clean_bytes(os.fsencode("\n".join([*lines, ""])), known_secrets or [])
            )
    if owner and owner.folder_mode is not None:
        run.folder.chmod(owner.folder_mode)
    if scratch:
        _delete_scratch(scratch)


def delete_other_scratch(scratch: Path) -> None:
    """Delete a launch's scratch folders on other file systems, as far as this node sees them."""
    if not _is_original(scratch):
        return
    for path in _json_lines(scratch / OTHERS):
        # A study may come from somebody else, so its word is taken for nothing but a folder of this very name.
        if isinstance(path, str) and Path(path).name == scratch.name and not Path(path).is_symlink():
            _delete(Path(path))


def clean_up_after_killed_commands() -> None:
    """Clean up after each of this user's commands that has died on this machine."""
    for link in _register().glob(f"{PREFIX}*"):
        with contextlib.suppress(OSError):
            scratch = link.readlink()
            owner = _owner_of(scratch)
            if owner and _has_died(owner.process):
                if scratch.parent.name.startswith(HELPER_PREFIX):
                    _delete_helper_folder(scratch.parent)
                else:
                    clean_up(RunFiles(scratch.parent), None)
            elif not scratch.exists() and link.lstat().st_mtime < time.time() - STALE_S:
                link.unlink()


def clean_up_lost_launches(study: Study) -> None:
    """Clean up after the study's launches that have died, on whichever machine."""
    lost = {run.name for run in study.launches if _is_surely_lost(run)}
    for name in FOLDERS_OF_RUNS:
        for scratch in study.folder.glob(f"{name}/*/{PREFIX}*"):
            owner = _owner_of(scratch)
            if not owner or scratch.is_symlink() or not scratch.resolve().is_relative_to(study.folder):
                continue
            if _has_died(owner.process) or (scratch.parent.name in lost and not _is_here(owner.process)):
                with contextlib.suppress(OSError):  # The study may be read-only.
                    clean_up(RunFiles(scratch.parent), None)


def _register() -> Path:
    """Return the folder with a link to each scratch folder that is in use."""
    return cache_dir() / "scratch"


def _process(pid: int) -> Process:
    """Return the identity of the process with this id on this machine."""
    started_s = psutil.Process(pid).create_time() - psutil.boot_time()
    return Process(socket.gethostname(), Path("/proc/self/ns/pid").stat().st_ino, pid, started_s)


def _owner_of(scratch: Path) -> Owner | None:
    """Return the owner that a scratch folder names, or None if that cannot be read."""
    try:
        return load(scratch / OWNER, Owner)
    except RecordError:
        return None


def _is_original(scratch: Path) -> bool:
    """Return whether a scratch folder is where its owner made it. A copy's launch may still run on the original."""
    owner = _owner_of(scratch)
    return owner is not None and owner.scratch == str(scratch.resolve())


def _is_here(process: Process) -> bool:
    """Return whether a process belongs to this machine and this container."""
    current = _process(os.getpid())
    return (process.host, process.pid_namespace) == (current.host, current.pid_namespace)


def _has_died(process: Process) -> bool:
    """Return whether a process is known to be dead. Only its own machine can tell."""
    if not _is_here(process):
        return False
    try:
        is_zombie = psutil.Process(process.pid).status() == psutil.STATUS_ZOMBIE
        id_was_reused = abs(_process(process.pid).started_s - process.started_s) > START_TOLERANCE_S
        return is_zombie or id_was_reused
    except psutil.NoSuchProcess:
        return True


def _is_surely_lost(run: Run) -> bool:
    """Return whether a launch is known to be lost, or has been silent for a day.

    One that has only been silent for a while may be suspended, or its clock may differ from ours.
    """
    if run.result.status != "lost":
        return False
    return run.result.reason != FELL_SILENT or run.result.finished_unix_s < time.time() - STALE_S


def _left_by_script(run: RunFiles) -> list[Path]:
    """Return the files and folders that the user's code has left in a run's folder."""
    return [path for path in run.folder.iterdir() if path not in run.own_files and not path.name.startswith(PREFIX)]


def _scrub_run(run: RunFiles, known_secrets: Sequence[str]) -> list[Path]:
    """Take the secrets out of what a script left in its run's folder, and return the paths that had to be deleted."""
    deleted = []
    for path in _left_by_script(run):
        try:
            deleted += scrub(path, known_secrets)
        except FileNotFoundError:  # Another node is doing the same.
            continue
        except OSError:
            _delete(path)
            deleted.append(path)
    return deleted


def _journal(scratch: Path) -> list[str]:
    """Return a line for each change that the guard diverted or skipped, in the order of the paths."""
    changes = {tuple(change) for change in _json_lines(scratch / JOURNAL) if isinstance(change, list)}
    return [" ".join(change) for change in sorted(changes, key=lambda change: change[::-1])]


def _json_lines(folder: Path) -> Iterator[object]:
    """Yield the lines of each file in a folder. A SIGKILL may have cut one short."""
    for path in folder.glob("*"):
        with contextlib.suppress(OSError, ValueError):
            yield from map(json.loads, path.read_bytes().splitlines())


def _delete_helper_folder(folder: Path) -> None:
    """Delete a helper process's folder, with its scratch folders on every file system."""
    if scratch := scratch_in(folder):
        delete_other_scratch(scratch)
        _delete_scratch(scratch)
    _delete(folder)


def _delete_scratch(scratch: Path) -> None:
    """Delete a scratch folder, and unless it is a copy, its link in the register of those in use."""
    link = _register() / scratch.name
    is_original = _is_original(scratch)
    _delete(scratch)
    if is_original:
        _delete(link)


def _delete(path: Path) -> None:
    """Delete a file or a folder, even one that the script has made read-only. Links are never followed."""
    if path.is_symlink() or not path.is_dir():
        with contextlib.suppress(OSError):
            path.unlink()
        return
    shutil.rmtree(path, ignore_errors=True)
    with contextlib.suppress(OSError):
        path.chmod(0o700)
        for inner in list(path.iterdir()):
            _delete(inner)
        path.rmdir()
