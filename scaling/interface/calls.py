"""What happens before and after each command's function, whether the command line or `scaling.api` calls it."""

import contextlib
from collections.abc import Iterator

from scaling.errors import explaining_os_errors
from scaling.execution.cleanup import clean_up_after_killed_commands
from scaling.record import secrets


@contextlib.contextmanager
def api_call() -> Iterator[None]:
    """Wrap a command's function in the steps that all of them share.

    First clean up what any killed command left behind. Turn an OSError into a UsageError. At the end, forget the
    secrets, such as tokens, that were found in the arguments.
    """
    with explaining_os_errors(), secrets.forgotten_afterwards():
        clean_up_after_killed_commands()
        yield
