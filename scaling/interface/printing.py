"""Printing a command's result, as text or as JSON."""

import json
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from scaling.console import answers, stderr, stdout
from scaling.report.sections import print_sections

if TYPE_CHECKING:
    from scaling.interface.results import Result


def with_overrides(function: Callable[..., "Result"], overrides: list[str], flags: dict[str, Any]) -> int:
    """Call a function that takes Hydra's overrides, print its result, and return the exit code."""
    show = print_text
    if flags.pop("json"):
        answers.set(stderr)
        show = print_json
    result = function(overrides, **flags)
    show(result)
    return int(result.failed)


def answer(function: Callable[..., "Result"], flags: dict[str, Any]) -> "Result":
    """Call a function that writes files. Its text is printed before those, and its JSON alone and last."""
    sources = flags.pop("sources")
    if not flags.pop("json"):
        return function(*sources, show=print_text, **flags)
    answers.set(stderr)
    result = function(*sources, **flags)
    print_json(result)
    return result


def print_text(result: "Result") -> None:
    print_sections(result.sections, stdout)


def print_json(result: "Result") -> None:
    print(json.dumps(result.as_json(), indent=1, allow_nan=False))
