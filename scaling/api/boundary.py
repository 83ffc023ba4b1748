"""Calling a command's function for a program: quietly, with Python's warnings, and with errors that name keywords."""

import contextlib
import inspect
import io
import re
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

from scaling import console
from scaling.api.wording import with_keywords
from scaling.errors import LaunchError, UsageError, suggest

PACKAGE_DIR = Path(__file__).parents[1]
DRY_RUN = re.compile(r"\bdry_run=true\b", re.IGNORECASE)


class ScalingWarning(UserWarning):
    """Something went wrong, or may, and the function went on."""


@contextlib.contextmanager
def called_from_python(
    keywords: Collection[str], arguments: Mapping[str, object], overrides: Sequence[str] | str = (), *, progress: bool
) -> Iterator[io.StringIO]:
    """Adapt a command's messages to a Python caller, for the length of the block.

    Yield a buffer that collects the command's progress text. With `progress`, that text is printed instead. Warnings
    are issued as ScalingWarning. In them and in a UsageError, flags such as `--out` are reworded as keywords.

    `keywords` names all the keywords that the function accepts, and any other in `arguments` raises UsageError.
    `arguments` and `overrides` are what the caller passed.
    """
    for name in arguments:
        if name not in keywords:
            raise UsageError(f"There is no keyword {name}. {suggest(name, keywords)}")

    def reword(message: str) -> str:
        return with_keywords(message, keywords, {**arguments, "overrides": overrides})

    def warn(message: str) -> None:
        warnings.warn(reword(message), ScalingWarning, stacklevel=_callers_stack_level())

    # A dry run does nothing but print, so asking for one is asking for its text.
    is_printed = progress or DRY_RUN.search(str(overrides)) is not None
    log = io.StringIO()
    try:
        with console.diverted(None if is_printed else log, warn):
            yield log
    except LaunchError:  # Its message holds the output of the user's program, with that program's flags.
        raise
    except UsageError as error:
        error.args = (reword(str(error)),)
        raise


def _callers_stack_level() -> int:
    """Return the `stacklevel` at which a warning points at the line that called into this package."""
    frames = inspect.stack(context=0)
    our_levels = [level for level, frame in enumerate(frames) if Path(frame.filename).is_relative_to(PACKAGE_DIR)]
    return max(our_levels) + 1  # The caller is one frame beyond the outermost of ours.
