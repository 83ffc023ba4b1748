"""A search's changes for a script that takes them through a framework's flags, such as those of Hugging Face's Trainer.

The search names each change by its setting, such as `loader_workers`. Here that becomes a change of `model.command`.
For a factory, or a script without such flags, every change stays as it is.
"""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any

from scaling.record.script_flags import describes_script, flags_for, is_same_flag, settings_with_flags, with_flags
from scaling.record.store import Run
from scaling.tune.changes import ARGUMENT
from scaling.tune.search import Candidate, Changes


class ScriptFlags:
    """Turns settings into the flags of the script that some launches ran."""

    def __init__(self, runs: Sequence[Run]) -> None:
        """`runs` ended well, and the first had no changes. A later one may have more settings, such as its workers'."""
        self._runs = runs

    def of(self, changes: Changes) -> dict[str, str]:
        """Return the flags, with their values, for those of the changes that are made through flags."""
        flags: dict[str, str] = {}
        for key, value in changes.items():
            for run in self._runs:
                if key in settings_with_flags(run):
                    flags |= flags_for(run, key, value)
                    break
        return flags

    def as_config_changes(self, changes: Changes) -> dict[str, Any]:
        """Return the changes with those that are made through flags folded into a new value of `model.command`."""
        flags = self.of(changes)
        if not flags:
            return dict(changes)
        baseline = self._runs[0]
        config_changes = {}
        for key, value in changes.items():
            if not self.of({key: value}) or describes_script(baseline, key):
                config_changes[key] = value
        command = changes.get("model.command", baseline.spec.model.command)
        return config_changes | {"model.command": with_flags(command, flags)}

    def is_among(self, candidate: Candidate, tried_keys: Iterable[str]) -> bool:
        """Return whether the user has given --try one of the flags through which the candidate is made."""
        names = [key.removeprefix(ARGUMENT) for key in tried_keys if key.startswith(ARGUMENT)]
        flags = self.of({candidate.key: candidate.value})
        return any(is_same_flag(f"--{name.lstrip('-')}", flag) for name in names for flag in flags)

    def was_ignored(self, change: Candidate, run: Run) -> bool:
        """Return whether a change was made through flags, and the launch `run` did not train with its value."""
        has_flags = bool(self.of({change.key: change.value}))
        return has_flags and settings_with_flags(run).get(change.key) != change.value


def with_seen_workers(run: Run) -> Run:
    """Return the launch with the loader workers that its script's flag gave, in place of the config's unused number."""
    workers = settings_with_flags(run).get("loader_workers")
    if workers is None:
        return run
    return dataclasses.replace(run, spec=run.spec.but(loader_workers=workers))
