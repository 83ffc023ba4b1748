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
TABLE_KEYWORDS = {"column", "sheet", "gpus_per_node", "skip_lines", "counts", *TABLE_CHOICES}
DECIMAL_MARKS = {"point": ".", "comma": ","}


def read_flag(name: str, value: Any, read: Callable[[str], T]) -> T | None:
    """Return what `read` makes of a flag's value as text, or None if the flag was not given.

    A list is joined with commas first. A UsageError from `read` is raised again with the flag's name before it.
    """
    if value is None:
        return None
    is_list = isinstance(value, Iterable) and not isinstance(value, str)
    text = ",".join(map(str, value)) if is_list else str(value)
    try:
        return read(text)
    except UsageError as error:
        raise UsageError(f"{_as_flag(name)}: {error}") from error


def _as_flag(keyword: str) -> str:
    """Return the flag for a keyword, such as --time-unit for time_unit."""
    return "--" + keyword.replace("_", "-")


def words_in(overrides: Iterable[str] | str) -> list[str]:
    """Return overrides as a list of words. One string is split as a shell would split it."""
    return shlex.split(overrides) if isinstance(overrides, str) else list(map(str, overrides))


def one_of(choices: Collection[str]) -> Callable[[str], str]:
    """Return a reader for `read_flag` that takes only these choices."""

    def read(text: str) -> str:
        if text not in choices:
            raise UsageError(f"{text!r:.40} is none of the choices. {suggest(text, choices)}")
        return text

    return read


def at_most_one(**flags: Any) -> None:
    """Raise UsageError if more than one of these flags has a value."""
    given = [_as_flag(name) for name, value in flags.items() if value is not None]
    if len(given) > 1:
        raise UsageError(f"{' and '.join(given)} cannot go together. Give one of them.")


def read_pairs(given: Mapping[str, Any] | Iterable[str] | None) -> dict[str, Any]:
    """Return values by name, from a mapping or from one or more texts of NAME=VALUE. A name may hold "=" itself."""
    if isinstance(given, Mapping):
        return dict(given)
    if isinstance(given, str):
        given = [given]
    pairs = {}
    for text in given or ():
        name, _, value = str(text).rpartition("=")
        pairs[name] = value
    return pairs


def table_options(flags: Mapping[str, Any], *, comparing: bool = False) -> TableOptions:
    """Return the options for reading a user's table, from the flags by keyword. Raise UsageError for a wrong one."""
    unknown = sorted(flags.keys() - TABLE_KEYWORDS)
    if unknown:
        raise UsageError(f"There is no keyword {unknown[0]}. The keywords are the command's flags: see its --help.")
    columns = read_pairs(flags.get("column"))
    for name, role in columns.items():
        if not name or role not in ROLES:
            raise UsageError(f"--column takes a header, an equals sign and a role. {suggest(str(role), ROLES)}")
    chosen = {name: read_flag(name, flags.get(name), one_of(choices)) for name, choices in TABLE_CHOICES.items()}
    return TableOptions(
        columns=columns,
        scaling=chosen["scaling"],
        time_unit_s=SECONDS[chosen["time_unit"]] if chosen["time_unit"] else None,
        decimal_mark=DECIMAL_MARKS[chosen["decimal"]] if chosen["decimal"] else None,
        sheet=read_flag("sheet", flags.get("sheet"), str),
        gpus_per_node=read_flag("gpus_per_node", flags.get("gpus_per_node"), read_whole),
        skipped_lines=read_flag("skip_lines", flags.get("skip_lines"), _read_lines) or (),
        counts=read_flag("counts", flags.get("counts"), _read_row_counts) or (),
        comparing=comparing,
    )


def _read_lines(text: str) -> LineRanges:
    """Return the lines in a text such as "3,7-9,20-"."""
    return LineRanges([_read_line_range(part) for part in text.split(",")])


def _read_line_range(text: str) -> range:
    """Return the lines in a text such as "3", "7-9" or "20-", which goes on to the end of the file."""
    match = re.fullmatch(r"(?P<first>[0-9]{1,9})(?P<dash>-(?P<last>[0-9]{1,9})?)?", text.strip())
    runs_backwards = match and match["last"] and int(match["last"]) < int(match["first"])
    if not match or runs_backwards:
        raise UsageError(f"{text!r:.40} is no line or range of lines. Write 3, 7-9, or 20- for all from line 20.")
    first = int(match["first"])
    if not match["dash"]:
        return range(first, first + 1)
    last = int(match["last"]) if match["last"] else sys.maxsize
    return range(first, last + 1)


def _read_row_counts(text: str) -> list[int]:
    """Return the counts in a text such as "1,2,4", in the order given: one for each row of a table."""
    return [read_whole(count) for count in text.split(",")]
