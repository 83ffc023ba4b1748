"""`tempfile` makes its files in a scratch folder, where native code, sockets and other programs can use them too.

The temporary folders themselves are guarded, since people keep checkpoints and data sets there.
"""

import functools
import os
from collections.abc import Callable
from typing import Any

from scaling.guard import hooks
from scaling.guard.entries import PathOrigin
from scaling.guard.policy import temporary_folders
from scaling.guard.view import View

# A socket's path may have 107 characters, and multiprocessing adds up to 34 to that of the temporary folder.
MAX_FOLDER_FOR_SOCKETS = 73
MULTIPROCESSING_PREFIX = "pymp-"  # of the folders that it makes for its sockets


def install(view: View) -> None:
    """Wrap the functions with which `tempfile` chooses its folder, as soon as it is imported."""
    hooks.wrap_when_imported("tempfile", "_sanitize_params", functools.partial(_choose_folder, view))
    hooks.wrap_when_imported("tempfile", "_get_default_tempdir", functools.partial(_without_journal, view))


def _without_journal(view: View, find_folder: Callable[[], str]) -> str:
    """Call `tempfile`'s search for its default folder, without recording the test file that it writes.

    The journal is the list of a launch's changes that the user is shown, and the script did not write this file.
    """
    view.scratch.keeps_journal = False
    try:
        return find_folder()
    finally:
        view.scratch.keeps_journal = True


def _choose_folder(view: View, sanitize: Callable[..., Any], /, prefix: Any, suffix: Any, requested_folder: Any) -> Any:
    """Call `tempfile._sanitize_params`, and replace the temporary folder in its result with a scratch folder.

    The result is the new file's prefix, suffix and folder, and the type of its path: str or bytes. A folder that the
    caller has asked for stays, unless it is one of the system's temporary folders.
    """
    prefix, suffix, folder, path_type = sanitize(prefix, suffix, requested_folder)
    if requested_folder is not None and not _is_temporary_folder(requested_folder):
        return prefix, suffix, folder, path_type
    private_folder = _make_private_folder(view, os.fsdecode(folder), for_sockets=prefix == MULTIPROCESSING_PREFIX)
    if path_type is str:
        return prefix, suffix, private_folder, path_type
    return prefix, suffix, os.fsencode(private_folder), path_type


def _make_private_folder(view: View, temporary_folder: str, *, for_sockets: bool) -> str:
    """Return the scratch folder that the launch uses in place of a temporary folder, and make it if it is missing."""
    entry = view.find(temporary_folder, follow=True)
    private_folder = f"{entry.path}/{view.scratch.name}"
    if entry.origin is PathOrigin.LAYER:  # The launch made this folder, so it is in a scratch folder already.
        private_folder = entry.location
    if for_sockets and len(private_folder) > MAX_FOLDER_FOR_SOCKETS:  # A socket's path must be short.
        private_folder = f"/tmp/{view.scratch.name}"
    needs_new_folder = private_folder != entry.location
    if needs_new_folder:
        view.scratch.create_folder(private_folder)
    return private_folder


def _is_temporary_folder(folder: Any) -> bool:
    """Return whether a folder is one of the system's temporary folders, such as /tmp, once links are resolved."""
    resolved = os.path.realpath(os.fsdecode(folder))
    return any(resolved == os.path.realpath(candidate) for candidate in temporary_folders())
