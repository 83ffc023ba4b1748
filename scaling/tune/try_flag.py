"""The values of `tune --try`, which are read by Hydra's parser as those of an override are."""

import itertools
import re
from collections.abc import Iterable, Mapping
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, ValueType
from hydra.errors import HydraException

from scaling.config import as_typed
from scaling.config.compose import Config, storable
from scaling.config.secrets import without_tried_secrets
from scaling.errors import UsageError, suggest
from scaling.record.keys import flattened
from scaling.tune.changes import ARGUMENT, NOT_KEPT, as_value

MAX_VALUES = 20
NOT_TRIED = ("gpus", "device", "cluster", "study", "output_dir", *NOT_KEPT)
USAGE = f"--try takes a name and 1 to {MAX_VALUES} values, as in --try workers=2,4,8."


def read_also(given: Iterable[str] | Mapping[str, Any] | None, config: Config) -> dict[str, list[Any]]:
    """Return the values to try by key, from texts of NAME=A,B or from a mapping. A repeated name adds its values.

    A name that is no key is an argument of the script, and so is any that starts with a hyphen.
    No message quotes a value, since it may be a secret.
    """
    also: dict[str, list[Any]] = {}
    for word in _words(given):
        name, _, text = word.partition("=")
        if not name or not text.strip():
            raise UsageError(USAGE)
        key = _key_of(name, config)
        values = _read_arguments(name, text) if key.startswith(ARGUMENT) else _read_values(key, text)
        by_text = {as_value(value): value for value in [*also.get(key, []), *values]}
        if not 0 < len(by_text) <= MAX_VALUES or len(values) > MAX_VALUES:
            raise UsageError(USAGE)
        also[key] = list(by_text.values())
    return without_tried_secrets(also)


def _words(given: Iterable[str] | Mapping[str, Any] | None) -> list[str]:
    if isinstance(given, str):
        return [given]
    if not isinstance(given, Mapping):
        return list(given or ())
    words = []
    for name, values in given.items():
        if isinstance(values, str) or not isinstance(values, Iterable):
            words.append(f"{name}={as_value(values)}")
        else:
            words.append(f"{name}={','.join(map(as_value, values))}")
    return words


def _key_of(name: str, config: Config) -> str:
    keys = flattened(config)
    key = name.lstrip("+")
    if key in keys and key.partition(".")[0] not in NOT_TRIED:
        return key
    if "model.command" in keys:
        return ARGUMENT + name
    if re.fullmatch(r"\++model\.\w+", name):  # a new argument of the factory
        return key
    raise UsageError(f"--try {name}: that is no key that can be tried. {suggest(name, keys):.200}")


def _read_values(key: str, text: str) -> list[Any]:
    if "${" in text:
        raise UsageError(f"--try {key}: ${{...}} is not resolved here. Give the value itself.")
    (word,) = as_typed.quoted([f"{key}={text}"])
    values = _elements(_parse(key, word.partition("=")[2]))
    return list(storable({key: values})[key])


def _read_arguments(name: str, text: str) -> list[str]:
    """Return the words for a script's argument. The script parses them, so 007 and 3.10 stay as they were typed."""
    override = _parse(name, text)
    values = _elements(override)
    typed = [piece.strip() for piece in text.split(",")]
    is_plain_row = override.value_type in (ValueType.ELEMENT, ValueType.SIMPLE_CHOICE_SWEEP)
    words = []
    for index, value in enumerate(values):
        if isinstance(value, str):
            words.append(value)
        elif is_plain_row and len(typed) == len(values):
            words.append(typed[index])
        else:
            words.append(as_value(value))
    return words


def _parse(name: str, text: str) -> Override:
    try:
        override = OverridesParser.create().parse_override(f"value={text}")
    except HydraException:
        raise UsageError(
            f"--try {name}: the values cannot be parsed. Put one comma between two values, and quote any text with "
            f"signs in it twice: --try {name}=\"'A','B'\""
        ) from None
    if override.value_type in (ValueType.GLOB_CHOICE_SWEEP, ValueType.INTERVAL_SWEEP):
        raise UsageError(f"--try {name}: glob() and interval() give no list of values. Name each, or use range().")
    return override


def _elements(override: Override) -> list[Any]:
    """Return an override's values, and at most one more than can be tried, since a range may be of any length."""
    if not override.is_sweep_override():
        return [override.value()]
    override.value().shuffle = False  # type: ignore[union-attr]
    elements = override.sweep_iterator(Override._convert_value)
    return list(itertools.islice(elements, MAX_VALUES + 1))
