"""Noting what a script reads from its command line with the parser of a framework that we know.

A watched job loads this module as soon as it has imported torch, so it imports nothing slow.
"""

import argparse
import functools
import sys
from collections.abc import Sequence
from typing import Any

from scaling.record.frameworks import FRAMEWORKS

# By framework, each of its flags that the script has, with the value that was parsed. None stands for a default.
PARSED: dict[str, dict[str, int | None]] = {}


def watch_parsers() -> None:
    """From now on, keep in PARSED what a framework's parser reads from the command line."""
    parse_known_args = argparse.ArgumentParser.parse_known_args

    @functools.wraps(parse_known_args)
    def parse_and_note(parser: Any, /, *args: Any, **kwargs: Any) -> Any:
        result = parse_known_args(parser, *args, **kwargs)
        framework = _framework_of(parser)
        words = args[0] if args else kwargs.get("args")
        if framework and _is_command_line(words):
            namespace, _ = result
            _note(framework, namespace)
        return result

    argparse.ArgumentParser.parse_known_args = parse_and_note  # type: ignore[method-assign, assignment]


def _framework_of(parser: argparse.ArgumentParser) -> str | None:
    """Return the name of the framework that a parser belongs to, or None."""
    class_names = {f"{base.__module__}.{base.__qualname__}" for base in type(parser).__mro__}
    return next((name for name, framework in FRAMEWORKS.items() if framework.parser in class_names), None)


def _is_command_line(words: Sequence[str] | None) -> bool:
    """Return whether the words that a parser was given are the script's arguments, and not a list in its code.

    The script may have put the words of a settings file among them, or taken some out for another parser.
    """
    if words is None:  # argparse then reads sys.argv.
        return True
    if not isinstance(words, list | tuple):
        return False
    arguments = sys.argv[1:]
    has_all_arguments = bool(arguments) and all(word in words for word in arguments)
    has_only_arguments = all(word in arguments for word in words)
    return has_all_arguments or has_only_arguments


def _note(name: str, namespace: argparse.Namespace) -> None:
    """Add the values of those of a framework's flags that a parser has filled in."""
    framework = FRAMEWORKS[name]
    for flag in (*framework.flags.values(), *framework.precision_flags.values()):
        attribute = flag.lstrip("-").replace("-", "_")
        if not hasattr(namespace, attribute):
            continue
        value = getattr(namespace, attribute)
        if value is None or isinstance(value, int):
            PARSED.setdefault(name, {})[flag] = value
