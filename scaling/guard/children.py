"""The processes that a launch starts: a Python is guarded whatever environment it is given."""

import functools
import os
from collections.abc import Callable
from typing import Any

from scaling.guard import hooks, shell
from scaling.guard.hooks import Parameter
from scaling.guard.settings import Settings
from scaling.guard.view import Origin, View

# Of Popen.__init__.
COMMAND = Parameter(1, "args")
FOLDER = Parameter(10, "cwd")
ENVIRONMENT = Parameter(11, "env")


def install(view: View, settings: Settings) -> None:
    os.environ["GIT_OPTIONAL_LOCKS"] = "0"  # or `git status` would rewrite the repository's index
    hooks.wrap(os, "system", _system)
    hooks.wrap_when_imported("subprocess", "Popen.__init__", functools.partial(_start, view, settings))


def _system(system: Callable[..., int], /, command: Any) -> int:
    return 0 if _made_folders(os.fsdecode(command), "") else system(command)


def _start(view: View, settings: Settings, start: Callable[..., None], /, *args: Any, **kwargs: Any) -> None:
    given = ENVIRONMENT.value(args, kwargs)
    environment = os.environ if given is None else {os.fsdecode(name): os.fsdecode(given[name]) for name in given}
    new_args, kwargs = ENVIRONMENT.set(args, kwargs, settings.added_to(environment))
    folder = os.fsdecode(FOLDER.value(args, kwargs) or "")
    if folder:
        new_args, kwargs = FOLDER.set(new_args, kwargs, view.location_to_read(folder))
    command = COMMAND.value(args, kwargs)
    if isinstance(command, list | tuple):
        command = _with_own_script(view, shell.words_of(command), folder)
    if isinstance(command, str | list) and _made_folders(command, folder):
        command = "true"
    new_args, kwargs = COMMAND.set(new_args, kwargs, command)
    start(*new_args, **kwargs)


def _made_folders(command: str | list[str], folder: str) -> bool:
    """Carry out a plain `mkdir -p` here, where it is diverted. Return whether the command was one."""
    folders = shell.folders_to_make(command)
    for path in folders:
        os.makedirs(os.path.join(folder, path), exist_ok=True)
    return bool(folders)


def _with_own_script(view: View, words: list[str], folder: str) -> list[str]:
    """Python opens its script before it loads the guard, so one that the launch wrote is named by its location."""
    if len(words) < 2 or not shell.is_python(words[0]) or not words[1].endswith(".py"):
        return words
    path = os.path.join(folder, words[1])
    if not os.path.exists(path) or view.find(path, follow=True).origin in (Origin.REAL, Origin.SHARED):
        return words
    return [words[0], view.location_to_read(path), *words[2:]]
