"""What the user asked for, read from the config that a spec stores.

A spec's fields hold what was settled: a number where the user said `auto`, and one count where they gave a list. What
they said is only in the stored config. Code past `config/` reads it through `spec.requested`.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from scaling.record.keys import Keys, flattened

AutoKey = Literal["precision", "threads", "loader_workers", "warmup", "steps"]


@dataclass(frozen=True)
class Requested:
    """A typed view of a stored config. A key that the config lacks reads as its default."""

    _config: Mapping[str, Any]

    def is_auto(self, key: AutoKey) -> bool:
        """Return whether the user's config has `auto` for that key."""
        return self.has_value(key, "auto")

    def has_value(self, key: str, value: object) -> bool:
        """Return whether the user's config has that value for a top-level key."""
        return bool(self._config.get(key) == value)

    @property
    def largest_batch(self) -> bool:
        """Return whether the user asked for `batch_size=max`."""
        return self.has_value("batch_size", "max")

    @property
    def counts(self) -> list[int]:
        """Return the counts of GPUs if the user gave a list of them, and otherwise an empty list."""
        gpus = self._config.get("gpus")
        return list(gpus) if isinstance(gpus, list) else []

    @property
    def repeats(self) -> int:
        """Return the number of launches that the user asked for at each count."""
        return int(self._config.get("repeats", 1))

    @property
    def accumulation(self) -> int:
        """Return the key `accumulation` as the user gave it. The launch's may differ, as under `global_batch_size`."""
        return int(self._config.get("accumulation", 1))

    @property
    def precision(self) -> str:
        """Return the key `precision`, which may be "auto"."""
        return str(self._config.get("precision", "auto"))

    @property
    def resume(self) -> bool:
        """Return whether the user asked only for the launches that the study lacks."""
        return bool(self._config.get("resume"))

    @property
    def mlflow(self) -> bool:
        """Return whether the launch is to be logged to MLflow."""
        return bool(self._config.get("mlflow", {}).get("enabled"))

    @property
    def max_buckets(self) -> int | None:
        """Return the key `data.max_buckets`, or None if the model brings its own data."""
        data = self._config.get("data") or {}
        return data.get("max_buckets")

    @property
    def is_suite(self) -> bool:
        """Return whether the launch is a part of one of the classic suites."""
        return bool(self._config.get("suite"))

    def as_config(self) -> dict[str, Any]:
        """Return a shallow copy of the whole config. Its nested groups are shared, so they must not be changed."""
        return dict(self._config)

    def keys(self) -> Keys:
        """Return a reader of the config, for a command that checks a group of its own or refuses a value."""
        return Keys(self.as_config())

    def by_dotted_name(self) -> dict[str, Any]:
        """Return the value of every key, under a name such as `ddp.bucket_mb`."""
        return flattened(self._config)
