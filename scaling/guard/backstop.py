"""The last line of defence: an audit hook that stops the launch before a write that would get past the overlay."""

import os
import shlex
import sys
from typing import Any

from scaling.guard import shell
from scaling.guard.entries import PathOrigin
from scaling.guard.overlay import WRITE_FLAGS
from scaling.guard.remote import stop_before_upload
from scaling.guard.view import View

# By audit event: the positions, among its arguments, of the paths that it changes.
FILE_EVENTS = {
    **dict.fromkeys(("open", "os.remove", "os.rmdir", "os.mkdir", "os.truncate", "sqlite3.connect"), (0,)),
    **dict.fromkeys(("os.chmod", "os.chown", "os.utime", "os.setxattr", "os.removexattr"), (0,)),
    **dict.fromkeys(("os.rename", "os.link"), (0, 1)),
    "os.symlink": (1,),
}
OPEN_FLAGS_POSITION = 2  # The arguments of the event `open` are the path, the mode and the flags.
PROGRAM_EVENTS = ("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn")
EVENTS = frozenset((*FILE_EVENTS, *PROGRAM_EVENTS))
# The guard's own calls are diverted already. Imports write only the bytecode that `imports` lets through.
TRUSTED_MODULES = (f"{__package__}.", "importlib._bootstrap_external", "_frozen_importlib_external")
WAY_OUT = "Do that in Python, point it at {run_dir}, or let launches change it with guard.writable."


def install(view: View) -> None:
    """Add an audit hook that checks each program that is started, and each file change that the guard did not make.

    This is the last line of defence: it stops the launch before a write that was not diverted to a scratch folder.
    """

    def audit(event: str, args: tuple[Any, ...]) -> None:
        """Check one audit event, and stop the launch if it would change the user's files."""
        if event not in EVENTS:
            return
        if event == "open" and not args[OPEN_FLAGS_POSITION] & WRITE_FLAGS:  # It only reads.
            return
        if event in PROGRAM_EVENTS:
            _check_program(view, event, args)
            return
        calling_module = str(sys._getframe(1).f_globals.get("__name__"))
        if not calling_module.startswith(TRUSTED_MODULES):
            _check_file_call(view, event, args)

    sys.addaudithook(audit)


def _check_file_call(view: View, event: str, args: tuple[Any, ...]) -> None:
    """Stop the launch if the file call that an audit event reports would change one of the user's files."""
    for position in FILE_EVENTS[event]:
        if isinstance(args[position], int):  # an open file
            continue
        path = os.fsdecode(args[position])
        is_file = path not in ("", ":memory:")  # SQLite has these names for a database without a file.
        if is_file and _would_reach_users_files(view, path):
            view.scratch.stop_launch(
                f"The launch was stopped before it could change {os.path.abspath(path)}, in a way that cannot be "
                f"diverted ({event}). Point it at {{run_dir}}, or let launches change it with guard.writable."
            )


def _check_program(view: View, event: str, args: tuple[Any, ...]) -> None:
    """Stop the launch if the program that an audit event reports would get past the guard.

    That is a Python that would not load the guard, a tool that would change guarded files, or a forbidden upload.
    """
    words, folder = _command_and_folder(event, args)
    is_inline_code = words[1:2] == ["-c"]  # as in `sh -c LINE`, where the line alone is what the user wrote
    command = words[-1] if is_inline_code else shlex.join(words)
    if shell.starts_unguarded_python(words, view.policy.hook):
        view.scratch.stop_launch(
            f"The launch was stopped before `{command:.200}`, since a Python that it starts would not be guarded. "
            "Leave out -I, -E and -S, and keep $PYTHONPATH in its environment."
        )
    if folder:  # It may be inside a scratch folder. Take the path by which the script knows it.
        folder = view.scratch.visible_path(folder)
    for path in shell.changed_paths(words, os.path.abspath(folder)):
        if shell.REMOTE_PATH.match(path):
            if not view.policy.allows_uploads:
                stop_before_upload(view.scratch, f"{path} (with `{command:.200}`)")
        elif _would_reach_users_files(view, path):
            view.scratch.stop_launch(
                f"The launch was stopped before `{command:.200}` could change {os.path.normpath(path)}. Only Python's "
                f"writes can be diverted. {WAY_OUT}"
            )


def _command_and_folder(event: str, args: tuple[Any, ...]) -> tuple[list[str], str]:
    """Return the words of the command that an audit event starts, and its working folder, or "" for the current one."""
    if event == "os.system":
        line = args[0]
        return ["sh", "-c", os.fsdecode(line)], ""
    _executable, command = args[:2]
    if event == "subprocess.Popen":  # Its arguments are the executable, the command, the folder and the environment.
        folder = args[2] or ""
        return shell.words_of(command), os.fsdecode(folder)
    return shell.words_of(command), ""


def _would_reach_users_files(view: View, path: str) -> bool:
    """Return whether a write to the path, or into it, would reach the user's files.

    Only the run's own folder and shared paths, such as caches, are safe to write to.
    """
    try:
        entry = view.find(path, follow=True)
    except OSError:  # A folder on the way is missing, so only the path's name can decide.
        return not view.policy.is_shared(os.path.abspath(path))
    if entry.is_folder and entry.origin is PathOrigin.REAL:
        # The run's folder counts as the user's, so that it cannot be moved, but the launch may write into it.
        run_folder = os.path.dirname(view.scratch.folder)
        return entry.path != run_folder
    return entry.origin is not PathOrigin.SHARED
