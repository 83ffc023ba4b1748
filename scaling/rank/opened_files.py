"""Noting which text files a process opens while it starts, since they may hold its settings."""

import builtins
import contextlib
import functools
import io
import os
import pkgutil
from collections.abc import Callable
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
        self._absolute_paths: set[str] = set()
        # Other code may have replaced one of these and not the rest. In Python 3.10, pathlib has an `open` of its own.
        owners: list[Any] = [builtins, io, getattr(Path, "_accessor", None)]
        stand_ins: dict[int, _StandIn] = {}  # by the `id()` of what each stands in for
        self._replaced: list[tuple[Any, _StandIn]] = []
        for owner in filter(None, owners):
            stand_in = stand_ins.setdefault(id(owner.open), _StandIn(owner.open, self._note))
            self._replaced.append((owner, stand_in))
            owner.open = stand_in

    @property
    def paths(self) -> set[Path]:
        """Return the paths, with their links resolved. That is left until now, so that `open` stays quick."""
        return {Path(os.path.realpath(path)) for path in self._absolute_paths.copy()}

    def stop(self) -> None:
        """Put the earlier `open` back, unless other code has replaced ours meanwhile."""
        for owner, stand_in in self._replaced:
            if owner.open is stand_in:
                owner.open = stand_in.original

    def _note(self, file: Any) -> None:
        """Keep the path of a file that is being opened, if it may hold settings."""
        is_text = isinstance(file, str | os.PathLike) and str(file).endswith(SETTINGS + OTHER_TEXTS)
        if is_text and len(self._absolute_paths) < MAX_PATHS and "\0" not in str(file):
            with contextlib.suppress(FileNotFoundError):  # The working folder may be gone.
                self._absolute_paths.add(os.path.join(os.getcwd(), str(file)))  # noqa: PTH109, PTH118 (quicker)


class _StandIn:
    """Looks like `open`, and shows each file to `on_open` first. Like `open`, it does not become a class's method."""

    def __init__(self, original: Callable[..., Any], on_open: Callable[[Any], None]) -> None:
        functools.update_wrapper(self, original)
        self.original = original
        self._on_open = on_open

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        self._on_open(args[0] if args else kwargs.get("file"))
        return self.original(*args, **kwargs)

    def __repr__(self) -> str:
        return repr(self.original)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle as whatever `open` is in the process that loads it."""
        return pkgutil.resolve_name, ("builtins:open",)
