"""Reading the values of `tune --try NAME=A,B`.

Hydra's parser reads them, as it reads a sweep of `scaling.run -m`. So 3e-4 is a number, off is text, [4,8] is one list,
and range(2,9,2) gives four values.
"""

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
from scaling.tune.changes import ARGUMENT, ONE_OFF_KEYS, as_value

MAX_VALUES = 20
# These say where a search runs and is stored, which must be the same for all of its trials.
NOT_TRIED = ("gpus", "device", "cluster", "study", "output_dir", *ONE_OFF_KEYS)
USAGE = f"--try takes a name and 1 to {MAX_VALUES} values, as in --try workers=2,4,8."


def read_try_flag(given: Iterable[str] | Mapping[str, Any] | None, config: Config) -> dict[str, list[Any]]:
    """Return the values of --try by key, from texts of NAME=A,B or from a mapping. A repeated name adds its values.

    A name that is no key is an argument of the script, and so is any that starts with a hyphen.
    No message quotes a value, since it may be a secret.
    """
    values_by_key: dict[str, list[Any]] = {}
    for word in _as_flag_texts(given):
        name, _, text = word.partition("=")
        if not name or not text.strip():
            raise UsageError(USAGE)
        key = _key_of(name, config)
        values = _read_arguments(name, text) if key.startswith(ARGUMENT) else _read_values(key, text)
        if len(values) > MAX_VALUES:  # Check before duplicates are dropped: a longer list may have been cut short.
            raise UsageError(USAGE)
        values_by_key[key] = _without_duplicates([*values_by_key.get(key, []), *values])
        if not 0 < len(values_by_key[key]) <= MAX_VALUES:
            raise UsageError(USAGE)
    return without_tried_secrets(values_by_key)


def _without_duplicates(values: list[Any]) -> list[Any]:
    """Return the values in order, each only once.

    They are compared as text, since a list cannot be hashed, and since Python takes 1, 1.0 and True to be equal.
    """
    by_text = {as_value(value): value for value in values}
    return list(by_text.values())


def _as_flag_texts(given: Iterable[str] | Mapping[str, Any] | None) -> list[str]:
    """Return the API's argument `also` as the texts of NAME=A,B that --try would be given."""
    if isinstance(given, str):
        return [given]
    if not isinstance(given, Mapping):
        return list(given or ())
    words = []
    for name, values in given.items():
        is_single_value = isinstance(values, str) or not isinstance(values, Iterable)
        if is_single_value:
            words.append(f"{name}={as_value(values)}")
        else:
            words.append(f"{name}={','.join(map(as_value, values))}")
    return words


def _key_of(name: str, config: Config) -> str:
    """Return the key of the change that a name in --try stands for, or raise UsageError if there is none.

    It is a key of the config, an argument of the user's script, or a new argument of the user's factory.
    """
    keys = flattened(config)
    key = name.lstrip("+")
    group = key.partition(".")[0]
    if key in keys and group not in NOT_TRIED:
        return key
    if "model.command" in keys:  # The model is a script.
        return ARGUMENT + name
    if re.fullmatch(r"\++model\.\w+", name):  # As in +model.width, a new argument of the factory.
        return key
    raise UsageError(f"--try {name}: that is no key that can be tried. {suggest(name, keys):.200}")


def _read_values(key: str, text: str) -> list[Any]:
    """Return the values that a text such as "2,4" gives for a key of the config, with the types that Hydra reads."""
    if "${" in text:
        raise UsageError(f"--try {key}: ${{...}} is not resolved here. Give the value itself.")
    (override,) = as_typed.quoted([f"{key}={text}"])  # Some keys take text that Hydra would misread without quotes.
    quoted_text = override.partition("=")[2]
    values = _elements(_parse(key, quoted_text))
    return list(storable({key: values})[key])  # `storable` takes a whole config, so wrap the values in one.


def _read_arguments(name: str, text: str) -> list[str]:
    """Return the values that a text such as "2,4" gives for a script's argument, each as a string.

    The script parses them itself, so numbers such as 007 and 3.10 stay as they were typed.
    """
    override = _parse(name, text)
    values = _elements(override)
    typed = [piece.strip() for piece in text.split(",")]
    is_comma_list = override.value_type in (ValueType.ELEMENT, ValueType.SIMPLE_CHOICE_SWEEP)  # and not a range()
    # The pieces between commas can be matched to the values, unless a value such as [4,8] has a comma itself.
    has_piece_for_each_value = is_comma_list and len(typed) == len(values)
    words = []
    for index, value in enumerate(values):
        if isinstance(value, str):
            words.append(value)
        elif has_piece_for_each_value:
            words.append(typed[index])
        else:
            words.append(as_value(value))
    return words


def _parse(name: str, text: str) -> Override:
    """Parse the values of `--try name=text` with Hydra. Raise UsageError unless they are a finite list."""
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
    """Return the values of a parsed Hydra override: its single value, or those of its sweep.

    A range may be of any length, so stop at one more than MAX_VALUES, which lets the caller see that there are too
    many.
    """
    if not override.is_sweep_override():
        return [override.value()]
    # Ignore any shuffle(), which would give a random order and build the whole of a long range.
    override.value().shuffle = False  # type: ignore[union-attr]
    elements = override.sweep_iterator(Override._convert_value)
    return list(itertools.islice(elements, MAX_VALUES + 1))
