"""Printing a command's result, as text or as JSON."""

import functools
import json
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from scaling.console import answers, stderr, stdout

if TYPE_CHECKING:
    from scaling.interface.results import CommandResult


def with_overrides(function: Callable[..., "CommandResult"], overrides: list[str], flags: dict[str, Any]) -> int:
    """Call a command's function with Hydra's overrides and the flags, and print its result as text or JSON.

    Return the exit code, which is 1 if a launch failed. The entry `json` is removed from `flags`.
    """
    show: Callable[[CommandResult], None] = print_text
    if flags.pop("json"):
        answers.set(stderr)  # Print messages on standard error, so that standard output has only the JSON.
        show = print_json
    result = function(overrides, **flags)
    show(result)
    return int(result.failed)


def answer(function: Callable[..., "CommandResult"], flags: dict[str, Any]) -> "CommandResult":
    """Call a command's function with its parsed arguments, print its result as text or JSON, and return the result.

    `flags` holds the function's keywords, and also `sources`, `json` and any `notes`, which are removed from it. The
    function prints its tables through `show` before it writes its files, so they are seen even if writing fails. The
    answer, or the JSON, is printed at the end.
    """
    sources = flags.pop("sources")
    show = functools.partial(print_details, with_notes=flags.pop("notes", False))
    if not flags.pop("json"):
        result = function(*sources, show=show, **flags)
        print_closing(result)
        return result
    answers.set(stderr)  # Print messages on standard error, so that standard output has only the JSON.
    result = function(*sources, **flags)
    print_json(result)
    return result


def print_text(result: "CommandResult", *, with_notes: bool = False) -> None:
    """Print a result's tables and findings on standard output, and then its answer."""
    result.print_details(stdout, with_notes=with_notes)
    result.print_closing(stdout)


def print_details(result: "CommandResult", *, with_notes: bool = False) -> None:
    """Print a result without its answer, for a command that has files to write and to name before it ends."""
    result.print_details(stdout, with_notes=with_notes)


def print_closing(result: "CommandResult") -> None:
    """Print a result's answer, if it has one, after an empty line."""
    if result.closing:
        stdout.line()
        result.print_closing(stdout)


def print_json(result: "CommandResult") -> None:
    """Print a result as JSON on standard output."""
    print(json.dumps(result.as_json(), indent=1, allow_nan=False))
