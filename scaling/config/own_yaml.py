"""A user's own config files, laid over ours as Hydra needs them: in one folder, in UTF-8, with their package line."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from scaling.errors import UsageError
from scaling.paths import shipped
from scaling.sheets.text import read_text

GROUPS = ("experiment", "model", "data", "cluster", "hydra")
MAX_BYTES = 1_000_000
OWN_EXPERIMENT = "own_file"  # the name under which Hydra finds the file of `experiment=FILE.yaml`


@dataclass(frozen=True)
class Staged:
    """The folder in which Hydra is to look for configs, and the arguments to give it."""

    folder: Path
    argv: list[str]
    originals: dict[str, str] = field(default_factory=dict)  # the user's path, by that of its copy


def stage(argv: Sequence[str], scratch: Path) -> Staged:
    """Return the one config folder that Hydra is to read, and the arguments to give it.

    If the arguments name config files of the user's, that is a new folder under `scratch` which merges theirs with the
    ones that we ship. Left to Hydra, an option of ours would hide the user's of that name, and --config-path would hide
    all of ours.
    """
    argv, config_dir = _take_folder(argv, ("--config-dir", "-cd"))
    argv, config_path = _take_folder(argv, ("--config-path", "-cp"))
    experiments = {}  # the file of each `experiment=FILE.yaml`, by its index among the arguments
    for index, argument in enumerate(argv):
        file = _experiment_file(argument)
        if file:
            experiments[index] = file
    ours = shipped("conf")
    if not (config_dir or config_path or experiments):
        return Staged(ours, argv)

    staged = Staged(scratch / "conf", argv)
    for index, file in experiments.items():
        if file.is_file():
            _add_file(staged, file, Path("experiment", f"{OWN_EXPERIMENT}.yaml"), must_read=True)
            staged.argv[index] = f"experiment={OWN_EXPERIMENT}"
    # Of two files with one name, the first that is added stays.
    if config_path:
        _add_groups(staged, config_path)
        _add_other_entries(staged, config_path)
    if config_dir:
        _add_groups(staged, config_dir)
    _add_groups(staged, ours)
    _add_other_entries(staged, ours)
    if config_dir:  # These come last, since a config.yaml in --config-dir is likely another program's.
        _add_other_entries(staged, config_dir)

    for file in experiments.values():
        is_found = file.is_file() or (staged.folder / "experiment" / file).is_file()
        if not is_found:
            raise UsageError(f"experiment={file}, but there is no file {file.absolute()}.")
    return staged


def _is_group(entry: Path) -> bool:
    """Return whether this is the folder of one of our config groups, such as `model`."""
    return entry.name in GROUPS and entry.is_dir()


def _add_groups(staged: Staged, folder: Path) -> None:
    """Add every file in the config groups of `folder`, such as `model/`, to the merged folder that Hydra will read."""
    for group in filter(_is_group, folder.iterdir()):
        for file in filter(Path.is_file, group.rglob("*")):
            _add_file(staged, file, file.relative_to(folder))


def _add_other_entries(staged: Staged, folder: Path) -> None:
    """Add each entry of `folder` that is no config group, such as config.yaml, to the merged folder for Hydra."""
    for entry in folder.iterdir():
        if not _is_group(entry):
            _add_file(staged, entry, Path(entry.name))


def _take_folder(argv: Sequence[str], flags: Sequence[str]) -> tuple[list[str], Path | None]:
    """Return the arguments without any `FLAG DIR` or `FLAG=DIR` for these flags, and the last folder that was given."""
    others = []
    folder = None
    arguments = iter(argv)
    for argument in arguments:
        flag, equals, text = argument.partition("=")
        if flag not in flags:
            others.append(argument)
            continue
        if not equals:
            text = next(arguments, "")
        folder = _expanded(text).absolute()
        if not text or not folder.is_dir():
            raise UsageError(f"{flag} {text} is not a folder. For one file of your own, write experiment=FILE.yaml.")
    return others, folder


def _experiment_file(argument: str) -> Path | None:
    """Return the path in an argument `experiment=FILE.yaml`, which may be quoted, or None for any other argument."""
    match = re.fullmatch(r"""\+?experiment=(?P<quote>['"]?)(?P<file>.*\.ya?ml)(?P=quote)""", argument)
    return _expanded(match["file"]) if match else None


def _expanded(text: str) -> Path:
    """Return a path with `~` expanded."""
    return Path(os.path.expanduser(text))  # noqa: PTH111, which leaves an unknown ~name as it is


def _add_file(staged: Staged, original: Path, relative: Path, *, must_read: bool = False) -> None:
    """Put a file at the path `relative` in the merged folder that Hydra will read, unless one is there already.

    A YAML file is copied in the form that Hydra needs, and any other file is linked. A YAML file that cannot be read is
    linked too, since it may belong to another program. With `must_read`, its error is raised instead.
    """
    is_yaml = original.suffix in (".yaml", ".yml") and original.is_file()
    copy = staged.folder / (relative.with_suffix(".yaml") if is_yaml else relative)
    if os.path.lexists(copy):
        return
    copy.parent.mkdir(parents=True, exist_ok=True)
    staged.originals[str(copy)] = str(original)
    if is_yaml:
        try:
            _copy_yaml(original, copy, is_experiment=relative.parts[0] == "experiment")
            return
        except (UsageError, OSError):
            if must_read:
                raise
    copy.symlink_to(original)


def _copy_yaml(original: Path, copy: Path, *, is_experiment: bool) -> None:
    """Copy a YAML file as UTF-8. An experiment gets the line that makes Hydra put its keys at the config's top."""
    text = read_text(original, MAX_BYTES, "a config")
    if is_experiment and not re.search(r"^#\s*@package\b", text, re.MULTILINE):
        text = "# @package _global_\n" + text
    copy.write_text(text, encoding="utf-8")
