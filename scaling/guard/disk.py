"""File calls that see the disk as it really is. They use `posix`, whose functions the guard does not replace."""

import _io
import contextlib
import os
import posix

CHUNK_BYTES = 16 * 2**20


def exists(path: str) -> bool:
    """Return whether there is such a file or folder. It is the cheapest way to ask."""
    return posix.access(path, os.F_OK)


def lstat(path: str) -> os.stat_result | None:
    """Return the status of a path without following a link, or None if there is nothing."""
    try:
        return posix.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None


def names_in(folder: str) -> list[str]:
    """Return the names in a folder, or an empty list if there is no such folder."""
    try:
        return posix.listdir(folder)
    except (FileNotFoundError, NotADirectoryError):
        return []


def make_folders(path: str, mode: int = 0o777) -> None:
    """Make a folder and its parents. Other processes may be doing the same."""
    if exists(path):
        return
    make_folders(os.path.dirname(path), mode)
    with contextlib.suppress(FileExistsError):
        posix.mkdir(path, mode)


def create(path: str, mode: int = 0o600) -> None:
    """Make an empty file, unless there is one."""
    posix.close(posix.open(path, os.O_CREAT | os.O_WRONLY, mode))


def append_line(path: str, line: str) -> None:
    """Add a line to a text file."""
    descriptor = posix.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    try:
        posix.write(descriptor, os.fsencode(line) + b"\n")
    finally:
        posix.close(descriptor)


def copy_file(source: str, target: str) -> None:
    """Copy a file with its permissions and times."""
    with _io.open(source, "rb") as reading, _io.open(target, "wb") as writing:
        while chunk := reading.read(CHUNK_BYTES):
            writing.write(chunk)
    status = posix.stat(source)
    posix.chmod(target, status.st_mode)
    posix.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns))


def error(number: int, path: str) -> OSError:
    """Return the exception that the system would raise for an errno, such as FileNotFoundError for ENOENT."""
    return OSError(number, os.strerror(number), path)
