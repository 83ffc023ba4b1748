"""A search of `scaling.tune` on disk: what was asked and, once it has ended, what it came to. Its trials are runs."""

import contextlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from scaling.record.serial import RecordError, load, save


@dataclass(frozen=True, kw_only=True)
class Search:
    """One search of `scaling.tune`, as `tuning/ID.json` stores it."""

    id: str
    key: str  # the same for the same command, whatever its budget
    started_unix_s: float
    words: list[str]  # the overrides as they were typed, without secrets
    budget_s: float
    allowed: list[str]
    also: dict[str, list[Any]]  # the user's own keys and script arguments, with the values to try
    convergence: str | None
    outcome: dict[str, Any] = field(default_factory=dict)  # the command's JSON


def save_search(study_dir: Path, search: Search) -> None:
    """Write a search to its file in the study's folder."""
    (study_dir / "tuning").mkdir(parents=True, exist_ok=True)
    save(study_dir / "tuning" / f"{search.id}.json", search)


def load_searches(study_dir: Path) -> list[Search]:
    """Return the study's searches, oldest first, leaving out any that cannot be read."""
    searches = []
    for path in study_dir.glob("tuning/*.json"):
        with contextlib.suppress(RecordError):
            searches.append(load(path, Search))
    return sorted(searches, key=lambda search: search.started_unix_s)
