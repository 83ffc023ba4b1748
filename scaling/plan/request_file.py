"""Reading the YAML file of `plan --request`, which lists the kinds of run of one request."""

import contextlib
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from scaling.config.amounts import read_margin
from scaling.config.flags import TABLE_KEYWORDS, read_flag, table_options
from scaling.config.yaml_file import read_mapping
from scaling.errors import UsageError, suggest
from scaling.importers.tables.roles import TableOptions
from scaling.interface.sources import path_of
from scaling.plan.flags import FLAGS, PlanFlags, read_flags

WORK_KEYS = ("tokens", "samples", "audio_hours", "epochs")
# At the top of the file, one of these could be taken for that of the whole request.
OWN_KEYS = {"name", "runs", "budget", "gpu_hours", *WORK_KEYS}
KIND_KEYS = ({"name", "study"} | FLAGS.keys() | TABLE_KEYWORDS) - {"margin", "out", "only_gpus"}
TOP_KEYS = {"kinds", "margin"} | (KIND_KEYS - OWN_KEYS)
LIST_KEYS = {"gpus", "pause", "link", "column", "skip_lines", "counts"}
EXAMPLE = "kinds: [{name: Trials, study: outputs/lm, tokens: 1B, runs: 20}]"


@dataclass(frozen=True)
class StatedKind:
    """One kind of run, as the file states it."""

    name: str
    source: Path
    table_options: TableOptions
    flags: PlanFlags


def read_request(path: Path, margin: str | float | None = None) -> list[StatedKind]:
    """Return the kinds of run in a request's file, each with the request's margin. `margin` overrules the file's.

    Raise UsageError for any mistake in it.
    """
    given_margin = read_flag("margin", margin, read_margin)
    document = read_mapping(path, kind="a request", wrapper="request", example=EXAMPLE)
    with naming(path):
        shared = _with_plain_keys(document)
        entries = shared.pop("kinds", None)
        if not entries or not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
            raise UsageError(f"List the kinds of run under the key kinds, as in {EXAMPLE}.")
        misplaced = sorted(shared.keys() & OWN_KEYS)
        if misplaced:
            raise UsageError(f"{misplaced[0]} belongs to one kind of run. Move it there.")
        _check(shared, TOP_KEYS)
        read_flag("margin", shared.get("margin"), read_margin)  # So that a mistake is not put down to the first kind.
    if given_margin is not None:
        shared["margin"] = margin

    kinds: list[StatedKind] = []
    for number, entry in enumerate(entries, start=1):
        with naming(path, f"kind {number}"):
            kind = _read_kind(_with_plain_keys(entry), shared, path.parent)
            if any(kind.name == earlier.name for earlier in kinds):
                raise UsageError(f"An earlier kind is called {kind.name!r:.40} too. Give each its own name.")
        kinds.append(kind)
    return kinds


@contextlib.contextmanager
def naming(*places: object) -> Iterator[None]:
    """Begin any UsageError from the block with those places, and reword its flags as the file's keys."""
    try:
        yield
    except UsageError as error:
        raise UsageError(f"{', '.join(map(str, places))}: {with_keys(str(error))}") from error


def with_keys(message: str) -> str:
    """Return a message with each flag of `plan` as its key in the file, such as gpus_per_node for --gpus-per-node."""

    def as_key(match: re.Match[str]) -> str:
        key = match["flag"].replace("-", "_").removeprefix("only_")
        if key not in KIND_KEYS | TOP_KEYS:
            return match[0]
        return f"{key}:" if match["before_number"] else key

    return re.sub(r"(?<!\S)--(?P<flag>[a-z]+(?:-[a-z]+)*)(?=(?P<before_number> \d)?)", as_key, message)


def _read_kind(entry: Mapping[str, Any], shared: Mapping[str, Any], folder: Path) -> StatedKind:
    """Return one kind of run. `shared` has the values for the keys that it lacks, and paths start from `folder`."""
    if "margin" in entry:
        raise UsageError("A margin applies once, to the total. Move it to the top of the file.")
    _check(entry, KIND_KEYS)
    values = {"runs": "1", **shared, **entry}
    for key in ("name", "study"):
        if key not in values:
            raise UsageError(f"It has no {key}. Give one, as in {EXAMPLE}.")
    if not values.keys() & {*WORK_KEYS, "convergence"}:
        raise UsageError("It has no work. Give tokens, samples, audio_hours or epochs.")
    if "convergence" in values:
        values["convergence"] = folder / path_of(values["convergence"])
    if "link" in values:
        links = values["link"] if isinstance(values["link"], list) else [values["link"]]
        values["link"] = [folder / path_of(link) for link in links]
    values["only_gpus"] = values.pop("gpus", None)  # Whoever writes "gpus: 16" beside a run means to run it on 16.
    return StatedKind(
        name=" ".join(values["name"].split()),
        source=folder / path_of(values["study"]),
        table_options=table_options({key: value for key, value in values.items() if key in TABLE_KEYWORDS}),
        flags=read_flags(values),
    )


def _with_plain_keys(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the mapping with its keys in lower case and with underscores, so that gpus-per-node is a key too."""
    plain = {}
    for key, value in values.items():
        name = key.strip().lower().replace("-", "_")
        if name in plain:
            raise UsageError(f"{name} comes twice. Keep one.")
        plain[name] = value
    return plain


def _check(values: Mapping[str, Any], keys: set[str]) -> None:
    """Raise UsageError for a key that is not one of `keys`, or whose value is empty or of the wrong shape."""
    for key, value in values.items():
        if key not in keys:
            raise UsageError(f"There is no key {key!r:.40}. {suggest(key, keys)}")
        texts = [value]
        if isinstance(value, list) and key in LIST_KEYS:
            texts = value
        elif isinstance(value, dict) and key == "column":
            texts = list(value.values())
        if not all(isinstance(text, str) for text in texts):
            raise UsageError(f"{key} takes a plain value, and not {value!r:.40}.")
        if not texts or not all(text.strip() for text in texts):
            raise UsageError(f"{key} has no value. Give one, or delete the line.")
