"""The launcher's side of the guard: what it tells a process that runs the user's code, and what it hears back."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from scaling.console import say
from scaling.guard.scratch import REFUSAL
from scaling.guard.settings import Settings
from scaling.record.script import split_command
from scaling.record.secrets import clean_text
from scaling.record.spec import GuardSpec, ModelSpec
from scaling.record.store import FOLDERS_OF_RUNS, Run, RunFiles


def guard_settings(scratch: Path, models: Sequence[ModelSpec], guard: GuardSpec, run: RunFiles | None) -> Settings:
    """Return the settings for the ranks of a run, or for a helper process, which has no run."""
    own_files = [*run.own_files, *(run.study_dir / name for name in FOLDERS_OF_RUNS)] if run else []
    named = [path for model in models for path in _named_paths(model)]
    return Settings(
        scratch=str(scratch.resolve()),
        guarded=[str(Path.cwd()), *named],
        writable=guard.writable,
        hidden=[str(path.resolve()) for path in own_files],
        uploads=guard.uploads,
    )


def refusal_in(scratch: Path | None) -> str | None:
    """Return why the guard has stopped the launch, if it has."""
    with contextlib.suppress(OSError):
        lines = (scratch / REFUSAL).read_text(errors="replace").splitlines() if scratch else []
        return clean_text(lines[0]) if lines else None
    return None


def _named_paths(model: ModelSpec) -> Iterator[str]:
    """Yield the folder of the user's code, and each of its arguments that may be a path."""
    if model.location.endswith(".py"):
        yield str(Path(model.location).parent)
    if model.kind.runs_as_command:
        arguments = split_command(model.command).arguments
    else:
        arguments = [str(value) for value in model.args.values()]
    for argument in arguments:
        path = argument.rpartition("=")[2]
        if path.startswith(("/", "~/", "../")):
            yield os.path.abspath(os.path.expanduser(path))  # noqa: PTH100, PTH111 (these never raise)


def say_what_was_discarded(runs: Sequence[Run]) -> None:
    """Tell the user once that their code's writes have not reached their files."""
    lists = [run.files.discarded for run in runs if run.files.discarded.exists()]
    if lists:
        say(f"What the launches wrote outside {{run_dir}} was discarded. The last one's list: {lists[-1]}")
