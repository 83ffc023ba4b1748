"""A config's keys: declared on the records that hold them, and read with a message for each value that is wrong."""

import dataclasses
import json
import typing
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, NoReturn, TypeVar

from scaling.errors import UsageError, suggest

T = TypeVar("T")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Key:
    """The rules for a key's value, beside the type of its field."""

    least: float = 1
    most: float = 10**9
    choices: Sequence[str] = ()
    words: Mapping[str, int] = dataclasses.field(default_factory=dict)  # such as auto, each with its stand-in
    hint: str = ""  # ends the message for a number that is out of range
    cuda_only: bool = False
    for_scripts: bool = True  # False where a script would never see it
    strategies: Sequence[str] = ()  # those that it applies to, if not to all
    splits_curves: bool = True  # for a key of Training: launches that differ in it are on different curves


class DeclaredKey(NamedTuple):
    """A key of a record, with the value that it has there."""

    name: str  # dotted, such as ddp.bucket_mb
    rules: Key
    value: Any
    default: Any

    @property
    def is_changed(self) -> bool:
        """Return whether the value is not the default."""
        return bool(self.value != self.default)

    @property
    def override(self) -> str:
        """Return the key and its value as they would be typed, such as `tune.compile=true`."""
        return f"{self.name}={as_typed_value(self.value)}"


def key(default: Any = dataclasses.MISSING, **rules: Any) -> Any:
    """Return a dataclass field that is read from the config's key of the same name, by the rules of `Key`.

    The default is used where a stored study or a user's own config lacks the key.
    """
    return dataclasses.field(default=default, metadata={"key": Key(**rules)})


def declared(record: Any, prefix: str = "") -> Iterator[DeclaredKey]:
    """Yield each field of a dataclass that was made with `key`, and those of the groups of keys inside it."""
    for field in dataclasses.fields(record):
        if "key" not in field.metadata:
            continue
        value = getattr(record, field.name)
        if dataclasses.is_dataclass(value):
            yield from declared(value, f"{prefix}{field.name}.")
        else:
            yield DeclaredKey(prefix + field.name, field.metadata["key"], value, field.default)


class Keys:
    """A reader of one group of a config. It raises UsageError for a wrong value, and remembers which keys it read."""

    def __init__(self, values: dict[str, Any], prefix: str = "") -> None:
        self._values = values
        self._prefix = prefix  # the group's name and a dot, for messages
        self._read: set[str] = set()

    def fields_of(self, kind: Any, *, only_given: bool = False) -> dict[str, Any]:
        """Return the checked values of the keys that the dataclass `kind` declares, as arguments for it.

        A missing key that has no default is an error, unless `only_given` is set.
        """
        types = typing.get_type_hints(kind)
        values = {}
        for field in dataclasses.fields(kind):
            if "key" not in field.metadata:
                continue
            is_required = field.default is dataclasses.MISSING and not only_given
            if field.name in self or is_required:
                values[field.name] = self._checked_value(field.name, types[field.name], field.metadata["key"])
        return values

    def _checked_value(self, key: str, annotation: Any, rules: Key) -> Any:
        """Return a key's value, checked against its field's type and rules. A group of keys becomes its dataclass."""
        value = self.raw(key)
        types = typing.get_args(annotation) or (annotation,)  # `int | None` has two.
        if dataclasses.is_dataclass(types[0]):
            group = self.section(key)
            values = group.fields_of(annotation)
            group.refuse_unread()
            return annotation(**values)
        if value is None and type(None) in types:
            return None
        if isinstance(value, str) and value in rules.words:  # A word such as `auto` maps to a provisional number.
            return rules.words[value]
        # The error for a wrong number ends with the words that are allowed instead, as in ", or auto".
        message_end = "".join(f", or {word}" for word in rules.words) + rules.hint
        if int in types:
            return self.whole(key, int(rules.least), int(rules.most), also=message_end)
        if float in types:
            return self.number(key, rules.least, rules.most, also=message_end)
        if bool in types:
            return self.flag(key)
        return self.choice(key, rules.choices)

    def raw(self, key: str) -> Any:
        """Return a key's value unchecked, and note that the key was read."""
        if key not in self._values:
            raise UsageError(f"The config has no {self._prefix}{key}. Give it a value.")
        self._read.add(key)
        return self._values[key]

    def refuse(self, key: str, reason: str) -> NoReturn:
        """Raise a UsageError that reads "KEY=VALUE, but REASON"."""
        value = self._values[key]
        if isinstance(value, str) and value.isprintable():
            shown = value
        else:
            shown = json.dumps(value, separators=(",", ":"), default=str)
        raise UsageError(f"{self._prefix}{key}={shown:.200}, but {reason}")

    def __contains__(self, key: str) -> bool:
        return key in self._values

    def is_set(self, key: str, unset: str | None = None) -> bool:
        """Return whether the key has a value other than `unset`, which by default is null."""
        return bool(self.raw(key) != unset)

    def whole(self, key: str, least: int = 1, most: int = 10**9, also: str = "") -> int:
        """Return a key's value, which must be an integer in that range. `also` ends the message if it is not."""
        value = self.raw(key)
        if type(value) is not int or not least <= value <= most:
            self.refuse(key, f"it must be a whole number from {least} to {most:,}{also}.")
        return value

    def number(self, key: str, least: float, most: float = 1e9, also: str = "") -> float:
        """Return a key's value, which must be a number in that range. `also` ends the message if it is not."""
        value = self.raw(key)
        if type(value) not in (int, float) or not least <= value <= most:
            self.refuse(key, f"it must be a number from {least:g} to {most:,.0f}{also}.")
        return float(value)

    def flag(self, key: str) -> bool:
        """Return a key's value, which must be true or false."""
        value = self.raw(key)
        if not isinstance(value, bool):
            self.refuse(key, "it must be true or false.")
        return value

    def choice(self, key: str, choices: Sequence[str]) -> str:
        """Return a key's value, which must be one of the choices."""
        value = self.raw(key)
        if value not in choices:
            self.refuse(key, f"it must be one of: {', '.join(choices)}.")
        return str(value)

    def text(self, key: str) -> str:
        """Return a key's value, which must be one printable line. An integer is taken as its digits."""
        value = self.raw(key)
        text = str(value)
        is_printable_line = bool(text.strip()) and text.isprintable()
        if type(value) not in (str, int) or not is_printable_line:
            self.refuse(
                key, "it must be a line of text. To make it so, quote it: on the command line, twice, as \"'...'\"."
            )
        return text

    def path(self, key: str) -> Path:
        """Return a key's value as an absolute path, with `~` expanded."""
        try:
            return Path(self.text(key)).expanduser().absolute()
        except RuntimeError:
            self.refuse(key, "that home folder is unknown. Give the full path.")

    def each(self, key: str, read: Callable[["Keys", str], T]) -> list[T]:
        """Return the items of a key's list, each read with `read`, such as `Keys.text`. A lone value is one item."""
        value = self.raw(key)
        items = value if isinstance(value, list) else [value]
        if not items:
            self.refuse(key, "it needs at least one value.")
        return [read(Keys({key: item}, self._prefix), key) for item in items]

    def section(self, key: str) -> "Keys":
        """Return a reader of the group of keys that has this name."""
        value = self.raw(key)
        if not isinstance(value, dict):
            self.refuse(key, f"it is a group of keys. Set one with {self._prefix}{key}.KEY=VALUE.")
        return Keys(value, f"{self._prefix}{key}.")

    def unread(self) -> dict[str, Any]:
        """Return the keys that have not been read yet, with their values."""
        return {key: value for key, value in self._values.items() if key not in self._read}

    def refuse_unread(self) -> None:
        """Raise UsageError if there is a key that nothing has read. The user would believe that it took effect."""
        unread = list(self.unread())
        if unread:
            raise UsageError(f"There is no key {self._prefix}{unread[0]}. {suggest(str(unread[0]), self._read)}")


def with_each_text(value: Any, change: Callable[[str], str]) -> Any:
    """Return a copy of a config's value, with `change` applied to every string in it."""
    if isinstance(value, dict):
        return {key: with_each_text(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [with_each_text(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def flattened(config: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return the values of a nested config by dotted name, so that {"a": {"b": 1}} becomes {"a.b": 1}."""
    flat: dict[str, Any] = {}
    for name, value in config.items():
        if isinstance(value, dict):
            flat |= flattened(value, f"{prefix}{name}.")
        else:
            flat[f"{prefix}{name}"] = value
    return flat


def as_typed_value(value: Any) -> str:
    """Return a value as it would be typed in an override, such as `true`, `null`, or `25` for 25.0."""
    if value is None or isinstance(value, bool):
        return json.dumps(value)
    if isinstance(value, float):
        return str(value).removesuffix(".0")
    return str(value)
