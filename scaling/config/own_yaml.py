"""A user's own config files, laid out as Hydra needs them: in a group's folder, in UTF-8, with their package line."""

import contextlib
import os
import re
from collections.abc import Sequence
from pathlib import Path

from scaling.errors import UsageError
from scaling.paths import shipped
from scaling.sheets.text import read_text

GROUPS = ("experiment", "model", "data", "cluster")
MAX_BYTES = 1_000_000
OWN = "own_file"


def stage(argv: Sequence[str], scratch: Path) -> tuple[list[str], dict[str, str]]:
    """The arguments for Hydra, and the user's path for each of the copies that it may name in a message."""
    argv, folder = _taken_out(argv, ("--config-dir", "-cd"))
    argv, primary = _taken_out(argv, ("--config-path", "-cp"))
    staged, originals = scratch / "conf", {}
    for group in GROUPS:
        (staged / group).mkdir(parents=True)
    for entry in _folder(folder, "--config-dir").iterdir() if folder else ():
        in_group = entry.name in GROUPS and entry.is_dir()
        for file in entry.iterdir() if in_group else [entry]:
            copy = staged / entry.name / file.name if in_group else staged / file.name
            if file.suffix in (".yaml", ".yml") and file.is_file():
                with contextlib.suppress(UsageError):  # it may be no config of ours
                    _copy(file, copy := copy.with_suffix(".yaml"))
            originals[str(copy)] = str(file)
            _link(file, copy)
    for place, argument in enumerate(argv):
        if found := re.fullmatch(r"""\+?experiment=(['"]?)(.*\.ya?ml)\1""", argument):
            if (file := Path(found[2]).expanduser()).is_file():
                originals[str(copy := staged / "experiment" / f"{OWN}.yaml")] = str(file)
                _copy(file, copy)
                argv[place] = f"experiment={OWN}"
            elif not any((home / "experiment" / found[2]).exists() for home in (staged, shipped("conf"))):
                raise UsageError(f"{argument}, but there is no file {file.absolute()}.")
    if primary:  # Hydra would look for it beside our code, and no longer find our groups
        argv = [f"--config-path={_folder(primary, '--config-path')}", *argv]
        for entry in shipped("conf").iterdir():
            for file in entry.iterdir() if entry.name in GROUPS else [entry]:
                _link(file, staged / file.relative_to(shipped("conf")))
    return [f"--config-dir={staged}", *argv], originals


def _taken_out(argv: Sequence[str], flags: Sequence[str]) -> tuple[list[str], str | None]:
    rest, value, arguments = [], None, iter(argv)
    for argument in arguments:
        flag, equals, given = argument.partition("=")
        if flag in flags:
            value = given if equals else next(arguments, None)
        else:
            rest.append(argument)
    return rest, value


def _folder(text: str, flag: str) -> Path:
    if not (folder := Path(text).expanduser().absolute()).is_dir():
        raise UsageError(f"{flag} {text} is not a folder. For one file of your own, write experiment=FILE.yaml.")
    return folder


def _link(original: Path, link: Path) -> None:
    if not os.path.lexists(link):
        link.symlink_to(original)


def _copy(original: Path, copy: Path) -> None:
    text = read_text(original, MAX_BYTES, "a config")
    if copy.parent.name == "experiment" and not re.search(r"^#\s*@package\b", text, re.MULTILINE):
        text = "# @package _global_\n" + text
    copy.unlink(missing_ok=True)  # or a link would lead the writing to the user's own file
    copy.write_text(text, encoding="utf-8")
