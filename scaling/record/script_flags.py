"""Changing a script's settings through its own command-line flags."""

import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from scaling.record.quoting import script_command
from scaling.record.script import split_command
from scaling.record.store import Run

BATCH_KEYS = ("batch_size", "accumulation")


def settings_with_flags(run: Run) -> dict[str, Any]:
    """Return the settings that are changed through the flags of a launch's script, with their values in that launch.

    A setting is left out if a placeholder in the command sets it, or if it follows from `global_batch_size`. So is a
    batch size other than the stated one, from which remedies are worked out.
    """
    script = run.result.ranks[0].workload.script
    if not script or not script.flags:
        return {}
    settings = {}
    for key, value in script.flags.values.items():
        has_placeholder = "{" + key + "}" in run.spec.model.command
        follows_global_batch = key in BATCH_KEYS and run.spec.training.global_batch_size
        if not has_placeholder and not follows_global_batch:
            settings[key] = value
    if settings.get("batch_size") != run.spec.training.batch_size:
        settings.pop("batch_size", None)
    return settings


def flags_for(run: Run, key: str, value: Any) -> dict[str, str]:
    """Return the flags, with their values, that give a launch's script that setting. It is empty if none do."""
    script = run.result.ranks[0].workload.script
    if not script or not script.flags or key not in settings_with_flags(run):
        return {}
    return script.flags.flags_for(key, value)


def as_words(flags: Mapping[str, str]) -> list[str]:
    """Return flags and their values as the words of a command line."""
    return [word for flag_and_value in flags.items() for word in flag_and_value]


def describes_script(run: Run, key: str) -> bool:
    """Return whether a launch's config states that setting of its script, so that it must change with the flag."""
    requested = run.spec.requested
    if key == "accumulation":
        return requested.accumulation > 1
    if key == "precision":
        return requested.precision != "auto"
    return key == "batch_size"


def with_flags(command: str, flags: Mapping[str, str]) -> str:
    """Return a value of `model.command` in which the script has those flags. Its launcher's stay as they are."""
    words = shlex.split(command)
    arguments = split_command(command).arguments
    start = words[: len(words) - len(arguments)]
    for flag, value in flags.items():
        arguments = _with_flag(arguments, flag, value)
    return script_command([*start, *arguments])


def is_same_flag(word: str, flag: str) -> bool:
    """Return whether a word such as `--max-steps=9` sets that flag. Parsers take hyphens and underscores alike."""
    return word.partition("=")[0].replace("_", "-") == flag.replace("_", "-")


def _with_flag(arguments: Sequence[str], flag: str, value: str) -> list[str]:
    """Return the arguments with the flag once, at their end, and with that value."""
    others = []
    may_be_its_value = False
    for word in arguments:
        if is_same_flag(word, flag):
            may_be_its_value = "=" not in word
            continue
        is_its_value = may_be_its_value and not word.startswith("-")  # A switch, such as --bf16, may have none.
        may_be_its_value = False
        if not is_its_value:
            others.append(word)
    return [*others, flag, value]
