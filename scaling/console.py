"""What the commands share: messages on standard error, and exit codes."""

import argparse
import gc
import io
import os
import sys
from collections.abc import Callable, Sequence
from typing import NoReturn

from rich.console import Console

from scaling.errors import LaunchError, UsageError

# Markup is off, so that a user's text stays text. Soft wrapping keeps paths and commands on one line, to be copied.
stdout = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
stderr = Console(markup=False, emoji=False, highlight=False, soft_wrap=True, stderr=True)


class Parser(argparse.ArgumentParser):
    """One line for a wrong flag, without the usage."""

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message.removeprefix('argument ').rstrip('.')}. See --help.")


def say(message: str) -> None:
    stderr.print(message)


def warn(message: str) -> None:
    stderr.print(f"Warning: {message}", style="yellow")


def run_command(command: Callable[[list[str]], int], argv: Sequence[str] | None = None) -> int:
    """Runs a command, and turns what a user can mend into a message and an exit code."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a batch job's locale may lack a user's letters
        sys.stdout.reconfigure(errors="backslashreplace")
    gc.set_threshold(50_000)  # at the default of 700, collections take a third of the time on a large study
    try:
        return command(list(sys.argv[1:] if argv is None else argv))
    except UsageError as error:
        stderr.print(f"Error: {error}", style="red")
        return 1 if isinstance(error, LaunchError) else 2
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        stderr.print(
            f"Error: {where}{error.strerror or error}. Check the path, its permissions and the free space.", style="red"
        )
        return 2
    except KeyboardInterrupt:
        say("Interrupted.")
        return 130
