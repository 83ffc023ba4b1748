"""The pipe from a command to the standard input of a process that it starts, on this machine or another.

Its first line holds environment variables, since a container's wrapper may drop those and some are secrets. When the
pipe closes, the command has ended, and the process must end too.
"""

import contextlib
import json
import os
import signal
import sys
import threading
from collections.abc import Mapping
from typing import IO

STDIN = 0  # the file descriptor
THIS_PROCESS = 0  # for os.setpgid and os.killpg
NO_INPUT = "got no standard input"


def send_variables(pipe: IO[bytes], variables: Mapping[str, str]) -> None:
    """Write the variables for `receive_variables` to the standard input of a process that has just been started."""
    with contextlib.suppress(BrokenPipeError):  # It has failed already, and its log says why.
        pipe.write(json.dumps(dict(variables)).encode() + b"\n")
        pipe.flush()


def receive_variables() -> None:
    """Read the first line of standard input, and add its variables to the environment. Exit if there is no line."""
    line = bytearray()
    while not line.endswith(b"\n"):
        byte = os.read(STDIN, 1)  # Reading more could take a later message too.
        if not byte:
            sys.exit(NO_INPUT)
        line += byte
    os.environ.update(json.loads(line))


def end_with_standard_input() -> None:
    """Start a thread that kills this process's group once standard input is closed, as it is when the parent dies.

    The user's code gets an empty standard input instead.
    """
    pipe_from_parent = os.dup(STDIN)
    os.dup2(os.open(os.devnull, os.O_RDONLY), STDIN)
    if os.getpgrp() != os.getpid():  # The group is a wrapper's or a scheduler's.
        os.setpgid(THIS_PROCESS, THIS_PROCESS)

    def kill_group_when_pipe_closes() -> None:
        os.read(pipe_from_parent, 1)
        os.killpg(THIS_PROCESS, signal.SIGKILL)
        os._exit(1)  # The first process of a container cannot kill itself.

    threading.Thread(target=kill_group_when_pipe_closes, daemon=True).start()
