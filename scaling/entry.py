"""A command's start. This imports nothing slow, so that Ctrl-C is handled from the first moment."""

import importlib
import os
import signal
import sys
from collections.abc import Callable
from types import FrameType
from typing import NoReturn

Command = Callable[[list[str]], int]


def command(name: str) -> Command:
    """Return the `main` of the command of that name, as a function that imports it only when it is called."""

    def main(argv: list[str]) -> int:
        return int(importlib.import_module(f"scaling.{name}.cli").main(argv))

    return main


def start(main: Command) -> NoReturn:
    """Run a command on this process's arguments, and exit with its code. Ctrl-C ends it without a traceback."""
    # A process that was started in the background ignores Ctrl-C, and should go on doing so.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, _on_interrupt)
    try:
        from scaling.console import run_command

        raise SystemExit(run_command(main))
    except KeyboardInterrupt:
        _exit_interrupted()


def _on_interrupt(number: int, frame: FrameType | None) -> None:
    """Handle Ctrl-C: exit at once if an import is under way, and otherwise raise KeyboardInterrupt.

    Raised inside an import, KeyboardInterrupt may be swallowed, or come out as an ImportError.
    """
    while frame is not None:
        if frame.f_code.co_filename == "<frozen importlib._bootstrap>":
            _exit_interrupted()
        frame = frame.f_back
    raise KeyboardInterrupt


def _exit_interrupted() -> NoReturn:
    """Say that the command was interrupted, and end the process at once with the exit code for Ctrl-C."""
    sys.stdout.flush()
    os.write(2, b"Interrupted.\n")
    os._exit(130)
