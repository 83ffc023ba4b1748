"""Printing a command's result, as text or as JSON."""

import json
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from scaling.console import answers, stderr, stdout
from scaling.report.sections import print_sections

if TYPE_CHECKING:
    from scaling.interface.results import CommandResult


def with_overrides(function: Callable[..., "CommandResult"], overrides: list[str], flags: dict[str, Any]) -> int:
    """Call a command's function with Hydra's overrides and the flags, and print its result as text or JSON.

    Return the exit code, which is 1 if a launch failed. The entry `json` is removed from `flags`.
    """
    show = print_text
    if flags.pop("json"):
        answers.set(stderr)  # Print messages on standard error, so that standard output has only the JSON.
        show = print_json
    result = function(overrides, **flags)
    show(result)
    return int(result.failed)


def answer(function: Callable[..., "CommandResult"], flags: dict[str, Any]) -> "CommandResult":
    """Call a command's function with its parsed arguments, print its result as text or JSON, and return the result.

    `flags` holds the function's keywords, and also `sources` and `json`, which are removed from it. The function prints
    text through `show` before it writes its files, so the text is seen even if writing fails. JSON is printed at the
    end.
    """
    sources = flags.pop("sources")
    if not flags.pop("json"):
        return function(*sources, show=print_text, **flags)
    answers.set(stderr)  # Print messages on standard error, so that standard output has only the JSON.
    result = function(*sources, **flags)
    print_json(result)
    return result


def print_text(result: "CommandResult") -> None:
    """Print a result's tables, findings and notes on standard output."""
    print_sections(result.sections, stdout)


def print_json(result: "CommandResult") -> None:
    """Print a result as JSON on standard output."""
    print(json.dumps(result.as_json(), indent=1, allow_nan=False))
