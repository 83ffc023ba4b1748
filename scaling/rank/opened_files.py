"""Noting which text files a process opens while it starts, since they may hold its settings."""

import builtins
import contextlib
import io
import os
from pathlib import Path
from typing import Any

SETTINGS = (".yaml", ".yml", ".toml", ".gin", ".cfg", ".ini", ".json")
# These may be settings, and may be data of which each rank reads its own part.
OTHER_TEXTS = (".json", ".json5", ".jsonc", ".jsonnet", ".hjson", ".conf", ".txt", ".xml", ".properties", ".args")
MAX_PATHS = 10_000  # A data set may have a text file for each sample.


class OpenedFiles:
    """Stands in for `open` from when it is made until `stop`, and keeps the paths of the text files that are opened.

    An audit hook could not be taken out again, and would slow each step.
    """

    def __init__(self) -> None:
        self.paths: set[Path] = set()
        self._open = io.open
        _set_open(self)

    def __call__(self, file: Any, *args: Any, **kwargs: Any) -> Any:
        """Open a file as `open` does, and note its path if it may hold settings."""
        is_text = isinstance(file, str | os.PathLike) and str(file).endswith(SETTINGS + OTHER_TEXTS)
        if is_text and len(self.paths) < MAX_PATHS:
            with contextlib.suppress(Exception):  # `open` has its own error for a bad path.
                self.paths.add(Path(file).resolve())
        return self._open(file, *args, **kwargs)

    def stop(self) -> None:
        """Put the earlier `open` back, unless other code has replaced ours meanwhile."""
        present: object = builtins.open
        if present is self:
            _set_open(self._open)


def _set_open(function: Any) -> None:
    """Make `function` the one with which `open`, `io.open` and pathlib open files."""
    builtins.open = io.open = function
    accessor = getattr(Path, "_accessor", None)  # In Python 3.10, pathlib keeps its own reference to `open` there.
    if accessor:
        accessor.open = function
