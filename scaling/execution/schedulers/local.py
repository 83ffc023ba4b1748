"""`cluster=local`: this machine alone, with no queue and no allocation."""

from scaling.execution.schedulers.protocol import Starter
from scaling.record import secrets


class Local:
    """The scheduler that starts each launch at once, on this machine."""

    queue = None

    def current_allocation(self) -> None:
        return None

    def compute_node(self) -> None:
        return None


def local_starter() -> Starter:
    """Return the way to start a command on this machine: with no prefix, and with the secrets in its environment."""
    return Starter([], secrets.environment())
