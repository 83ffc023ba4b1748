"""Telling a mistake in the user's code or command, which every launch would meet, from bad luck."""

from scaling.errors import UsageError
from scaling.record.result import ALWAYS, AT_THIS_COUNT

# The network, the devices and the backends raise RuntimeError and other kinds of OSError.
MISTAKES = (
    *(ArithmeticError, AssertionError, AttributeError, LookupError, NameError, NotImplementedError, TypeError),
    *(ValueError, FileNotFoundError, PermissionError, SystemExit, UsageError),
)
MAX_STEPS = 4  # up to which the tool's own checks of a script are made


class ScriptError(UsageError):
    """A script has raised `error`, or has exited with it."""

    def __init__(self, message: str, error: BaseException) -> None:
        super().__init__(message)
        self.error = error


def recurrence(error: BaseException, steps_done: int) -> str | None:
    """Return where the error would recur, or None if another launch may be spared it."""
    cause = error.error if isinstance(error, ScriptError) else error
    if isinstance(cause, ImportError | SyntaxError):
        return ALWAYS
    if isinstance(cause, MISTAKES) and steps_done <= (MAX_STEPS if isinstance(cause, UsageError) else 0):
        return AT_THIS_COUNT
    return None
