"""The files that make a model what it is: its code, and the settings that it reads by itself while it starts."""

import contextlib
import re
from collections.abc import Iterable
from pathlib import Path

from scaling.rank.opened_files import SETTINGS, OpenedFiles
from scaling.rank.peers import Peers
from scaling.record.code import code_hash, file_hashes
from scaling.record.spec import Spec

CHECKPOINT = re.compile(r"(?i)checkpoint|ckpt")  # The user's real job may be adding to these meanwhile.
MAX_BYTES = 1_000_000
MAX_OTHER_FILES = 100


class CodeWatch:
    """Hashes a model's code, with the text files that the model opens while it starts."""

    def __init__(self, spec: Spec, opened: OpenedFiles | None = None) -> None:
        """Begin to note the files that are opened, unless `opened` has been doing so already."""
        self._spec = spec
        self._opened = opened or OpenedFiles()
        self.files: list[str] = []  # The code and the settings that `hash` covers.
        self.hash = ""
        self.read_files: dict[str, str] = {}  # The hash of each other text file that the model read, by its path.

    def finish(self, code: Iterable[str | Path], peers: Peers) -> None:
        """Put the real `open` back, and hash the code and the files that were opened. Every rank must call it.

        Call it early, in case the user edits the files meanwhile. The ranks pool their settings files, since only one
        rank may have read some of them.
        """
        self._opened.stop()
        users_files: dict[Path, str] = {}
        for path in sorted(self._opened.paths):
            name = self._relative_name_of(path)
            if name:
                users_files[path] = name
        settings = [str(path) for path, name in users_files.items() if _is_surely_settings(name)]
        files = {str(path) for path in code}
        for settings_of_a_rank in peers.gather(settings):
            files.update(settings_of_a_rank)
        self.files = sorted(files)
        self.hash = code_hash(self._spec.model, self.files)
        other_inputs = self._other_inputs(users_files)
        self.read_files = file_hashes(str(path) for path in other_inputs[:MAX_OTHER_FILES])

    def _other_inputs(self, users_files: dict[Path, str]) -> list[Path]:
        """Return the opened input files that the code's hash does not cover, with those in the user's folder first.

        `users_files` maps each opened file in the user's folder to its relative path. A file outside that folder counts
        only if the model's arguments name it.
        """
        inside = []
        for path, name in users_files.items():
            is_hashed_with_code = _is_surely_settings(name)
            if not is_hashed_with_code and self._is_input(path, name):
                inside.append(path)
        opened_elsewhere = self._opened.paths - users_files.keys()
        outside = [path for path in opened_elsewhere if self._is_named_in_arguments(path)]
        return inside + sorted(outside)

    def _relative_name_of(self, path: Path) -> str | None:
        """Return a file's path within the working folder, or else within the folder of the model's factory.

        Return None for a file outside both, and for a hidden file, a library's file, a large one or an output.
        """
        factory_file = self._spec.model.location
        if path.is_relative_to(Path.cwd()):
            relative = path.relative_to(Path.cwd())
        elif Path(factory_file).is_absolute() and path.is_relative_to(Path(factory_file).parent):
            relative = path.relative_to(Path(factory_file).parent)
        else:
            return None
        is_hidden_or_installed = any(part.startswith(".") or part.endswith("-packages") for part in relative.parts)
        if is_hidden_or_installed or not self._is_small_and_old(path):
            return None
        return str(relative)

    def _is_named_in_arguments(self, path: Path) -> bool:
        """Return whether the model's arguments name this file, and it is a small input that predates the launch."""
        is_named = f"/{path.name}" in str(self._spec.model.args)
        return is_named and self._is_small_and_old(path) and self._is_input(path, path.name)

    def _is_small_and_old(self, path: Path) -> bool:
        """Return whether the file exists, is small enough to hash, and was last changed before the launch was made.

        A newer file is taken for an output of training.
        """
        with contextlib.suppress(OSError):
            status = path.stat()
            return status.st_size <= MAX_BYTES and status.st_mtime < self._spec.origin.created_unix_s
        return False

    def _is_input(self, path: Path, name: str) -> bool:
        """Return whether the file is only read: it is no checkpoint, and in no folder that launches may write to."""
        is_writable = any(path.is_relative_to(folder) for folder in self._spec.training.guard.writable)
        return not is_writable and not CHECKPOINT.search(name)


def _is_surely_settings(name: str) -> bool:
    """Return whether a file's name shows that it holds settings. JSON is often data, so it needs "conf" in its name."""
    if name.endswith(".json"):
        return "conf" in name.lower()
    return name.endswith(SETTINGS)
