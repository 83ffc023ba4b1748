"""What happens around each of the API's functions."""

import contextlib
from collections.abc import Iterator

from scaling.errors import explaining_os_errors
from scaling.execution.cleanup import clean_up_after_killed_commands
from scaling.record import secrets


@contextlib.contextmanager
def api_call() -> Iterator[None]:
    """Clean up after any killed command first, word the system's errors, and keep no secret afterwards."""
    with explaining_os_errors(), secrets.forgotten_afterwards():
        clean_up_after_killed_commands()
        yield
