"""Telling one version of a model's code from another, without importing it."""

import ast
import contextlib
import hashlib
import os
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from scaling.record.script import split_command, split_off_launcher
from scaling.record.serial import digest
from scaling.record.spec import BUILT_IN_PREFIX, ModelSpec

SETTINGS_SUFFIXES = (".py", ".yaml", ".yml", ".toml")  # an argument that names any other file may be an output
# Moving or rewording our own code must not split a curve, so a built-in model's version is stated. Give it any new
# value when its step changes.
BUILT_IN_VERSIONS = {
    "ds2:build": "3",
    "ds2_paddle:build": "3",
    "all_reduce:build_link": "2",
    "classic.cloud:char_lstm": "68c96779706f",
    "classic.cloud:cifar10_cnn": "55e14cbd8761",
    "classic.cloud:imdb_bilstm": "a90b4cbfa259",
    "classic.cloud:imdb_fasttext": "a9a06e66f3ac",
    "classic.cloud:mnist_cnn": "7e1353341d46",
    "classic.cloud:mnist_mlp": "bd6b8854f075",
    "classic.cloud:text_generator": "d224c730ced4",
    "classic.convnet:alexnet_owt": "5dd66781be69",
    "classic.convnet:googlenet": "0935e97e0556",
    "classic.convnet:overfeat": "715577b44ed1",
    "classic.convnet:vgg_a": "44f4e21cbf96",
    "classic.dl4j:alexnet": "3b21c787a171",
    "classic.dl4j:inception_resnet_v1": "004d228debc3",
    "classic.dl4j:lenet": "d5bf402bdb68",
    "classic.dl4j:lstm": "75986f22fc9b",
    "classic.dl4j:mlp": "575c374fd2fb",
    "classic.dl4j:vgg16": "63229e03408d",
    "classic.small_cnn:build": "2",
}


def code_hash(model: ModelSpec, files: Iterable[str | Path]) -> str:
    """Return the version of a model's code: a hash of the contents of its files, or a built-in model's stated one."""
    stated_version = BUILT_IN_VERSIONS.get(model.factory.removeprefix(BUILT_IN_PREFIX))
    if stated_version:
        return stated_version
    paths = {Path(file).resolve() for file in files}
    hashes = sorted(hashlib.sha256(path.read_bytes()).hexdigest() for path in paths if path.is_file())
    if model.kind.runs_as_command:
        return digest(hashes)
    return digest([model.function, hashes])  # One file may hold several factories.


def file_hashes(paths: Iterable[str]) -> dict[str, str]:
    """Return a short hash of each of the files that can be read, by its path."""
    hashes = {}
    for path in paths:
        with contextlib.suppress(OSError):
            hashes[path] = hashlib.sha256(Path(path).read_bytes()).hexdigest()[:12]
    return hashes


def source_files(model: ModelSpec) -> list[Path]:
    """Return the model's file, the modules beside it that it imports, and the settings files in a script's command.

    Imports are read from the source, since what a script has loaded may differ by rank and by count.
    """
    root, to_visit = _entry_files(model)
    if model.kind.runs_as_command:
        to_visit += _settings_files(model.command)
        to_visit += _launcher_files(model.command)
    files: list[Path] = []
    while to_visit:
        with contextlib.suppress(OSError, SyntaxError, ValueError):
            path = to_visit.pop().resolve()
            if path in files or not path.is_file():
                continue
            files.append(path)
            if path.suffix == ".py":
                to_visit += _imported_files(path, root)
    return files


def _entry_files(model: ModelSpec) -> tuple[Path, list[Path]]:
    """Return the folder that the model's imports start from, and the files that loading the model may run first.

    The files are candidates, and some may not exist.
    """
    if model.location.endswith(".py"):
        file = Path(model.location)
        return file.parent, [file]
    names = model.location.split(".")
    if model.kind.runs_as_command:  # as under `python -m`
        return Path(), list(_possible_module_files(Path(), [*names, "__main__"]))
    for folder in map(Path, [".", *sys.path]):  # A factory's module is looked for as `import` would.
        candidates = list(_possible_module_files(folder, names))
        if any(path.is_file() for path in candidates):
            return folder, candidates
    return Path(), []


def _settings_files(command: str) -> list[Path]:
    """Return the paths of settings files in a script's arguments, as in `a.yaml` or `--config=a.yaml`."""
    paths = [Path(word.rpartition("=")[2]) for word in split_command(command).arguments]
    return [path for path in paths if path.suffix in SETTINGS_SUFFIXES]


def _launcher_files(command: str) -> list[Path]:
    """Return the paths of the settings files that a command's launcher reads, if it starts with one."""
    launcher, _ = split_off_launcher(command)
    if launcher is None:
        return []
    paths = [Path(word.rpartition("=")[2]) for word in launcher.flags]
    paths = [path for path in paths if path.suffix in (*SETTINGS_SUFFIXES, ".json")]
    names_a_config = any(re.match(r"--config[-_]file", word) for word in launcher.flags)
    if launcher.package == "accelerate" and not names_a_config:  # It reads the file that `accelerate config` wrote.
        cache = os.environ.get("XDG_CACHE_HOME", "~/.cache")
        hub_home = os.environ.get("HF_HOME", f"{cache}/huggingface")
        paths.append(Path(os.path.expanduser(hub_home), "accelerate", "default_config.yaml"))  # noqa: PTH111
    return paths


def _imported_files(path: Path, root: Path) -> Iterator[Path]:
    """Yield the files that the import statements in a Python file could run. Absolute imports start from `root`."""
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield from _possible_module_files(root, alias.name.split("."))
        elif isinstance(node, ast.ImportFrom) and node.level <= len(path.parents):
            # `level` counts the leading dots of a relative import. With more dots than parents, it would fail.
            start = path.parents[node.level - 1] if node.level else root
            packages = node.module.split(".") if node.module else []
            for alias in node.names:
                yield from _possible_module_files(start, [*packages, alias.name])


def _possible_module_files(folder: Path, names: list[str]) -> Iterator[Path]:
    """Yield the files under `folder` that importing a module could run, whether or not they exist.

    For the `names` ["a", "b"], those are a.py, a/__init__.py, a/b.py and a/b/__init__.py.
    """
    for name in names:
        yield from (folder / f"{name}.py", folder / name / "__init__.py")
        folder /= name
