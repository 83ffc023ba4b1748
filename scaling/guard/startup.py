"""Putting the guard into this process, and passing it on to the Python processes that this one starts."""

import functools
import importlib.machinery
import os
import sys
from collections.abc import Callable
from typing import Any

from scaling.guard import backstop, calls, hooks, native, remote, trackers
from scaling.guard.hooks import Parameter
from scaling.guard.overlay import Overlay
from scaling.guard.policy import Policy, temporary_folders
from scaling.guard.scratch import Scratch
from scaling.guard.settings import Settings, settings_from_environment
from scaling.guard.view import Origin, View

CHILD_FOLDER, CHILD_ENVIRONMENT = Parameter(10, "cwd"), Parameter(11, "env")  # of Popen.__init__


def install() -> None:
    """Guard this process, if its environment says so and that has not been done."""
    settings = settings_from_environment()
    if settings is None or isinstance(os.open, calls.Replacement):
        return
    scratch, policy = Scratch(settings.scratch), Policy(settings)
    view = View(scratch, policy, settings.hidden)
    policy.is_shared("/")  # It resolves its folders now, while `os` is still the system's.
    overlay = Overlay(view)
    calls.install(overlay)
    native.install(overlay)
    backstop.install(view)
    if not settings.uploads:
        trackers.install(scratch)
        remote.install(scratch)
    hooks.wrap(os, "putenv", functools.partial(_set_variable, policy))
    hooks.wrap(importlib.machinery.SourceFileLoader, "set_data", functools.partial(_write_bytecode, view))
    hooks.wrap_when_imported("tempfile", "_sanitize_params", functools.partial(_temporary_name, scratch))
    hooks.wrap_when_imported("subprocess", "Popen.__init__", functools.partial(_start_child, settings, view))
    sys.meta_path.append(_OwnModules(view))


def _set_variable(policy: Policy, putenv: Callable[..., None], /, name: Any, value: Any) -> None:
    putenv(name, value)
    policy.notice(os.fsdecode(name))


def _write_bytecode(
    view: View, write: Callable[..., None], /, loader: Any, path: str, *args: Any, **kwargs: Any
) -> None:
    """An import adds `__pycache__` to installed packages, and not to the user's folders."""
    is_installed = "-packages/" in path or path.startswith(os.path.dirname(os.__file__))
    if is_installed or view.policy.is_shared(os.path.realpath(path)):
        write(loader, path, *args, **kwargs)


def _temporary_name(scratch: Scratch, sanitize: Callable[..., Any], /, *args: Any) -> Any:
    """Have `tempfile` make its files in a scratch folder, where native code and other programs can use them too.

    The temporary folders themselves are guarded, since people keep checkpoints and data sets there.
    """
    prefix, suffix, folder, kind = sanitize(*args)
    given = os.path.realpath(os.fsdecode(folder))
    if given in map(os.path.realpath, temporary_folders()):
        scratch.claim(f"{given}/{scratch.name}")
        folder = os.path.join(folder, scratch.name if kind is str else os.fsencode(scratch.name))
    return prefix, suffix, folder, kind


def _start_child(settings: Settings, view: View, start: Callable[..., None], /, *args: Any, **kwargs: Any) -> None:
    """A child is guarded whatever environment it is given, and may start in a folder that the launch has made."""
    given = CHILD_ENVIRONMENT.value(args, kwargs)
    environment = os.environ if given is None else {os.fsdecode(key): os.fsdecode(given[key]) for key in given}
    new_args, kwargs = CHILD_ENVIRONMENT.set(args, kwargs, settings.added_to(environment))
    if folder := CHILD_FOLDER.value(new_args, kwargs):
        location = view.find(os.fsdecode(folder), follow=True).location
        new_args, kwargs = CHILD_FOLDER.set(new_args, kwargs, location)
    start(*new_args, **kwargs)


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
