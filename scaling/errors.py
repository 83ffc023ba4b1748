"""Errors that reach the user as a message, without a traceback."""

import contextlib
import difflib
from collections.abc import Iterable, Iterator


class UsageError(Exception):
    """The request or an input was wrong. The message gives the value, the reason and the way out."""


class Refusal(UsageError):
    """A UsageError whose cause can also be shown alone, without its way out."""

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
    """Turn an OSError inside this context into a UsageError. A broken pipe is left for the caller to end on."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        cause = error.strerror or str(error)
        if error.filename:
            cause = f"{error.filename}: {cause}"
        raise UsageError(f"{cause}. Check the path, its permissions and the free space.") from error


def nearest_choice(word: str, choices: Iterable[str]) -> str | None:
    """Return the choice of which the word is likely a misspelling, or None if none is near."""
    nearest = difflib.get_close_matches(word, sorted(choices), n=1, cutoff=0.7)
    return nearest[0] if nearest else None


def suggest(word: str, choices: Iterable[str]) -> str:
    """Return a sentence that offers the choice nearest to a wrong word, or else all of the choices."""
    options = sorted(choices)
    nearest = nearest_choice(word, options)
    if nearest is not None:
        return f"Did you mean {nearest}?"
    return f"Choose from: {', '.join(options)}."


def one_line(error: BaseException) -> str:
    """Return an exception's type and the first line of its text.

    A DataLoader and NCCL put the cause on the last line, so for their errors that line is added.
    """
    name = type(error).__name__
    lines = str(error).strip().splitlines()
    if not lines:
        return name
    if len(lines) > 1 and ("DataLoader worker" in lines[0] or "NCCL" in lines[0]):
        return f"{name}: {lines[0]} {lines[-1].strip()}"
    return f"{name}: {lines[0]}"
