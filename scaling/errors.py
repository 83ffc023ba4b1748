"""Errors that reach the user as a message, without a traceback."""

import contextlib
import difflib
from collections.abc import Iterable, Iterator


class UsageError(Exception):
    """The request or an input was wrong. The message gives the value, the reason and the way out."""


class Refusal(UsageError):
    """For where the cause is also shown alone."""

    def __init__(self, cause: str, way_out: str) -> None:
        super().__init__(f"{cause}. {way_out}.")
        self.cause = cause


class Interrupted(KeyboardInterrupt):
    """A signal stopped the launches, which were ended in order."""

    def __init__(self, signal_number: int) -> None:
        self.signal_number = signal_number


class LaunchError(UsageError):
    """A launch failed, and the command cannot go on without it."""


@contextlib.contextmanager
def explaining_os_errors() -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        cause = f"{f'{error.filename}: ' if error.filename else ''}{error.strerror or error}"
        raise UsageError(f"{cause}. Check the path, its permissions and the free space.") from error


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest choice, or else all of them."""
    options = sorted(choices)
    nearest = difflib.get_close_matches(word, options, n=1, cutoff=0.7)
    return f"Did you mean {nearest[0]}?" if nearest else f"Choose from: {', '.join(options)}."


def one_line(error: BaseException) -> str:
    """An exception's type and the first line of its text. A DataLoader and NCCL put the cause on the last line."""
    lines = str(error).strip().splitlines()
    if len(lines) > 1 and ("DataLoader worker" in lines[0] or "NCCL" in lines[0]):
        lines[0] = f"{lines[0]} {lines[-1].strip()}"
    return f"{type(error).__name__}: {lines[0]}" if lines else type(error).__name__
