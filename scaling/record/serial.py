"""Dataclasses to and from versioned JSON files."""

import dataclasses
import functools
import hashlib
import itertools
import json
import math
import os
import stat
import types
import typing
import uuid
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeVar

# Raise this when a field changes its name or meaning, and convert older files in migrations.py. A new field with a
# default needs neither.
FORMAT_VERSION = 1
# A stored float is 0 or has a magnitude between these, so that what is worked out from it stays finite.
MIN_FLOAT = 1e-100
MAX_FLOAT = 1e100
MAX_BYTES = 4_000_000_000

T = TypeVar("T")


class RecordError(Exception):
    """A stored file cannot be used. The message names it."""


def write_atomically(path: Path, content: str | bytes | Iterable[str | bytes], *, durable: bool = True) -> None:
    """Write text, bytes or pieces of either to a file, so that a reader sees the old file or the whole new one.

    With `durable`, wait until the content is on the disk.
    """
    temporary = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.tmp")
    pieces = [content] if isinstance(content, str | bytes) else content
    try:
        with temporary.open("wb") as file:
            for piece in pieces:
                file.write(piece.encode(errors="surrogateescape") if isinstance(piece, str) else piece)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def digest(value: Any) -> str:
    """Return a short hash of JSON-like data."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]


def digest_each(items: Iterable[Any]) -> str:
    """Return the same hash as `digest(list(items))`, without holding the whole list in memory.

    It hashes the list's JSON text piece by piece: the brackets, and the items in chunks with commas between them.
    """
    checksum = hashlib.sha256(b"[")
    remaining = iter(items)
    separator = ""
    while chunk := list(itertools.islice(remaining, 1000)):
        without_brackets = json.dumps(chunk, sort_keys=True)[1:-1]
        checksum.update((separator + without_brackets).encode())
        separator = ", "
    checksum.update(b"]")
    return checksum.hexdigest()[:12]


def save(path: Path, record: Any, *, durable: bool = True, indent: int | None = 1) -> None:
    """Write a dataclass to a JSON file, atomically and with the format's version. No `indent` is far quicker."""
    fields = {"format_version": FORMAT_VERSION, **_as_fields(record)}
    write_atomically(path, json.dumps(fields, indent=indent, allow_nan=False) + "\n", durable=durable)


def _as_fields(value: Any) -> Any:
    """Return a value as JSON-like data, in which each dataclass has become a dict of its fields.

    A dataclass that is marked `stored_flat` holds other dataclasses, whose fields are merged into one dict.
    """
    if isinstance(value, list):
        return [_as_fields(item) for item in value]
    if not dataclasses.is_dataclass(value):
        return value
    fields = {field.name: _as_fields(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if not hasattr(value, "stored_flat"):
        return fields
    merged: dict[str, Any] = {}
    for part in fields.values():
        merged |= part
    return merged


def load(path: Path, kind: type[T]) -> T:
    """Return the dataclass of type `kind` that a JSON file holds. Raise RecordError if the file cannot be used."""
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode) or status.st_size > MAX_BYTES:
            raise ValueError(f"it is not a file of at most {MAX_BYTES // 10**9} GB")
        fields = json.loads(path.read_bytes())
        version = fields.get("format_version") if isinstance(fields, dict) else None
        if not isinstance(version, int):
            raise ValueError("it has no format_version")
        if version > FORMAT_VERSION:
            raise RecordError(
                f"{path.name} has format version {version}, and this release reads up to {FORMAT_VERSION}: "
                "upgrade scaling"
            )
        return from_json(kind, fields)
    except OSError as error:
        raise RecordError(f"{path.name} cannot be read: {error.strerror}") from error
    except (ValueError, OverflowError, RecursionError) as error:
        raise RecordError(f"{path.name} is damaged: {error}") from error


def from_json(kind: type[T], fields: Any) -> T:
    """Build a dataclass from JSON-like data, checking each field's type. Keys that are no field of it are ignored."""
    return typing.cast(T, _convert(kind, fields, "the file"))


_type_hints = functools.cache(typing.get_type_hints)


def _convert(kind: Any, value: Any, name: str) -> Any:
    """Return a JSON value as the type `kind`. Raise ValueError, which names the field, if it is not of that type."""
    if kind is Any:
        return value
    # Each branch returns if the value suits the type. Any other value reaches the error at the end.
    if kind is float:
        if _is_storable_number(value):
            return float(value)
    elif kind is int:
        if type(value) is int and abs(value) < 2**63:  # It fits into 64 bits.
            return value
    elif kind in (str, bool):
        if type(value) is kind:
            return value
    elif isinstance(kind, types.UnionType):  # always `X | None`
        return None if value is None else _convert(kind.__args__[0], value, name)
    elif isinstance(kind, types.GenericAlias):  # `list[X]` or `dict[str, X]`
        item_kind = kind.__args__[-1]
        if kind.__origin__ is list and isinstance(value, list):
            return _convert_list(item_kind, value, name)
        if kind.__origin__ is dict and isinstance(value, dict):
            return {key: _convert(item_kind, item, name) for key, item in value.items()}
    elif isinstance(value, dict):  # Any other type is a dataclass.
        return _convert_dataclass(kind, value, name)
    raise ValueError(f"{name} holds {value!r:.40}")


def _is_storable_number(value: Any) -> bool:
    """Return whether a JSON value is a number of a size that keeps what is worked out from it finite."""
    if type(value) not in (int, float):
        return False
    return bool(value == 0 or MIN_FLOAT < abs(value) < MAX_FLOAT)


def _convert_list(item_kind: Any, items: list[Any], name: str) -> list[Any]:
    """Return a JSON list with each item as the type `item_kind`."""
    # Most of a study is its step times and losses, so a list of floats has a fast path. No item exceeds the list's
    # Euclidean norm, so one comparison shows that all are finite and in range.
    is_list_of_floats = item_kind is float and set(map(type, items)) == {float}
    if is_list_of_floats and math.hypot(*items) < MAX_FLOAT:
        return items
    return [_convert(item_kind, item, name) for item in items]


def _convert_dataclass(kind: Any, fields: dict[str, Any], name: str) -> Any:
    """Return a JSON object as the dataclass `kind`. Raise ValueError if it lacks a field that has no default."""
    hints = _type_hints(kind)
    if hasattr(kind, "stored_flat"):
        # It is made of other dataclasses, whose fields are stored side by side. So each is read from the whole object.
        fields = dict.fromkeys(hints, fields)
    arguments = {key: _convert(hint, fields[key], key) for key, hint in hints.items() if key in fields}
    try:
        return kind(**arguments)
    except TypeError as error:
        raise ValueError(f"{name} lacks a field ({error})") from error
