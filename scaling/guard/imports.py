"""Guarding imports, which read and write files without `open`.

An import finds the code that the launch has written, and adds no bytecode to the user's folders.
"""

import functools
import importlib.machinery
import io
import os
import sys
from collections.abc import Callable
from typing import Any

from scaling.guard import hooks
from scaling.guard.entries import PathOrigin
from scaling.guard.view import View


def install(view: View) -> None:
    """Make imports find the code that the launch has written, and keep their bytecode out of the user's folders."""
    loader = importlib.machinery.SourceFileLoader
    hooks.wrap(loader, "set_data", functools.partial(_write_bytecode, view))
    for name in ("get_data", "path_stats"):
        hooks.wrap(loader, name, functools.partial(_read_with_loader, view))
    hooks.wrap(io, "open_code", functools.partial(_open_code, view))
    sys.meta_path.append(_LayerModuleFinder(view))


def _read_with_loader(view: View, read: Callable[..., Any], /, loader: Any, path: Any) -> Any:
    """Call a reading method of an import loader on the file that the launch sees at the path."""
    return read(loader, _location(view, path))


def _open_code(view: View, open_code: Callable[..., Any], /, path: Any) -> Any:
    """Call `io.open_code` on the file that the launch sees at the path."""
    return open_code(_location(view, path))


def _location(view: View, path: Any) -> Any:
    """Return where on the disk to read the file that the launch sees at the path."""
    text = os.fsdecode(path)
    if view.is_untouched(text):
        return path
    return view.location_to_read(text)


def _write_bytecode(
    view: View, write: Callable[..., None], /, loader: Any, path: str, *args: Any, **kwargs: Any
) -> None:
    """Let an import write its .pyc file, unless that would go into one of the user's own folders.

    It is written for an installed package, for the standard library, for the hook, and under a shared path such as a
    cache.
    """
    standard_library = os.path.dirname(os.__file__)
    is_installed = "-packages/" in path or path.startswith((standard_library, view.policy.hook))
    if is_installed or view.policy.is_shared(os.path.realpath(path)):
        write(loader, path, *args, **kwargs)


class _LayerModuleFinder:
    """An import finder for the modules that the launch has written to a layer. It is asked after the usual ones."""

    def __init__(self, view: View) -> None:
        self._view = view

    def find_spec(self, name: str, path: Any, target: Any = None) -> importlib.machinery.ModuleSpec | None:
        """Return the spec of a module or a package that the launch has written, or None if it wrote none of this name.

        Such a file is only in the layer, the launch's scratch folder, where Python's usual finders do not look.
        """
        last_name = name.rpartition(".")[2]
        search_path = sys.path if path is None else path
        for folder in search_path:
            for candidate in (f"{last_name}.py", last_name):
                try:
                    entry = self._view.find(os.path.join(folder, candidate), follow=True)
                except OSError:
                    continue
                if entry.status and entry.origin is PathOrigin.LAYER:
                    finder = importlib.machinery.PathFinder
                    finder.invalidate_caches()
                    return finder.find_spec(name, [os.path.dirname(entry.location)], target)
        return None
