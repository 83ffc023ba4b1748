"""Reading a config's values by type and range, with a message for each that is wrong."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from scaling.errors import UsageError, suggest

T = TypeVar("T")


class Keys:
    def __init__(self, values: dict[str, Any], prefix: str = "") -> None:
        self._values, self._prefix = values, prefix
        self._read: set[str] = set()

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

    def whole_or_auto(self, key: str, least: int, most: int) -> int | None:
        return self.whole(key, least, most, also=", or auto") if self.is_set(key, "auto") else None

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
