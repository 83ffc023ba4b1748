"""Imports, which read and write past `open`: they find the launch's own code, and add nothing to the user's folders."""

import functools
import importlib.machinery
import io
import os
import sys
from collections.abc import Callable
from typing import Any

from scaling.guard import hooks
from scaling.guard.view import Origin, View


def install(view: View) -> None:
    loader = importlib.machinery.SourceFileLoader
    hooks.wrap(loader, "set_data", functools.partial(_write_bytecode, view))
    for name in ("get_data", "path_stats"):
        hooks.wrap(loader, name, lambda read, self, path: read(self, _location(view, path)))
    hooks.wrap(io, "open_code", lambda read, path: read(_location(view, path)))
    sys.meta_path.append(_OwnModules(view))


def _location(view: View, path: Any) -> Any:
    text = os.fsdecode(path)
    return path if view.is_untouched(text) else view.location_to_read(text)


def _write_bytecode(
    view: View, write: Callable[..., None], /, loader: Any, path: str, *args: Any, **kwargs: Any
) -> None:
    is_installed = "-packages/" in path or path.startswith(os.path.dirname(os.__file__))
    if is_installed or view.policy.is_shared(os.path.realpath(path)):
        write(loader, path, *args, **kwargs)


class _OwnModules:
    """Finds the modules that the launch has written, once the usual finders have failed."""

    def __init__(self, view: View) -> None:
        self._view = view

    def find_spec(self, name: str, path: Any, target: Any = None) -> importlib.machinery.ModuleSpec | None:
        last_name = name.rpartition(".")[2]
        for folder in sys.path if path is None else path:
            for candidate in (f"{last_name}.py", last_name):
                try:
                    entry = self._view.find(os.path.join(folder, candidate), follow=True)
                except OSError:
                    continue
                if entry.status and entry.origin is Origin.OWN:
                    finder = importlib.machinery.PathFinder
                    finder.invalidate_caches()
                    return finder.find_spec(name, [os.path.dirname(entry.location)], target)
        return None
