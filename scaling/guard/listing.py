"""What `os.scandir` returns for a folder that the launch has changed."""

import os
import stat
from collections.abc import Callable, Iterable
from typing import Any


class DirEntry:
    """As `os.DirEntry`, which only the system can make. Its questions go to the launch's view."""

    def __init__(self, folder: Any, name: Any) -> None:
        self.name = name
        self._descriptor = folder if isinstance(folder, int) else None
        self.path = name if isinstance(folder, int) else os.path.join(folder, name)
        self._status: os.stat_result | None = None  # of the entry itself. The system's own class keeps it too

    def __fspath__(self) -> Any:
        return self.path

    def __repr__(self) -> str:
        return f"<DirEntry {self.name!r}>"

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        if self._status is None:
            self._status = os.lstat(self.path, dir_fd=self._descriptor)
        if follow_symlinks and stat.S_ISLNK(self._status.st_mode):
            return os.stat(self.path, dir_fd=self._descriptor)
        return self._status

    def inode(self) -> int:
        return self.stat(follow_symlinks=False).st_ino

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return self._is(stat.S_ISDIR, follow_symlinks)

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return self._is(stat.S_ISREG, follow_symlinks)

    def is_symlink(self) -> bool:
        return self._is(stat.S_ISLNK, False)

    def is_junction(self) -> bool:
        return False

    def _is(self, kind: Callable[[int], bool], follow_symlinks: bool) -> bool:
        try:
            return kind(self.stat(follow_symlinks=follow_symlinks).st_mode)
        except FileNotFoundError:
            return False


class Listing:
    """An iterator over entries, which is also a context manager."""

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
