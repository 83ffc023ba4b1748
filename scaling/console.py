"""Where messages go, and how a command's errors become an exit code."""

import atexit
import contextvars
import functools
import gc
import io
import os
import sys
from collections.abc import Callable, Sequence

from rich.console import Console

from scaling.errors import Interrupted, LaunchError, UsageError, explaining_os_errors

# Markup is off, so that a user's text stays text. Soft wrapping keeps paths and commands on one line, to be copied.
new_console = functools.partial(
    Console, markup=False, emoji=False, highlight=False, soft_wrap=True, force_jupyter=False
)
stdout, stderr = new_console(), new_console(stderr=True)
answers = contextvars.ContextVar("answers", default=stderr)  # standard output is a command's, and not under --json


def tell(message: str, style: str | None = None) -> None:
    """For a part of the answer, such as where the plot is. Progress is for `say`."""
    answers.get().print(message, style=style)


def say(message: str) -> None:
    stderr.print(message)


def warn(message: str) -> None:
    stderr.print(f"Warning: {message}", style="yellow")


def run_command(command: Callable[[list[str]], int], argv: Sequence[str] | None = None) -> int:
    """Runs a command, and turns what a user can mend into a message and an exit code."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a batch job's locale may lack a user's letters
        sys.stdout.reconfigure(errors="backslashreplace")
    gc.set_threshold(50_000)  # at the default of 700, collections take a third of the time on a large study
    atexit.register(gc.freeze)  # and the last one a second, after torch or MLflow
    before = answers.set(stdout)
    try:
        with explaining_os_errors():
            return command(list(sys.argv[1:] if argv is None else argv))
    except UsageError as error:
        stderr.print(f"Error: {error}", style="red")
        return 1 if isinstance(error, LaunchError) else 2
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except Interrupted as stop:
        return 128 + stop.signal_number
    except KeyboardInterrupt:
        say("Interrupted.")
        return 130
    finally:
        answers.reset(before)
