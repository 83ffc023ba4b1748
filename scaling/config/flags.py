"""The flags of `summarize`, `plan` and `compare`, whether they come as text or as `scaling.api`'s keywords."""

import re
import shlex
import sys
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, TypeVar

from scaling.config.amounts import read_whole
from scaling.errors import UsageError, suggest
from scaling.importers.tables.headers import ROLES, SECONDS
from scaling.importers.tables.roles import LineRanges, TableOptions

T = TypeVar("T")
Amount = str | float | None

TABLE_CHOICES = {"scaling": ("weak", "strong"), "time_unit": ("ms", "s", "min", "h"), "decimal": ("point", "comma")}


def read_flag(name: str, value: Any, read: Callable[[str], T]) -> T | None:
    if value is None:
        return None
    try:
        return read(
            ",".join(map(str, value)) if isinstance(value, Iterable) and not isinstance(value, str) else str(value)
        )
    except UsageError as error:
        raise UsageError(f"--{name.replace('_', '-')}: {error}") from error


def words_in(overrides: Iterable[str] | str) -> list[str]:
    return shlex.split(overrides) if isinstance(overrides, str) else list(map(str, overrides))


def one_of(choices: Collection[str]) -> Callable[[str], str]:
    def read(text: str) -> str:
        if text not in choices:
            raise UsageError(f"{text!r:.40} is none of the choices. {suggest(text, choices)}")
        return text

    return read


def at_most_one(**flags: Any) -> None:
    if len(given := [f"--{name.replace('_', '-')}" for name, value in flags.items() if value is not None]) > 1:
        raise UsageError(f"{' and '.join(given)} cannot go together. Give one of them.")


def read_pairs(given: Mapping[str, Any] | Iterable[str] | None) -> dict[str, Any]:
    """From a mapping, or from texts of NAME=VALUE."""
    if isinstance(given, Mapping):
        return dict(given)
    return dict(str(text).rpartition("=")[::2] for text in ([given] if isinstance(given, str) else given or ()))


def table_options(flags: Mapping[str, Any], *, comparing: bool = False) -> TableOptions:
    for name in flags.keys() - {"column", "sheet", "gpus_per_node", "skip_lines", "counts", *TABLE_CHOICES}:
        raise UsageError(f"There is no keyword {name}. The keywords are the command's flags: see its --help.")
    columns = read_pairs(flags.get("column"))
    for name, role in columns.items():
        if not name or role not in ROLES:
            raise UsageError(f"--column takes a header, an equals sign and a role. {suggest(str(role), ROLES)}")
    scaling, unit, mark = (read_flag(name, flags.get(name), one_of(its)) for name, its in TABLE_CHOICES.items())
    return TableOptions(
        columns=columns,
        scaling=scaling,
        time_unit_s=SECONDS[unit] if unit else None,
        decimal_mark=mark and {"point": ".", "comma": ","}[mark],
        sheet=read_flag("sheet", flags.get("sheet"), str),
        gpus_per_node=read_flag("gpus_per_node", flags.get("gpus_per_node"), read_whole),
        skipped_lines=read_flag("skip_lines", flags.get("skip_lines"), _read_lines) or (),
        counts=read_flag("counts", flags.get("counts"), _read_row_counts) or (),
        comparing=comparing,
    )


def _read_lines(text: str) -> LineRanges:
    """Return the lines in a text such as "3,7-9,20-"."""
    ranges = []
    for part in text.split(","):
        found = re.fullmatch(r"([0-9]{1,9})(-([0-9]{1,9})?)?", part.strip())
        if not found or (found[3] and int(found[3]) < int(found[1])):
            raise UsageError(f"{part!r:.40} is no line or range of lines. Write 3, 7-9, or 20- for all from line 20.")
        first = int(found[1])
        last = int(found[3] or sys.maxsize) if found[2] else first
        ranges.append(range(first, last + 1))
    return LineRanges(ranges)


def _read_row_counts(text: str) -> list[int]:
    return [read_whole(count) for count in text.split(",")]
