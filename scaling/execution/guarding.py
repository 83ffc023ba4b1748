"""The launcher's side of the guard: its settings for a process that runs the user's code, and its reports.

The guard runs inside that process, and diverts its writes into a scratch folder, so that the user's files stay as they
were.
"""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from scaling.guard.scratch import REFUSAL
from scaling.guard.settings import Settings
from scaling.hook.folder import HOOKS
from scaling.record.script import split_command
from scaling.record.secrets import PREFIX, clean_text
from scaling.record.spec import GuardSpec, ModelSpec
from scaling.record.store import FOLDERS_OF_RUNS, RunFiles


def guard_settings(
    scratch: Path, hook: Path, models: Sequence[ModelSpec], guard: GuardSpec, run: RunFiles | None
) -> Settings:
    """Return the settings of the guard, which diverts what the user's code writes into the folder `scratch`.

    The working folder and the paths that the models name are guarded even where they lie inside a cache. A run's own
    records are left out when that code lists a folder. `run` is None for a helper process, which has none.
    `hook` is the folder from which Python loads the guard.
    """
    records = []
    if run:
        records = [*run.own_files, *(run.study_dir / name for name in (*FOLDERS_OF_RUNS, HOOKS))]
    models_paths = [path for model in models for path in _named_paths(model)]
    return Settings(
        scratch=str(scratch.resolve()),
        hook=str(hook),
        guarded=[str(Path.cwd()), *models_paths],
        writable=guard.writable,
        hidden=[str(path.resolve()) for path in records],
        uploads=guard.uploads,
    )


def secrets_in(environment: Mapping[str, str]) -> dict[str, str]:
    """Return those of an environment's variables in which we pass secrets on to the user's code."""
    return {name: value for name, value in environment.items() if name.startswith(PREFIX)}


def refusal_in(scratch: Path | None) -> str | None:
    """Return the reason that the guard wrote into a scratch folder when it stopped a launch, or None if it has not."""
    if scratch is None:
        return None
    try:
        lines = (scratch / REFUSAL).read_text(errors="replace").splitlines()
    except OSError:
        return None
    return clean_text(lines[0]) if lines else None


def _named_paths(model: ModelSpec) -> Iterator[str]:
    """Yield the folder of a model's file, and each argument that looks like a path outside the working folder."""
    if model.location.endswith(".py"):
        yield str(Path(model.location).parent)
    if model.kind.runs_as_command:
        arguments = split_command(model.command).arguments
    else:
        arguments = [str(value) for value in model.args.values()]
    for argument in arguments:
        _, _, path = argument.rpartition("=")  # as in --data=/some/path
        if path.startswith(("/", "~/", "../")):
            yield os.path.abspath(os.path.expanduser(path))  # noqa: PTH100, PTH111 (these never raise)
