"""Telling one version of a model's code from another, without importing it."""

import ast
import contextlib
import hashlib
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from scaling.record.script import split_command
from scaling.record.serial import digest
from scaling.record.spec import ModelSpec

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
    if version := BUILT_IN_VERSIONS.get(model.factory.removeprefix("scaling.workloads.")):
        return version
    paths = {Path(file).resolve() for file in files}
    contents = sorted(hashlib.sha256(path.read_bytes()).hexdigest() for path in paths if path.is_file())
    return digest(contents if model.is_script else [model.factory.rpartition(":")[2], contents])


def file_hashes(paths: Iterable[str]) -> dict[str, str]:
    """Return a short hash of each of the files that can be read, by its path."""
    hashes = {}
    for path in paths:
        with contextlib.suppress(OSError):
            hashes[path] = hashlib.sha256(Path(path).read_bytes()).hexdigest()[:12]
    return hashes


def source_files(model: ModelSpec) -> list[Path]:
    """Its own file, the modules beside it that it imports, and the settings files among a script's arguments.

    Imports are read from the source, since what a script has loaded may differ by rank and by count.
    """
    target = model.factory.rpartition(":")[0]
    root, waiting = Path(target).parent, [Path(target)]
    if not target.endswith(".py"):
        names = target.split(".")
        roots = map(Path, [".", *([] if model.is_script else sys.path)])
        root = next((root for root in roots if any(map(Path.is_file, _files_of(root, names)))), Path())
        waiting = [*_files_of(root, [*names, *["__main__"] * model.is_script])]
    if model.is_script:
        named = (Path(word.rpartition("=")[2]) for word in split_command(model.args["command"])[2])
        waiting += [path for path in named if path.suffix in SETTINGS_SUFFIXES]
    found: list[Path] = []
    while waiting:
        with contextlib.suppress(OSError, SyntaxError, ValueError):
            if (path := waiting.pop().resolve()) not in found and path.is_file():
                found.append(path)
                waiting += _imported(path, path.read_bytes(), root) if path.suffix == ".py" else []
    return found


def _imported(path: Path, source: bytes, root: Path) -> Iterator[Path]:
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield from _files_of(root, alias.name.split("."))
        elif isinstance(node, ast.ImportFrom) and node.level <= len(path.parents):
            start = path.parents[node.level - 1] if node.level else root
            for alias in node.names:
                yield from _files_of(start, [*filter(None, (node.module or "").split(".")), alias.name])


def _files_of(folder: Path, names: list[str]) -> Iterator[Path]:
    """Those that importing a dotted name could run."""
    for name in names:
        yield from (folder / f"{name}.py", folder / name / "__init__.py")
        folder /= name
