"""The processes that a launch starts: a Python is guarded whatever environment it is given."""

import functools
import os
from collections.abc import Callable, Mapping
from typing import Any

from scaling.guard import hooks, shell
from scaling.guard.entries import PathOrigin
from scaling.guard.hooks import Parameter
from scaling.guard.settings import Settings
from scaling.guard.view import View

# Parameters of Popen.__init__.
COMMAND = Parameter(1, "args")
FOLDER = Parameter(10, "cwd")
ENVIRONMENT = Parameter(11, "env")


def install(view: View, settings: Settings) -> None:
    """Wrap `os.system` and `subprocess.Popen`, so that child processes start under the guard."""
    os.environ["GIT_OPTIONAL_LOCKS"] = "0"  # Otherwise `git status` would rewrite the repository's index
    hooks.wrap(os, "system", functools.partial(_system, settings))
    hooks.wrap_when_imported("subprocess", "Popen.__init__", functools.partial(_start_process, view, settings))


def _system(settings: Settings, system: Callable[..., int], /, command: Any) -> int:
    """Call `os.system` with the guard's variables set, so that any Python that it starts is guarded too.

    A plain `mkdir -p` is done in Python instead, where the guard can divert it to the launch's scratch folder.
    """
    if _run_if_mkdir(os.fsdecode(command), folder=""):
        return 0
    os.environ.update(settings.added_to(os.environ))  # The script may have replaced PYTHONPATH.
    return system(command)


def _start_process(view: View, settings: Settings, start: Callable[..., None], /, *args: Any, **kwargs: Any) -> None:
    """Call `Popen.__init__` with its arguments changed so that the child runs under the guard.

    The environment gets the guard's settings. The working folder and a Python script are looked up in the launch's view
    of the files. A plain `mkdir -p` is done in this process instead.
    """
    given_environment = ENVIRONMENT.value(args, kwargs)
    environment: Mapping[str, str] = os.environ
    if given_environment is not None:
        environment = {os.fsdecode(name): os.fsdecode(given_environment[name]) for name in given_environment}
    new_args, kwargs = ENVIRONMENT.set(args, kwargs, settings.added_to(environment))

    folder = os.fsdecode(FOLDER.value(args, kwargs) or "")
    if folder:
        new_args, kwargs = FOLDER.set(new_args, kwargs, view.location_to_read(folder))

    command = COMMAND.value(args, kwargs)
    if isinstance(command, list | tuple):
        command = _with_script_location(view, shell.words_of(command), folder)
    if isinstance(command, str | list) and _run_if_mkdir(command, folder):
        command = "true"  # The work is done, but the caller still expects a process that succeeds.
    new_args, kwargs = COMMAND.set(new_args, kwargs, command)
    start(*new_args, **kwargs)


def _run_if_mkdir(command: str | list[str], folder: str) -> bool:
    """If the command is a plain `mkdir -p`, make its folders in Python and return True. Otherwise return False.

    The guard can divert Python's writes to a scratch folder, but not another program's. Relative paths start at
    `folder`.
    """
    folders = shell.folders_to_make(command)
    for path in folders:
        os.makedirs(os.path.join(folder, path), exist_ok=True)
    return bool(folders)


def _with_script_location(view: View, words: list[str], folder: str) -> list[str]:
    """Return a command `python SCRIPT.py ...` with the script's location on the disk, if the launch wrote or moved it.

    Python opens its script without the guard, so it would not find such a file. Any other command is returned as it is.
    """
    if len(words) < 2:
        return words
    program, script, *arguments = words
    if not shell.is_python(program) or not script.endswith(".py"):
        return words
    path = os.path.join(folder, script)
    if not os.path.exists(path):
        return words
    is_at_its_own_path = view.find(path, follow=True).origin in (PathOrigin.REAL, PathOrigin.SHARED)
    if is_at_its_own_path:
        return words
    return [program, view.location_to_read(path), *arguments]
