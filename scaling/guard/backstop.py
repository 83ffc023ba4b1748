"""An audit hook, for writes that Python reports and that have not come through the overlay. It stops the launch."""

import os
import shlex
import sys
from typing import Any

from scaling.guard import shell
from scaling.guard.overlay import OPEN_TO_WRITE
from scaling.guard.remote import stop_before_upload
from scaling.guard.view import Origin, View

# By event: the positions of the paths that it changes.
FILE_EVENTS = {
    **dict.fromkeys(("open", "os.remove", "os.rmdir", "os.mkdir", "os.truncate", "sqlite3.connect"), (0,)),
    **dict.fromkeys(("os.chmod", "os.chown", "os.utime", "os.setxattr", "os.removexattr"), (0,)),
    **dict.fromkeys(("os.rename", "os.link"), (0, 1)),
    "os.symlink": (1,),
}
PROGRAM_EVENTS = ("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn")
EVENTS = frozenset((*FILE_EVENTS, *PROGRAM_EVENTS))
# The guard's own calls are diverted already. Imports write only the bytecode that `imports` lets through.
TRUSTED_MODULES = ("scaling.guard.", "importlib._bootstrap_external", "_frozen_importlib_external")
WAY_OUT = "Do that in Python, point it at {run_dir}, or let launches change it with guard.writable."


def install(view: View) -> None:
    def audit(event: str, args: tuple[Any, ...]) -> None:
        if event not in EVENTS or (event == "open" and not args[2] & OPEN_TO_WRITE):
            return
        if event in PROGRAM_EVENTS:
            _check_program(view, event, args)
        elif not str(sys._getframe(1).f_globals.get("__name__")).startswith(TRUSTED_MODULES):
            _check_call(view, event, args)

    sys.addaudithook(audit)


def _check_call(view: View, event: str, args: tuple[Any, ...]) -> None:
    for position in FILE_EVENTS[event]:
        if isinstance(args[position], int):  # an open file
            continue
        path = os.fsdecode(args[position])
        if path not in ("", ":memory:") and _is_guarded(view, path):
            view.scratch.stop_launch(
                f"The launch was stopped before it could change {os.path.abspath(path)}, in a way that cannot be "
                f"diverted ({event}). Point it at {{run_dir}}, or let launches change it with guard.writable."
            )


def _check_program(view: View, event: str, args: tuple[Any, ...]) -> None:
    words = ["sh", "-c", os.fsdecode(args[0])] if event == "os.system" else shell.words_of(args[1])
    folder = os.fsdecode(args[2] or "") if event == "subprocess.Popen" else ""
    command = words[-1] if words[1:2] == ["-c"] else shlex.join(words)
    if shell.is_isolated_python(words):
        view.scratch.stop_launch(
            f"The launch was stopped before `{command:.200}`, whose writes could not be diverted. Start that Python "
            "without -I, -E and -S."
        )
    for path in shell.changed_paths(words, os.path.abspath(view.scratch.seen_as(folder) if folder else "")):
        if shell.REMOTE.match(path):
            if not view.policy.allows_uploads:
                stop_before_upload(view.scratch, f"{path} (with `{command:.200}`)")
        elif _is_guarded(view, path):
            view.scratch.stop_launch(
                f"The launch was stopped before `{command:.200}` could change {os.path.normpath(path)}. Only Python's "
                f"writes can be diverted. {WAY_OUT}"
            )


def _is_guarded(view: View, path: str) -> bool:
    """Return whether a write to the path, or into it, would reach the user's files."""
    try:
        entry = view.find(path, follow=True)
    except OSError:
        return not view.policy.is_shared(os.path.abspath(path))
    if entry.is_folder and entry.origin is Origin.REAL:
        return entry.path != os.path.dirname(view.scratch.folder)
    return entry.origin is not Origin.SHARED
