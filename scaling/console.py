"""Where messages go, and how a command's errors become an exit code."""

import atexit
import contextlib
import contextvars
import functools
import gc
import io
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import IO, Any

from rich.console import Console

from scaling.errors import Interrupted, LaunchError, UsageError, explaining_os_errors
from scaling.wrapping import width_of, wrapped

# These two are set by `diverted`, while a function of `scaling.api` runs.
_log = contextvars.ContextVar[IO[str] | None]("log", default=None)
_warning_handler = contextvars.ContextVar[Callable[[str], None] | None]("warning_handler", default=None)


class DivertibleConsole(Console):
    """A console that writes to the log of `diverted` while there is one, and then draws no progress bars."""

    @property
    def file(self) -> IO[str]:
        return _log.get() or super().file

    @file.setter
    def file(self, new_file: IO[str]) -> None:
        self._file = new_file

    @property
    def is_terminal(self) -> bool:
        return _log.get() is None and super().is_terminal


# Markup is off, so that a user's text stays text. Soft wrapping keeps paths and commands on one line, to be copied.
_OPTIONS: dict[str, Any] = {
    "markup": False,
    "emoji": False,
    "highlight": False,
    "soft_wrap": True,
    "force_jupyter": False,
}
new_console = functools.partial(Console, **_OPTIONS)
stdout = new_console()
stderr: Console = DivertibleConsole(stderr=True, **_OPTIONS)
# Where `tell` prints. That is standard output only while a command runs, and not under --json.
answers = contextvars.ContextVar("answers", default=stderr)


def tell(message: str, style: str | None = None) -> None:
    """Print a part of the command's answer, such as where the plot is. For progress, use `say`."""
    answers.get().print(message, style=style)


def say(message: str) -> None:
    """Print a line of progress on standard error."""
    stderr.print(message)


def say_wrapped(message: str) -> None:
    """Print sentences of progress on standard error, in lines that fit the terminal."""
    say(wrapped(message, width_of(stderr)))


def warn(message: str) -> None:
    """Print a warning on standard error, or give it to the handler of `diverted`."""
    handler = _warning_handler.get()
    if handler:
        handler(message)
    else:
        stderr.print(f"Warning: {message}", style="yellow")


@contextlib.contextmanager
def diverted(log: IO[str] | None, warning_handler: Callable[[str], None]) -> Iterator[None]:
    """Inside this context, give warnings to the handler, and write all other text to `log` if there is one."""
    log_token = _log.set(log)
    handler_token = _warning_handler.set(warning_handler)
    try:
        yield
    finally:
        _warning_handler.reset(handler_token)
        _log.reset(log_token)


@contextlib.contextmanager
def always_shown() -> Iterator[None]:
    """Inside this context, print even for a caller who asked for no progress. It is for text that they must act on."""
    log_token = _log.set(None)
    try:
        yield
    finally:
        _log.reset(log_token)


def run_command(command: Callable[[list[str]], int], argv: Sequence[str] | None = None) -> int:
    """Run a command on its arguments, and return its exit code. An error that a user can mend becomes a message."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a batch job's locale may lack a user's letters
        sys.stdout.reconfigure(errors="backslashreplace")
    gc.set_threshold(50_000)  # At the default of 700, garbage collections take a third of the time on a large study.
    atexit.register(gc.freeze)  # The collection at exit would take a second once torch or MLflow is loaded.
    answers_token = answers.set(stdout)
    try:
        with explaining_os_errors():
            return command(list(sys.argv[1:] if argv is None else argv))
    except UsageError as error:
        stderr.print(f"Error: {error}", style="red")
        return 1 if isinstance(error, LaunchError) else 2  # 2 is the usual code for wrong usage.
    except BrokenPipeError:  # As under `| head`. Python's last flush of the output must not fail as well.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except Interrupted as stop:
        return 128 + stop.signal_number  # as a shell reports a process that a signal ended
    except KeyboardInterrupt:
        say("Interrupted.")
        return 130  # 128 + SIGINT
    finally:
        answers.reset(answers_token)
