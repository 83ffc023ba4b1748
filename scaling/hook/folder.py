"""Making the folder from which a job's own Python loads the rank's code, with nothing installed in that Python."""

import hashlib
import importlib.util
import json
import os
import re
import shutil
import uuid
from collections.abc import Iterable, Mapping
from pathlib import Path

from scaling.errors import UsageError

PACKAGE = Path(__file__).resolve().parent.parent
HOOKS = "hooks"  # the study's subfolder
COPY = "_scaling"  # the name under which the job imports the copy
# What a rank that runs a script may import. Those of these files that it does import need only torch.
COPIED = (
    *("__init__.py", "errors.py", "eager.py", "study_folders.py", "torch_private.py"),
    *("workloads/__init__.py", "workloads/contract.py", "guard/**/*.py", "rank/**/*.py", "record/**/*.py"),
)
# In a Python other than ours, a launch also runs the probe, the node's program and perhaps a factory, which imports
# `scaling.workloads`. So its hook has these files under their usual names too, in a folder that is not on PYTHONPATH.
UNCHANGED_COPY = "package"
COPIED_UNCHANGED = (
    *COPIED,
    *("node.py", "probe.py", "sizer.py", "worker.py", "paths.py"),
    *("hook/*.py", "execution/**/*.py", "workloads/**/*.py", "data/*.py", "sheets/*.py"),
)
OUR_STARTER = PACKAGE / "hook" / "start.py"
LAUNCH_MARKER = "launch.txt"  # by which `sitecustomize` knows a launch's hook
OUR_IMPORT = re.compile(r"^(\s*from )scaling\b", re.MULTILINE)
NVML_IMPORT = re.compile(r"^import pynvml$", re.MULTILINE)


def install_hook(study_dir: Path, extra_files: Mapping[str, str]) -> Path:
    """Return the study's folder that has this release's code and these texts by name. Make it if there is none.

    The folder is named by a hash of its contents. It is never changed, so a job that is running keeps its code, and
    many processes may ask for it at once.
    """
    files = {**_code(), **extra_files}
    name = hashlib.sha256(json.dumps(files, sort_keys=True).encode()).hexdigest()[:12]
    folder = study_dir.resolve() / HOOKS / name
    if os.pathsep in str(folder):
        raise UsageError(f"PYTHONPATH cannot name {study_dir}, which has a {os.pathsep!r} in it. Use another folder.")
    if not folder.is_dir():
        _write_folder(folder, files)
    return folder


def install_launch_hook(study_dir: Path, *, with_package: bool) -> Path:
    """Return the study's hook for the launches that we start, with or without the copy for `starter_in`."""
    files = {LAUNCH_MARKER: "A Python that has this folder on its path runs under the guard, or not at all.\n"}
    if with_package:
        for name, text in _sources(COPIED_UNCHANGED).items():
            files[f"{UNCHANGED_COPY}/scaling/{name}"] = text
        files[f"{UNCHANGED_COPY}/pynvml.py"] = _nvml_bindings()
    return install_hook(study_dir, files)


def starter_in(hook: Path) -> Path:
    """Return the path of `start.py` in the hook's unchanged copy of our package."""
    return hook / UNCHANGED_COPY / "scaling" / OUR_STARTER.relative_to(PACKAGE)


def python_path_with(hook: Path, python_path: str) -> str:
    """Return a value for PYTHONPATH that has the hook's folder first, and then the other folders of `python_path`."""
    if not python_path:
        return str(hook)
    others = [folder for folder in python_path.split(os.pathsep) if folder != str(hook)]
    return os.pathsep.join([str(hook), *others])


def _code() -> dict[str, str]:
    """Return the text of each source file of a hook's folder, by its path in that folder."""
    files = {"sitecustomize.py": Path(__file__).with_name("sitecustomize.py").read_text(encoding="utf-8")}
    for name, text in _sources(COPIED).items():
        files[f"{COPY}/{name}"] = _importing_the_copy(text)
    files[f"{COPY}/pynvml.py"] = _nvml_bindings()
    return files


def _sources(patterns: Iterable[str]) -> dict[str, str]:
    """Return the text of each of our files that matches a pattern, by its path in the package."""
    paths = [path for pattern in patterns for path in PACKAGE.glob(pattern)]
    return {str(path.relative_to(PACKAGE)): path.read_text(encoding="utf-8") for path in paths}


def _nvml_bindings() -> str:
    """Return the text of NVML's bindings. They are one file of pure Python, which the job may lack."""
    spec = importlib.util.find_spec("pynvml")
    assert spec and spec.origin
    return Path(spec.origin).read_text(encoding="utf-8")


def _importing_the_copy(source: str) -> str:
    """Return one of our source files with its imports of our package, and of NVML's bindings, turned to the copy."""
    source = OUR_IMPORT.sub(rf"\1{COPY}", source)
    return NVML_IMPORT.sub(f"from {COPY} import pynvml", source)


def _write_folder(folder: Path, files: Mapping[str, str]) -> None:
    """Write a folder's files under another name and then rename it, so that nobody sees only some of them."""
    unfinished = folder.with_name(f".{folder.name}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        for name, text in files.items():
            path = unfinished / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8")
        unfinished.rename(folder)
    except OSError:
        another_process_was_first = folder.is_dir()
        if not another_process_was_first:
            raise
    finally:
        shutil.rmtree(unfinished, ignore_errors=True)
