"""A config's keys: declared on the records that hold them, and read with a message for each value that is wrong."""

import dataclasses
import json
import typing
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from scaling.errors import UsageError, suggest

T = TypeVar("T")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Key:
    """What a key may hold, beside the type of its field."""

    least: float = 1
    most: float = 10**9
    choices: Sequence[str] = ()
    words: Mapping[str, int] = dataclasses.field(default_factory=dict)  # such as auto, each with its stand-in
    hint: str = ""
    cuda_only: bool = False
    for_scripts: bool = True  # False where a script would never see it
    strategies: Sequence[str] = ()  # those that it applies to, if not to all
    splits_curves: bool = True  # for a key of Training


def key(default: Any = dataclasses.MISSING, **rules: Any) -> Any:
    """Declares a field to be the key of that name. The default stands where an older study or config lacks it."""
    return dataclasses.field(default=default, metadata={"key": Key(**rules)})


def declared(record: Any, prefix: str = "") -> Iterator[tuple[str, Key, Any, Any]]:
    """Each key of a record and of the groups in it: its dotted name, its rules, its value and its default."""
    for field in dataclasses.fields(record):
        if (rules := field.metadata.get("key")) is None:
            continue
        if dataclasses.is_dataclass(value := getattr(record, field.name)):
            yield from declared(value, f"{prefix}{field.name}.")
        else:
            yield prefix + field.name, rules, value, field.default


class Keys:
    def __init__(self, values: dict[str, Any], prefix: str = "") -> None:
        self._values, self._prefix = values, prefix
        self._read: set[str] = set()

    def fields_of(self, kind: Any, *, only_given: bool = False) -> dict[str, Any]:
        """The values of the keys that a record declares."""
        hints = typing.get_type_hints(kind)
        return {
            field.name: self._as_declared(field.name, hints[field.name], field.metadata["key"])
            for field in dataclasses.fields(kind)
            if "key" in field.metadata
            and (field.name in self or (field.default is dataclasses.MISSING and not only_given))
        }

    def _as_declared(self, key: str, kind: Any, rules: Key) -> Any:
        value, kinds = self.raw(key), typing.get_args(kind) or (kind,)
        if dataclasses.is_dataclass(kinds[0]):
            group = self.section(key)
            values = group.fields_of(kind)
            group.refuse_unread()
            return kind(**values)
        if value is None and type(None) in kinds:
            return None
        if isinstance(value, str) and value in rules.words:
            return rules.words[value]
        also = "".join(f", or {word}" for word in rules.words) + rules.hint
        if int in kinds:
            return self.whole(key, int(rules.least), int(rules.most), also)
        if float in kinds:
            return self.number(key, rules.least, rules.most, also)
        return self.flag(key) if bool in kinds else self.choice(key, rules.choices)

    def raw(self, key: str) -> Any:
        if key not in self._values:
            raise UsageError(f"The config has no {self._prefix}{key}. Give it a value.")
        self._read.add(key)
        return self._values[key]

    def refuse(self, key: str, reason: str) -> NoReturn:
        value = self._values[key]
        shown = (
            value
            if isinstance(value, str) and value.isprintable()
            else json.dumps(value, separators=(",", ":"), default=str)
        )
        raise UsageError(f"{self._prefix}{key}={shown:.200}, but {reason}")

    def __contains__(self, key: str) -> bool:
        return key in self._values

    def is_set(self, key: str, unset: str | None = None) -> bool:
        return bool(self.raw(key) != unset)

    def whole(self, key: str, least: int = 1, most: int = 10**9, also: str = "") -> int:
        value = self.raw(key)
        if type(value) is not int or not least <= value <= most:
            self.refuse(key, f"it must be a whole number from {least} to {most:,}{also}.")
        return value

    def number(self, key: str, least: float, most: float = 1e9, also: str = "") -> float:
        value = self.raw(key)
        if type(value) not in (int, float) or not least <= value <= most:
            self.refuse(key, f"it must be a number from {least:g} to {most:,.0f}{also}.")
        return float(value)

    def flag(self, key: str) -> bool:
        value = self.raw(key)
        if not isinstance(value, bool):
            self.refuse(key, "it must be true or false.")
        return value

    def choice(self, key: str, choices: Sequence[str]) -> str:
        value = self.raw(key)
        if value not in choices:
            self.refuse(key, f"it must be one of: {', '.join(choices)}.")
        return str(value)

    def text(self, key: str) -> str:
        value = self.raw(key)
        if type(value) not in (str, int) or not str(value).strip() or not str(value).isprintable():
            self.refuse(
                key, "it must be a line of text. To make it so, quote it: on the command line, twice, as \"'...'\"."
            )
        return str(value)

    def path(self, key: str) -> Path:
        try:
            return Path(self.text(key)).expanduser().absolute()
        except RuntimeError:
            self.refuse(key, "that home folder is unknown. Give the full path.")

    def each(self, key: str, read: Callable[["Keys", str], T]) -> list[T]:
        """A list of values, or a single one."""
        value = self.raw(key)
        if value == []:
            self.refuse(key, "it needs at least one value.")
        return [read(Keys({key: item}, self._prefix), key) for item in (value if isinstance(value, list) else [value])]

    def section(self, key: str) -> "Keys":
        value = self.raw(key)
        if not isinstance(value, dict):
            self.refuse(key, f"it is a group of keys. Set one with {self._prefix}{key}.KEY=VALUE.")
        return Keys(value, f"{self._prefix}{key}.")

    def unread(self) -> dict[str, Any]:
        return {key: value for key, value in self._values.items() if key not in self._read}

    def refuse_unread(self) -> None:
        """A key that nothing reads would leave the user believing that it took effect."""
        for key in self.unread():
            raise UsageError(f"There is no key {self._prefix}{key}. {suggest(str(key), self._read)}")


def with_each_text(value: Any, change: Callable[[str], str]) -> Any:
    """A config's value, with `change` applied to every string in it."""
    if isinstance(value, dict):
        return {key: with_each_text(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [with_each_text(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def flattened(config: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """By dotted name."""
    flat: dict[str, Any] = {}
    for name, value in config.items():
        flat |= flattened(value, f"{prefix}{name}.") if isinstance(value, dict) else {f"{prefix}{name}": value}
    return flat


def show(value: Any) -> str:
    """As it would be typed in an override."""
    if value is None or isinstance(value, bool):
        return json.dumps(value)
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)
