"""Ending a helper process with the command that started it."""

import os
import signal
import threading


def end_with_standard_input() -> None:
    """Kill this process's group once its standard input is closed. The user's code gets an empty one instead."""
    tether = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    def wait() -> None:
        os.read(tether, 1)
        os.killpg(0, signal.SIGKILL)

    if os.getpgrp() == os.getpid():  # Otherwise the group is somebody else's.
        threading.Thread(target=wait, daemon=True).start()
