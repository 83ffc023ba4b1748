"""A user's own config files, laid over ours as Hydra needs them: in one folder, in UTF-8, with their package line."""

import contextlib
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
OWN = "own_file"


@dataclass(frozen=True)
class Staged:
    folder: Path
    argv: list[str]
    originals: dict[str, str] = field(default_factory=dict)  # the user's path, by that of its copy


def stage(argv: Sequence[str], scratch: Path) -> Staged:
    """Left to Hydra, an option of ours would hide the user's of that name, and --config-path would hide all of ours."""
    argv, extra = _take_folder(argv, ("--config-dir", "-cd"))
    argv, primary = _take_folder(argv, ("--config-path", "-cp"))
    files = {place: found for place, word in enumerate(argv) if (found := _experiment_file(word))}
    if not (extra or primary or files):
        return Staged(shipped("conf"), argv)
    staged = Staged(scratch / "conf", argv)
    for place, file in files.items():
        if file.is_file():
            _lay(staged, file, Path("experiment", f"{OWN}.yaml"), must_read=True)
            argv[place] = f"experiment={OWN}"
    # The first to have a file keeps it. A config.yaml in --config-dir is likely another program's.
    ours = shipped("conf")
    for folder, in_groups in (
        (primary, True),
        (primary, False),
        (extra, True),
        (ours, True),
        (ours, False),
        (extra, False),
    ):
        for entry in folder.iterdir() if folder else ():
            if in_groups == (entry.name in GROUPS and entry.is_dir()):
                for file in (path for path in entry.rglob("*") if path.is_file()) if in_groups else [entry]:
                    _lay(staged, file, file.relative_to(entry.parent))
    for file in files.values():
        if not file.is_file() and not (staged.folder / "experiment" / file).is_file():
            raise UsageError(f"experiment={file}, but there is no file {file.absolute()}.")
    return staged


def _take_folder(argv: Sequence[str], flags: Sequence[str]) -> tuple[list[str], Path | None]:
    rest, folder, arguments = [], None, iter(argv)
    for argument in arguments:
        flag, equals, text = argument.partition("=")
        if flag not in flags:
            rest.append(argument)
        elif not (folder := _path(text := text if equals else next(arguments, "")).absolute()).is_dir() or not text:
            raise UsageError(f"{flag} {text} is not a folder. For one file of your own, write experiment=FILE.yaml.")
    return rest, folder


def _experiment_file(argument: str) -> Path | None:
    found = re.fullmatch(r"""\+?experiment=(['"]?)(.*\.ya?ml)\1""", argument)
    return _path(found[2]) if found else None


def _path(text: str) -> Path:
    return Path(os.path.expanduser(text))  # noqa: PTH111, which leaves an unknown ~name as it is


def _lay(staged: Staged, original: Path, place: Path, *, must_read: bool = False) -> None:
    is_yaml = original.suffix in (".yaml", ".yml") and original.is_file()
    if os.path.lexists(copy := staged.folder / (place.with_suffix(".yaml") if is_yaml else place)):
        return
    copy.parent.mkdir(parents=True, exist_ok=True)
    staged.originals[str(copy)] = str(original)
    with contextlib.suppress(*() if must_read else (UsageError, OSError)):  # it may be no config of ours
        if is_yaml:
            text = read_text(original, MAX_BYTES, "a config")
            lacks_package = place.parts[0] == "experiment" and not re.search(r"^#\s*@package\b", text, re.MULTILINE)
            copy.write_text("# @package _global_\n" * lacks_package + text, encoding="utf-8")
            return
    copy.symlink_to(original)
