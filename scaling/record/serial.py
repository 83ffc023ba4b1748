"""Dataclasses to and from versioned JSON files."""

import collections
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

# Raise this when a field changes its name or meaning, and migrate older files in `load`. A new field with a default
# needs neither.
FORMAT_VERSION = 1
SMALLEST, LARGEST = 1e-100, 1e100  # of a float, so that what is worked out from it stays finite
MAX_BYTES = 4_000_000_000

T = TypeVar("T")


class RecordError(Exception):
    """A stored file cannot be used. The message names it."""


def write_atomically(path: Path, content: str | bytes | Iterable[str | bytes], *, durable: bool = True) -> None:
    """A reader sees the old file or the new one, never a part."""
    temporary = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        with temporary.open("wb") as file:
            for piece in [content] if isinstance(content, str | bytes) else content:
                file.write(piece.encode(errors="surrogateescape") if isinstance(piece, str) else piece)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def digest(value: Any) -> str:
    """A short hash of JSON-like data."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]


def digest_each(items: Iterable[Any]) -> str:
    """As `digest` of their list, which is never built."""
    checksum, items, separator = hashlib.sha256(b"["), iter(items), ""
    while some := list(itertools.islice(items, 1000)):
        checksum.update((separator + json.dumps(some, sort_keys=True)[1:-1]).encode())
        separator = ", "
    checksum.update(b"]")
    return checksum.hexdigest()[:12]


def save(path: Path, record: Any, *, durable: bool = True) -> None:
    fields = {"format_version": FORMAT_VERSION, **_as_fields(record)}
    write_atomically(path, json.dumps(fields, indent=1, allow_nan=False) + "\n", durable=durable)


def _as_fields(value: Any) -> Any:
    if isinstance(value, list):
        return [_as_fields(item) for item in value]
    if not dataclasses.is_dataclass(value):
        return value
    fields = {field.name: _as_fields(getattr(value, field.name)) for field in dataclasses.fields(value)}
    return dict(collections.ChainMap(*reversed(fields.values()))) if hasattr(value, "stored_flat") else fields


def load(path: Path, kind: type[T]) -> T:
    try:
        if not stat.S_ISREG((status := path.stat()).st_mode) or status.st_size > MAX_BYTES:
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
    """Builds a dataclass, checking each field's type. Keys that it doesn't have are passed over."""
    return typing.cast(T, _convert(kind, fields, "the file"))


_hints = functools.cache(typing.get_type_hints)


def _convert(kind: Any, value: Any, name: str) -> Any:
    if kind is Any:
        return value
    if kind is float:
        if type(value) in (int, float) and (value == 0 or SMALLEST < abs(value) < LARGEST):
            return float(value)
    elif kind in (int, str, bool):
        if type(value) is kind and (kind is not int or abs(value) < 2**63):
            return value
    elif isinstance(kind, type) and not isinstance(kind, types.GenericAlias):
        if isinstance(value, dict):
            value = dict.fromkeys(_hints(kind), value) if hasattr(kind, "stored_flat") else value
            given = {key: _convert(hint, value[key], key) for key, hint in _hints(kind).items() if key in value}
            try:
                return kind(**given)
            except TypeError as error:
                raise ValueError(f"{name} lacks a field ({error})") from error
    elif isinstance(kind, types.UnionType):  # always `X | None`
        return None if value is None else _convert(kind.__args__[0], value, name)
    elif kind.__origin__ is list:
        if isinstance(value, list):
            if kind.__args__[0] is float and set(map(type, value)) == {float} and math.hypot(*value) < LARGEST:
                return value  # most of a study is its step times and losses
            return [_convert(kind.__args__[0], item, name) for item in value]
    elif kind.__origin__ is dict and isinstance(value, dict):
        return {key: _convert(kind.__args__[1], item, name) for key, item in value.items()}
    raise ValueError(f"{name} holds {value!r:.40}")
