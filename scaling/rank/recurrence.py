"""Telling a mistake in the user's code or command, which every launch would meet, from bad luck."""

from scaling.errors import UsageError
from scaling.record.result import ALWAYS, AT_THIS_COUNT

# RuntimeError and the other kinds of OSError are left out: the network, the devices and the backends raise those.
MISTAKES = (
    ArithmeticError,
    AssertionError,
    AttributeError,
    FileNotFoundError,
    LookupError,
    NameError,
    NotImplementedError,
    PermissionError,
    SystemExit,
    TypeError,
    UsageError,
    ValueError,
)
LAST_CHECKED_STEP = 4  # Our own checks of a script, which raise UsageError, are made up to this step.


class ScriptError(UsageError):
    """A script has raised `error`, or has exited with it."""

    def __init__(self, message: str, error: BaseException) -> None:
        super().__init__(message)
        self.error = error


class RequestError(UsageError):
    """The request does not suit the script, at any count and any batch size."""


def where_error_recurs(error: BaseException, steps_done: int) -> str | None:
    """Return which other launches would fail with the same error: ALWAYS, AT_THIS_COUNT (of GPUs) or None.

    A failed import, bad syntax or a RequestError fails every launch. A UsageError in the first few steps, or a typical
    programming mistake before the first step, fails those with this number of GPUs. Any other error may be chance, and
    gives None.
    """
    cause = error.error if isinstance(error, ScriptError) else error
    if isinstance(cause, ImportError | SyntaxError | RequestError):
        return ALWAYS
    if isinstance(cause, UsageError) and steps_done <= LAST_CHECKED_STEP:
        return AT_THIS_COUNT
    if isinstance(cause, MISTAKES) and steps_done <= 0:
        return AT_THIS_COUNT
    return None
