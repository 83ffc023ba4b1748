"""A user's script: the words of its command, and telling one version of its code from another."""

import ast
import contextlib
import hashlib
import re
import shlex
from collections.abc import Callable, Iterator
from pathlib import Path

from scaling.record.serial import digest
from scaling.record.spec import ModelSpec, Spec

PLACEHOLDER = re.compile(r"\{(\w+)\}")
PLACEHOLDERS: dict[str, Callable[[Spec, Path], object]] = {
    "gpus": lambda spec, _: spec.gpus,
    "nodes": lambda spec, _: spec.nodes,
    "gpus_per_node": lambda spec, _: spec.layout[0],
    "batch_size": lambda spec, _: spec.micro_batch,
    "accumulation": lambda spec, _: spec.accumulation,
    "global_batch_size": lambda spec, _: spec.micro_batch * spec.accumulation * spec.gpus,
    "loader_workers": lambda spec, _: spec.loader_workers,
    "precision": lambda spec, _: spec.precision,
    "seed": lambda spec, _: spec.seed,
    "run_dir": lambda _, run_dir: run_dir,
}
SETTINGS_SUFFIXES = (".py", ".yaml", ".yml", ".toml")  # an argument that names any other file may be an output


def split_command(command: str) -> tuple[bool, str, list[str]]:
    """Whether it names a module, the file or module, and its arguments. Raises ValueError on an open quote."""
    words = shlex.split(command)
    if words and re.fullmatch(r"python[\d.]*", words[0]):
        words = words[2:] if words[1:2] == ["-u"] else words[1:]
    is_module = words[:1] == ["-m"]
    target, *arguments = words[is_module:] or [""]
    return is_module, target, arguments


def arguments_of(spec: Spec, run_dir: Path) -> list[str]:
    """Other braces, as in JSON, stay as they are."""

    def filled(found: re.Match[str]) -> str:
        return str(PLACEHOLDERS[found[1]](spec, run_dir)) if found[1] in PLACEHOLDERS else found[0]

    return [PLACEHOLDER.sub(filled, word) for word in split_command(spec.model.args["command"])[2]]


def script_hash(model: ModelSpec) -> str:
    """Of the script, the modules beside it that it imports, and the settings files among its arguments.

    Imports are read from the source, since what a script has loaded may differ by rank and by count.
    """
    target = model.factory.rpartition(":")[0]
    root = Path(target).parent if target.endswith(".py") else Path.cwd()
    waiting = [Path(target)] if target.endswith(".py") else [*_files_of(root, [*target.split("."), "__main__"])]
    named = (Path(word.rpartition("=")[2]) for word in split_command(model.args["command"])[2])
    waiting += [path for path in named if path.suffix in SETTINGS_SUFFIXES]
    contents: dict[Path, bytes] = {}
    while waiting:
        with contextlib.suppress(OSError, SyntaxError, ValueError):
            if (path := waiting.pop().resolve()) not in contents and path.is_file():
                contents[path] = path.read_bytes()
                waiting += _imported(path, contents[path], root) if path.suffix == ".py" else []
    return digest(sorted(hashlib.sha256(content).hexdigest() for content in contents.values()))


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
