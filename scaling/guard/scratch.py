"""A launch's scratch folders. The guard fills them, and the launcher reads and deletes them.

    RUN/.scaling-ID/        the main one
        files/ marks/       the layer of its file system: see `Layer`
        others/             a file with the path of each further scratch folder
        journal/            a file for each process, with what it changed
        refusal             why the guard stopped the launch

Any other file system that the launch writes to gets a folder of the same name, with a layer or with temporary files.
"""

import contextlib
import errno
import json
import os
import posix
import sys
from typing import NoReturn

from scaling.guard import disk

PREFIX = ".scaling-"
OTHERS, JOURNAL, REFUSAL = "others", "journal", "refusal"
MAX_JOURNAL_LINES = 1000  # of one process


class Layer:
    """Holds a launch's changes to one file system, in two trees that mirror the real paths.

    `files` has what the launch wrote. `marks` has a folder for each real folder that it changed, and in that a whiteout
    for each real entry that it deleted or replaced.
    """

    def __init__(self, root: str) -> None:
        self.root = root
        self.files = f"{root}/files"
        self.marks = f"{root}/marks"

    def whiteouts(self, folder: str) -> str:
        """Return the folder with the whiteouts of a real folder's entries."""
        return f"{self.marks}{folder}/{PREFIX}whiteouts"


class Scratch:
    """A guarded process's side of the scratch folders."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.name = os.path.basename(folder)
        self.layer = Layer(folder)
        self.keeps_journal = True
        self._noted: set[tuple[str, str]] = set()

    def seen_as(self, location: str) -> str:
        """Return the path under which the launch knows a place on the disk."""
        _, in_layer, path = f"{location}/".rpartition(f"/{self.name}/files/")
        return "/" + path.rstrip("/") if in_layer else location

    def claim(self, root: str) -> None:
        """Make a scratch folder. It is listed first, so that it is found even after a SIGKILL."""
        if disk.exists(root):
            return
        if not disk.exists(f"{self.folder}/{OTHERS}"):  # This process has outlived its launch.
            raise disk.error(errno.EROFS, root)
        disk.append_line(f"{self.folder}/{OTHERS}/{_process_name()}", json.dumps(root))
        with contextlib.suppress(FileExistsError):
            posix.mkdir(root, 0o700)

    def note(self, action: str, path: str) -> None:
        """Add a change to the journal, once."""
        if not self.keeps_journal or (action, path) in self._noted or len(self._noted) >= MAX_JOURNAL_LINES:
            return
        self._noted.add((action, path))
        with contextlib.suppress(OSError):  # On a full disk, the script's own write is the one to fail.
            disk.append_line(f"{self.folder}/{JOURNAL}/{_process_name()}", json.dumps([action, path]))

    def stop_launch(self, reason: str) -> NoReturn:
        """End this process at once, and have the launcher end the others. A script might catch an exception."""
        with contextlib.suppress(OSError, ValueError):
            disk.append_line(f"{self.folder}/{REFUSAL}", reason)
            sys.stdout.flush()
            print(reason, file=sys.stderr, flush=True)
        os._exit(1)


def _process_name() -> str:
    return f"{os.uname().nodename}-{os.getpid()}"
