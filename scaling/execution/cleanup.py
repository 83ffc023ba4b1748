"""Creating and deleting scratch folders, into which the guard diverts what the user's code writes.

The process that made one deletes it when the launch ends. If that process was killed, the next command does.
"""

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

from scaling.execution import proc
from scaling.execution.scrubbing import scrub
from scaling.guard.scratch import JOURNAL, OTHERS, PREFIX, Layer
from scaling.paths import cache_dir
from scaling.record import secrets
from scaling.record.durations import DAY_S
from scaling.record.serial import RecordError, load, save, write_atomically
from scaling.record.store import FELL_SILENT, FOLDERS_OF_RUNS, Run, RunFiles, Study

OWNER = "owner.json"
STALE_S = DAY_S  # after which a silent launch, or a link to a missing scratch folder, is given up
START_TOLERANCE_S = 2  # between two readings of one process's start time
HELPER_PREFIX = ".helper-"
REMOVED_FOR_A_KEY = "removed, as it may hold a key:"


@dataclass(frozen=True)
class Process:
    """The identity of a process, which tells it from all others on any machine."""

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
    link: str | None = None  # that leads to the scratch folder, in the owner's cache


def create_scratch(folder: Path, *, private: bool = False) -> Path:
    """Create and return a scratch folder inside `folder`, into which the guard diverts what the user's code writes.

    With `private`, other users also lose their access to all of `folder`, until `clean_up` gives it back.
    """
    scratch = folder.resolve() / f"{PREFIX}{uuid.uuid4().hex[:8]}"
    # By this link, the next command finds the folder if this one is killed. If it cannot be made, as in a read-only
    # home, only a command on the same study cleans up.
    link = _links_folder() / scratch.name
    with contextlib.suppress(OSError):
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(scratch)
    scratch.mkdir(mode=stat.S_IRWXU)
    mode = stat.S_IMODE(folder.stat().st_mode)
    owner = Owner(_this_process(), str(scratch), folder_mode=mode if private else None, link=str(link))
    save(scratch / OWNER, owner, durable=False)
    (scratch / JOURNAL).mkdir()
    (scratch / OTHERS).mkdir()
    if private:
        folder.chmod(mode & ~(stat.S_IRWXG | stat.S_IRWXO))
    return scratch


def scratch_in(folder: Path) -> Path | None:
    """Return the scratch folder inside a run's or a helper's folder, or None if it has none, as after cleaning up."""
    return next((path for path in folder.glob(f"{PREFIX}*") if not path.is_symlink()), None)


@contextlib.contextmanager
def helper_folder(parent: Path | None = None) -> Iterator[Path]:
    """Yield a private temporary folder for a helper process, with a scratch folder in it. Delete both afterwards."""
    folder = Path(tempfile.mkdtemp(prefix=HELPER_PREFIX, dir=parent)).absolute()
    try:
        create_scratch(folder)
        yield folder
    finally:
        _delete_helper_folder(folder)


def clean_up(run: RunFiles, known_secrets: Sequence[str] | None) -> None:
    """Delete a launch's scratch folder, and take the secrets out of what the user's code left in the run's folder.

    All that is discarded is listed in the file `run.discarded`. `known_secrets` is None if the launch's command was
    killed. Its secrets cannot be searched for then, so if it had any, everything that the user's code left is deleted.
    """
    scratch = scratch_in(run.folder)
    mode_to_restore = None  # It is set only if the launch had secrets, for which its folder was made private.
    discarded = []
    if scratch:
        owner = _owner_of(scratch)
        if owner:
            mode_to_restore = owner.folder_mode
        discarded = _journal_lines(scratch)
        _delete_diverted_writes(scratch)  # This comes before anything is written, since the disk may be full.

    had_secrets = mode_to_restore is not None
    if known_secrets:
        discarded += [f"{REMOVED_FOR_A_KEY} {path}" for path in _scrub_run(run, known_secrets)]
    elif known_secrets is None and had_secrets:
        # No file is listed by name, not even those in the journal, since a name may hold a key too.
        discarded = [f"{REMOVED_FOR_A_KEY} all that the killed launch left in its folder"]
        for path in _left_by_users_code(run):
            _delete(path)
    if discarded:
        _write_list(run.discarded, discarded, known_secrets or [])

    if mode_to_restore is not None:
        run.folder.chmod(mode_to_restore)
    if scratch:
        _delete_scratch(scratch)


def folders_of_writes(scratch: Path) -> list[Path]:
    """Return the folders with what a running launch has written: its own, and its layers on other file systems."""
    others = [listed for listed in _json_lines(scratch / OTHERS) if isinstance(listed, str)]
    return [scratch.parent, *(Path(Layer(root).files) for root in dict.fromkeys(others))]


def _delete_diverted_writes(scratch: Path) -> None:
    """Delete the writes that the guard diverted into a launch's scratch folders, on every file system."""
    layer = Layer(str(scratch))
    _delete(Path(layer.files))  # what the launch wrote
    _delete(Path(layer.marks))  # the guard's records of what the launch deleted or replaced
    delete_other_scratch(scratch)


def _write_list(path: Path, lines: Sequence[str], known_secrets: Sequence[str]) -> None:
    """Write lines to a file, with the secrets taken out. Do nothing if the file cannot be written."""
    text = "".join(f"{line}\n" for line in lines)
    with contextlib.suppress(OSError):
        write_atomically(path, secrets.clean_bytes(os.fsencode(text), known_secrets))


def delete_other_scratch(scratch: Path) -> None:
    """Delete the further scratch folders, on other file systems, that a launch's main scratch folder lists.

    Only those that this node can see are deleted.
    """
    if not _is_original(scratch):  # This is a copy of a study, and the folders belong to the original's launch.
        return
    for listed in _json_lines(scratch / OTHERS):
        if not isinstance(listed, str):
            continue
        # A study may come from somebody else, so the list is trusted only for real folders with the main one's name.
        path = Path(listed)
        if path.name == scratch.name and not path.is_symlink():
            _delete(path)


def clean_up_after_killed_commands() -> None:
    """Delete the scratch folders that this user's killed commands have left on this machine.

    Each scratch folder that is in use has a link in the user's cache. Old links that lead nowhere are deleted too.
    """
    for link in _links_folder().glob(f"{PREFIX}*"):
        with contextlib.suppress(OSError):
            scratch = link.readlink()
            owner = _owner_of(scratch)
            if owner and _has_died(owner.process):
                _clean_up_abandoned(scratch.parent)
            elif not scratch.exists() and _is_stale(link.lstat().st_mtime):  # A new link comes before its folder.
                link.unlink()


def _clean_up_abandoned(folder: Path) -> None:
    """Clean up the folder of a helper process or of a run, whose command was killed before it could do so."""
    if folder.name.startswith(HELPER_PREFIX):
        _delete_helper_folder(folder)
    else:
        clean_up(RunFiles(folder), known_secrets=None)


def _is_stale(unix_s: float) -> bool:
    """Return whether a moment is more than `STALE_S` ago."""
    return unix_s < time.time() - STALE_S


def clean_up_lost_launches(study: Study) -> None:
    """Delete the scratch folders of a study's launches whose command has died, on this machine or another."""
    lost_runs = {run.name for run in study.launches if _is_surely_lost(run)}
    for scratch in _scratch_folders_of(study):
        owner = _owner_of(scratch)
        if owner is None:
            continue
        if _runs_on_this_machine(owner.process):
            is_abandoned = _has_died(owner.process)
        else:  # Its process cannot be seen from here, so the study's record decides.
            is_abandoned = scratch.parent.name in lost_runs
        if is_abandoned:
            with contextlib.suppress(OSError):  # The study may be read-only.
                clean_up(RunFiles(scratch.parent), known_secrets=None)


def _scratch_folders_of(study: Study) -> Iterator[Path]:
    """Yield the scratch folders of a study's runs. Skip symbolic links, and folders that resolve outside the study."""
    for subfolder in FOLDERS_OF_RUNS:
        for scratch in study.folder.glob(f"{subfolder}/*/{PREFIX}*"):
            if not scratch.is_symlink() and scratch.resolve().is_relative_to(study.folder):
                yield scratch


def _links_folder() -> Path:
    """Return the folder with a link to each scratch folder that is in use."""
    return cache_dir() / "scratch"


def _this_process() -> Process:
    """Return the identity of this process."""
    status = proc.status_of(os.getpid())
    assert status
    return Process(
        host=socket.gethostname(),
        pid_namespace=Path("/proc/self/ns/pid").stat().st_ino,
        pid=os.getpid(),
        started_s=status.started_s,
    )


def _owner_of(scratch: Path) -> Owner | None:
    """Return the owner that a scratch folder names, or None if that cannot be read."""
    try:
        return load(scratch / OWNER, Owner)
    except RecordError:
        return None


def _is_original(scratch: Path) -> bool:
    """Return whether a scratch folder is still at the path where it was created, and so is not part of a copy.

    A study may be copied during a launch. Cleaning up the copy must not disturb that launch.
    """
    owner = _owner_of(scratch)
    return owner is not None and owner.scratch == str(scratch.resolve())


def _runs_on_this_machine(process: Process) -> bool:
    """Return whether a process belongs to this machine and this container."""
    current = _this_process()
    return (process.host, process.pid_namespace) == (current.host, current.pid_namespace)


def _has_died(process: Process) -> bool:
    """Return whether a process is known to be dead. For one on another machine that is not known, so return False."""
    if not _runs_on_this_machine(process):
        return False
    status = proc.status_of(process.pid)
    if status is None:
        return True
    id_was_reused = abs(status.started_s - process.started_s) > START_TOLERANCE_S
    return id_was_reused


def _is_surely_lost(run: Run) -> bool:
    """Return whether a launch is known to be lost, or has been silent for a day.

    One that has only been silent for a while may be suspended, or its clock may differ from ours.
    """
    if run.result.status != "lost":
        return False
    if run.result.reason == FELL_SILENT:
        return _is_stale(run.result.finished_unix_s)
    return True


def _left_by_users_code(run: RunFiles) -> list[Path]:
    """Return the files and folders that the user's code has left in a run's folder."""
    return [path for path in run.folder.iterdir() if path not in run.own_files and not path.name.startswith(PREFIX)]


def _scrub_run(run: RunFiles, known_secrets: Sequence[str]) -> list[Path]:
    """Take the secrets out of what the user's code left in a run's folder. Return the paths that had to be deleted."""
    deleted = []
    for path in _left_by_users_code(run):
        try:
            deleted += scrub(path, known_secrets)
        except FileNotFoundError:  # Another node is doing the same.
            continue
        except OSError:  # It could not be cleaned, so it may still hold a secret.
            _delete(path)
            deleted.append(path)
    return deleted


def _journal_lines(scratch: Path) -> list[str]:
    """Return a line of text for each change to a file that the guard diverted or skipped, sorted by path.

    The guard records each change in the scratch folder as a JSON list: what was done, and then the path.
    """
    changes = {tuple(change) for change in _json_lines(scratch / JOURNAL) if isinstance(change, list)}
    by_path = sorted(changes, key=lambda change: tuple(reversed(change)))  # Reversed, the path is compared first.
    return [" ".join(change) for change in by_path]


def _json_lines(folder: Path) -> Iterator[object]:
    """Yield the JSON value on each line of each file in a folder.

    A file is read up to its first line that is not JSON, since a SIGKILL may have cut that short.
    """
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
    """Delete a scratch folder, and the link to it in the user's cache.

    If the folder is part of a copied study, the link belongs to the original folder, and is kept.
    """
    owner = _owner_of(scratch)
    is_original = _is_original(scratch)
    _delete(scratch)
    if is_original and owner and owner.link:
        link = Path(owner.link)
        with contextlib.suppress(OSError):
            if link.readlink() == Path(owner.scratch):  # A study may come from somebody else, and name any file.
                link.unlink()


def _delete(path: Path) -> None:
    """Delete a file or a folder, even one that the script has made read-only. Links are never followed."""
    if path.is_symlink() or not path.is_dir():
        with contextlib.suppress(OSError):
            path.unlink()
        return
    shutil.rmtree(path, ignore_errors=True)
    with contextlib.suppress(OSError):  # If the folder is still there, it or a folder inside it is read-only.
        path.chmod(stat.S_IRWXU)
        for inner in list(path.iterdir()):
            _delete(inner)
        path.rmdir()
