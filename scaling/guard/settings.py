"""What the launcher tells the guard. It travels in the environment, so that every Python child gets it."""

import dataclasses
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass

VARIABLE = "SCALING_GUARD"


@dataclass(frozen=True)
class Settings:
    """The guard's settings for one launch. All paths are absolute."""

    scratch: str  # the launch's private folder. Its parent is the run's folder, which the launch may write to
    hook: str  # the folder whose `sitecustomize` installs the guard
    guarded: list[str]  # the user's files and folders, which are guarded even inside a cache
    writable: list[str]  # the files and folders that the user lets the launch really change
    hidden: list[str]  # the study's own files, which no listing shows
    uploads: bool  # whether the user lets the launch reach their trackers, the hub and object stores

    def variable(self) -> dict[str, str]:
        """Return the environment variable that holds these settings, as a dict of one item."""
        return {VARIABLE: json.dumps(dataclasses.asdict(self))}

    def added_to(self, environment: Mapping[str, str]) -> dict[str, str]:
        """Return a copy of the environment in which a Python process starts under the guard.

        It gets these settings as JSON and, first on PYTHONPATH, the hook's folder.
        """
        python_path = environment.get("PYTHONPATH", "").split(os.pathsep)
        other_folders = [folder for folder in python_path if folder not in ("", self.hook)]
        return {
            **environment,
            **self.variable(),
            "PYTHONPATH": os.pathsep.join([self.hook, *other_folders]),
        }


def settings_from_environment() -> Settings | None:
    """Return this process's settings, or None if it is not meant to be guarded."""
    if VARIABLE not in os.environ:
        return None
    return Settings(**json.loads(os.environ[VARIABLE]))
