"""The command that runs one of our modules on the nodes. The probe, a launch and a batch script all get it here."""

import sys
from collections.abc import Sequence

from scaling.execution.schedulers.local import local_starter
from scaling.execution.schedulers.protocol import Allocation, Starter


def python_command(module: str, arguments: Sequence[str]) -> list[str]:
    """Return the command that runs a module on one node."""
    return [sys.executable, "-m", module, *arguments]


def starter_for(allocation: Allocation | None, nodes: int, names: Sequence[str] = ()) -> Starter:
    """Return how to start a command on so many nodes of an allocation, or on this machine if there is none."""
    if allocation is None:
        return local_starter()
    return allocation.starter(nodes, names)
