"""The files that make a model what it is: its code, and the settings that it reads by itself while it starts."""

import builtins
import contextlib
import io
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from scaling.rank.peers import Peers
from scaling.record.code import code_hash
from scaling.record.spec import Spec

SETTINGS = (".yaml", ".yml", ".toml", ".gin", ".cfg", ".ini", ".json")
MOST_BYTES = 1_000_000


class CodeWatch:
    """It stands in for `open` until `finish`. An audit hook could not be taken out again, and would slow each step."""

    def __init__(self, spec: Spec) -> None:
        self._spec, self._open, self._opened = spec, io.open, set[Path]()
        self.files, self.hash = list[str](), ""
        builtins.open = io.open = self

    def __call__(self, file: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(file, str | os.PathLike) and str(file).endswith(SETTINGS):
            self._opened.add(Path(file).resolve())
        return self._open(file, *args, **kwargs)

    def finish(self, code: Iterable[str | Path], peers: Peers) -> None:
        """Early, in case the user edits the files meanwhile. Only one rank may have read some of them."""
        builtins.open = io.open = self._open
        settings = peers.gather([str(path) for path in self._opened if self._is_users_setting(path)])
        self.files = sorted({*map(str, code), *(path for paths in settings for path in paths)})
        self.hash = code_hash(self._spec.model, self.files)

    def _is_users_setting(self, path: Path) -> bool:
        """Not a library's, nor a cache or an output. JSON is data more often than not."""
        target = Path(self._spec.model.factory.rpartition(":")[0])
        roots = [Path.cwd(), *([target.parent] if target.is_absolute() else [])]
        inside = next((path.relative_to(root) for root in roots if path.is_relative_to(root)), None)
        if inside is None or any(part.startswith(".") or part.endswith("-packages") for part in inside.parts):
            return False
        with contextlib.suppress(OSError):
            status, is_data = path.stat(), path.suffix == ".json" and "conf" not in str(inside).lower()
            return not is_data and status.st_size <= MOST_BYTES and status.st_mtime < self._spec.origin.created_unix_s
        return False
