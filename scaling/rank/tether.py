"""Ending a child process when the command that started it ends."""

import os
import signal
import threading

STDIN = 0  # the file descriptor
THIS_PROCESS_GROUP = 0  # for os.killpg


def end_with_standard_input() -> None:
    """Start a thread that kills this process's group once standard input is closed, as it is when the parent dies.

    The user's code gets an empty standard input instead.
    """
    pipe_from_parent = os.dup(STDIN)
    os.dup2(os.open(os.devnull, os.O_RDONLY), STDIN)

    def kill_group_when_pipe_closes() -> None:
        os.read(pipe_from_parent, 1)
        os.killpg(THIS_PROCESS_GROUP, signal.SIGKILL)

    leads_group = os.getpgrp() == os.getpid()
    if leads_group:  # Otherwise the group is somebody else's.
        threading.Thread(target=kill_group_when_pipe_closes, daemon=True).start()
