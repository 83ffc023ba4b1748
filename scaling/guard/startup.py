"""Installing all parts of the guard in this process."""

import functools
import os
import posix
from collections.abc import Callable
from typing import Any

from scaling.guard import backstop, calls, children, disk, hooks, imports, native, remote, temporary, trackers
from scaling.guard.overlay import Overlay
from scaling.guard.policy import CACHE_VARIABLES, Policy, is_named_as_a_cache
from scaling.guard.scratch import Scratch
from scaling.guard.settings import settings_from_environment
from scaling.guard.view import View


def install() -> None:
    """Guard this process, unless it is guarded already or its environment has no settings for the guard.

    The guard diverts the process's writes to a scratch folder, and stops it before one that cannot be diverted.
    """
    settings = settings_from_environment()
    is_installed = os.open is not posix.open  # by this copy of the guard or by another
    if settings is None or is_installed:
        return
    os.environ.update(settings.added_to(os.environ))  # for children that `multiprocessing` spawns
    scratch = Scratch(settings.scratch)
    policy = Policy(settings)
    # The policy resolves its folders on first use. Force that now, before the functions of `os` are replaced.
    policy.is_shared("/")
    view = View(scratch, policy, settings.hidden)
    overlay = Overlay(view)
    calls.install(overlay)
    native.install(overlay)
    imports.install(view)
    temporary.install(view)
    children.install(view, settings)
    backstop.install(view)
    if not settings.uploads:
        trackers.install(scratch)
        remote.install(scratch)
    hooks.wrap(os, "putenv", functools.partial(_set_variable, policy))


def _set_variable(policy: Policy, putenv: Callable[..., None], /, name: Any, value: Any) -> None:
    """Call `os.putenv`, and update the policy if the variable is one that names a cache folder.

    The policy says which folders the launch may really write to, and caches are among them. If the script has made this
    folder already, the guard diverted that to a scratch folder. So it is now made on the real disk too.
    """
    putenv(name, value)
    if os.fsdecode(name) in CACHE_VARIABLES:
        folder = os.fsdecode(value)
        if is_named_as_a_cache(folder) and os.path.isdir(folder):
            disk.make_folders(os.path.realpath(folder))
        policy.mark_stale()
