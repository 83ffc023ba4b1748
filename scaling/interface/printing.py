"""Printing a command's result, as text or as JSON."""

import json
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from scaling.console import answers, stderr, stdout
from scaling.report.sections import print_sections

if TYPE_CHECKING:
    from scaling.interface.results import CommandResult


def with_overrides(function: Callable[..., "CommandResult"], overrides: list[str], flags: dict[str, Any]) -> int:
    """Call a function that takes Hydra's overrides, print its result, and return the exit code."""
    show = print_text
    if flags.pop("json"):
        answers.set(stderr)  # Standard output is for the JSON alone.
        show = print_json
    result = function(overrides, **flags)
    show(result)
    return int(result.failed)


def answer(function: Callable[..., "CommandResult"], flags: dict[str, Any]) -> "CommandResult":
    """Call a function that takes sources and writes files, print its result, and return the result.

    Text is printed before the files are written, so it is seen even if writing fails. JSON is printed at the end.
    """
    sources = flags.pop("sources")
    if not flags.pop("json"):
        return function(*sources, show=print_text, **flags)
    answers.set(stderr)  # Standard output is for the JSON alone.
    result = function(*sources, **flags)
    print_json(result)
    return result


def print_text(result: "CommandResult") -> None:
    """Print a result's tables, findings and notes on standard output."""
    print_sections(result.sections, stdout)


def print_json(result: "CommandResult") -> None:
    """Print a result as JSON on standard output."""
    print(json.dumps(result.as_json(), indent=1, allow_nan=False))
