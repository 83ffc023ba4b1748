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
OTHERS = "others"
JOURNAL = "journal"
REFUSAL = "refusal"
MAX_JOURNAL_LINES = 1000  # of one process


class Layer:
    """Holds a launch's changes to one file system, in two trees that mirror the real paths.

    `files` has what the launch wrote. `marks` has a folder for each real folder that it changed, and in that a whiteout
    for each real entry that it deleted or replaced.
    """

    def __init__(self, root: str) -> None:
        self.root = root
        self.files = f"{root}/files"  # what the launch wrote
        self.marks = f"{root}/marks"  # markers for the folders that it changed and the entries that it deleted

    def whiteouts(self, folder: str) -> str:
        """Return the folder that holds a marker file (a whiteout) for each entry that was deleted from `folder`."""
        return f"{self.marks}{folder}/{PREFIX}whiteouts"


class Scratch:
    """The launch's scratch folders, as a guarded process uses them. `folder` is the main one."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.name = os.path.basename(folder)
        self.layer = Layer(folder)
        self.keeps_journal = True
        self._journalled: set[tuple[str, str]] = set()

    def visible_path(self, location: str) -> str:
        """Return the path by which the script knows a location on the disk.

        The launch's changed files are kept in a scratch folder, so `.../.scaling-ID/files/home/me/a` gives
        `/home/me/a`. A location outside the scratch folders is returned as it is.
        """
        layer_part = f"/{self.name}/files/"
        as_folder = f"{location}/"  # With this slash, `files` itself matches too.
        if layer_part not in as_folder:
            return location
        _, _, path_in_layer = as_folder.rpartition(layer_part)
        return "/" + path_in_layer.rstrip("/")

    def create_folder(self, root: str) -> None:
        """Make a further scratch folder at `root`, unless it exists.

        Its path is first recorded in the main scratch folder, so that the launcher finds it even after a SIGKILL.
        """
        if disk.exists(root):
            return
        launch_has_ended = not disk.exists(f"{self.folder}/{OTHERS}")
        if launch_has_ended:  # Nothing would delete a new folder.
            raise disk.error(errno.EROFS, root)
        disk.append_line(f"{self.folder}/{OTHERS}/{_process_name()}", json.dumps(root))
        with contextlib.suppress(FileExistsError):
            posix.mkdir(root, 0o700)

    def add_to_journal(self, action: str, path: str) -> None:
        """Record a change, such as "wrote" or "deleted", in the journal. Repeats are left out.

        After the launch, the journal tells the user which of its changes were discarded.
        """
        if not self.keeps_journal:
            return
        is_repeat = (action, path) in self._journalled
        is_full = len(self._journalled) >= MAX_JOURNAL_LINES
        if is_repeat or is_full:
            return
        self._journalled.add((action, path))
        with contextlib.suppress(OSError):  # On a full disk, the script's own write is the one to fail.
            disk.append_line(f"{self.folder}/{JOURNAL}/{_process_name()}", json.dumps([action, path]))

    def stop_launch(self, reason: str) -> NoReturn:
        """Record and print the reason, and end this process at once. The launcher then ends the other processes.

        It raises no exception, since the script might catch that and carry on.
        """
        with contextlib.suppress(OSError, ValueError):
            disk.append_line(f"{self.folder}/{REFUSAL}", reason)
            sys.stdout.flush()
            print(reason, file=sys.stderr, flush=True)
        os._exit(1)


def _process_name() -> str:
    """Return a name for this process that no process on another node has."""
    return f"{os.uname().nodename}-{os.getpid()}"
