"""What `os.scandir` returns for a folder that the launch has changed."""

import os
import stat
from collections.abc import Callable, Iterable
from typing import Any


class DirEntry:
    """A stand-in for `os.DirEntry`, which only the system can make. It answers through the guarded `os.stat`."""

    def __init__(self, folder: Any, name: Any) -> None:
        self.name = name
        self._descriptor: int | None = None
        # For a folder given as a descriptor, `os.scandir` gives paths that are relative to it.
        if isinstance(folder, int):
            self._descriptor = folder
            self.path = name
        else:
            self.path = os.path.join(folder, name)
        self._status: os.stat_result | None = None  # the cached result of `lstat`, as in `os.DirEntry`

    def __fspath__(self) -> Any:
        return self.path

    def __repr__(self) -> str:
        return f"<DirEntry {self.name!r}>"

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        """Return the status of the entry, or that of its target if it is a link to follow."""
        if self._status is None:
            self._status = os.lstat(self.path, dir_fd=self._descriptor)
        if follow_symlinks and stat.S_ISLNK(self._status.st_mode):
            return os.stat(self.path, dir_fd=self._descriptor)
        return self._status

    def inode(self) -> int:
        return self.stat(follow_symlinks=False).st_ino

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return self._has_type(stat.S_ISDIR, follow_symlinks)

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return self._has_type(stat.S_ISREG, follow_symlinks)

    def is_symlink(self) -> bool:
        return self._has_type(stat.S_ISLNK, follow_symlinks=False)

    def is_junction(self) -> bool:
        return False

    def _has_type(self, is_type: Callable[[int], bool], follow_symlinks: bool) -> bool:
        """Return whether the entry's mode passes a test such as `stat.S_ISDIR`. Return False if it does not exist."""
        try:
            return is_type(self.stat(follow_symlinks=follow_symlinks).st_mode)
        except FileNotFoundError:
            return False


class Listing:
    """A stand-in for the result of `os.scandir`: an iterator over entries, which is also a context manager."""

    def __init__(self, entries: Iterable[DirEntry]) -> None:
        self._entries = iter(entries)

    def __iter__(self) -> "Listing":
        return self

    def __next__(self) -> DirEntry:
        return next(self._entries)

    def __enter__(self) -> "Listing":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._entries = iter(())
