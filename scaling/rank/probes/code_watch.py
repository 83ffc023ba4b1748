"""The files that make a model what it is: its code, and the settings that it reads by itself while it starts."""

import builtins
import contextlib
import io
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from scaling.rank.peers import Peers
from scaling.record.code import code_hash, file_hashes
from scaling.record.spec import Spec

SETTINGS = (".yaml", ".yml", ".toml", ".gin", ".cfg", ".ini", ".json")
# These may be settings, and may be data of which each rank reads its own part.
OTHER_TEXTS = (".json", ".json5", ".jsonc", ".jsonnet", ".hjson", ".conf", ".txt", ".xml", ".properties", ".args")
CHECKPOINT = re.compile(r"(?i)checkpoint|ckpt")  # The user's real job may be adding to these meanwhile.
MAX_BYTES = 1_000_000
MAX_OTHER_FILES = 100


class CodeWatch:
    """It stands in for `open` until `finish`. An audit hook could not be taken out again, and would slow each step."""

    def __init__(self, spec: Spec) -> None:
        self._spec, self._open, self._opened = spec, io.open, set[Path]()
        self.files: list[str] = []  # those behind `hash`
        self.hash = ""
        self.read_files: dict[str, str] = {}
        builtins.open = io.open = self

    def __call__(self, file: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(file, str | os.PathLike) and str(file).endswith(SETTINGS + OTHER_TEXTS):
            self._opened.add(Path(file).resolve())
        return self._open(file, *args, **kwargs)

    def finish(self, code: Iterable[str | Path], peers: Peers) -> None:
        """Early, in case the user edits the files meanwhile. Only one rank may have read some of them."""
        builtins.open = io.open = self._open
        names = {path: name for path in sorted(self._opened) if (name := self._users_name_of(path))}
        own_settings = [str(path) for path, name in names.items() if _is_surely_settings(name)]
        settings = peers.gather(own_settings)
        self.files = sorted({*map(str, code), *(path for paths in settings for path in paths)})
        self.hash = code_hash(self._spec.model, self.files)
        others = [path for path, name in names.items() if not _is_surely_settings(name) and self._is_input(path, name)]
        others += sorted(path for path in self._opened - names.keys() if self._is_named_in_arguments(path))
        self.read_files = file_hashes(map(str, others[:MAX_OTHER_FILES]))

    def _users_name_of(self, path: Path) -> str | None:
        """Return the path within the user's folder. Return None for a library's file, a large one or an output."""
        target = Path(self._spec.model.factory.rpartition(":")[0])
        roots = [Path.cwd(), *([target.parent] if target.is_absolute() else [])]
        inside = next((path.relative_to(root) for root in roots if path.is_relative_to(root)), None)
        if inside is None or any(part.startswith(".") or part.endswith("-packages") for part in inside.parts):
            return None
        return str(inside) if self._is_small_and_old(path) else None

    def _is_named_in_arguments(self, path: Path) -> bool:
        """Return whether it is a small file from before the launch that the arguments name, wherever it lies."""
        is_named = f"/{path.name}" in str(self._spec.model.args)
        return is_named and self._is_small_and_old(path) and self._is_input(path, path.name)

    def _is_small_and_old(self, path: Path) -> bool:
        with contextlib.suppress(OSError):
            status = path.stat()
            return status.st_size <= MAX_BYTES and status.st_mtime < self._spec.origin.created_unix_s
        return False

    def _is_input(self, path: Path, name: str) -> bool:
        """Return False for a file that launches, or the user's real job, may be changing."""
        is_writable = any(path.is_relative_to(folder) for folder in self._spec.training.guard.writable)
        return not is_writable and not CHECKPOINT.search(name)


def _is_surely_settings(name: str) -> bool:
    """JSON is data more often than not."""
    if name.endswith(".json"):
        return "conf" in name.lower()
    return name.endswith(SETTINGS)
