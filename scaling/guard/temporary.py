"""`tempfile` makes its files in a scratch folder, where native code, sockets and other programs can use them too.

The temporary folders themselves are guarded, since people keep checkpoints and data sets there.
"""

import functools
import os
from collections.abc import Callable
from typing import Any

from scaling.guard import hooks
from scaling.guard.policy import temporary_folders
from scaling.guard.view import Origin, View

# A socket's path may have 107 characters, and multiprocessing adds up to 34 to that of the temporary folder.
MAX_FOLDER_FOR_SOCKETS = 73


def install(view: View) -> None:
    hooks.wrap_when_imported("tempfile", "_sanitize_params", functools.partial(_choose_folder, view))
    hooks.wrap_when_imported("tempfile", "_get_default_tempdir", functools.partial(_off_the_record, view))


def _off_the_record(view: View, find_folder: Callable[[], str]) -> str:
    """`tempfile` tries its folder out with a file, which is no news to the user."""
    view.scratch.keeps_journal = False
    try:
        return find_folder()
    finally:
        view.scratch.keeps_journal = True


def _choose_folder(view: View, sanitize: Callable[..., Any], /, prefix: Any, suffix: Any, given: Any) -> Any:
    prefix, suffix, folder, kind = sanitize(prefix, suffix, given)
    is_temporary = given is None or os.path.realpath(os.fsdecode(given)) in map(os.path.realpath, temporary_folders())
    if not is_temporary:
        return prefix, suffix, folder, kind
    entry = view.find(os.fsdecode(folder), follow=True)
    private = f"{entry.path}/{view.scratch.name}"
    if entry.origin is Origin.OWN:  # It is in a scratch folder already.
        private = entry.location
    if prefix == "pymp-" and len(private) > MAX_FOLDER_FOR_SOCKETS:
        private = f"/tmp/{view.scratch.name}"
    if private != entry.location:
        view.scratch.claim(private)
    return prefix, suffix, private if kind is str else os.fsencode(private), kind
