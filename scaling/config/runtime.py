"""The keys of the `cluster` group that say in what the ranks run, and how they are started."""

import dataclasses
import re
import shlex

from scaling.config.script import SHELL_SIGNS
from scaling.config.secrets import holds_a_secret
from scaling.errors import UsageError
from scaling.record.keys import Keys
from scaling.record.runtime import LAUNCHERS, Runtime
from scaling.record.script import launcher_in
from scaling.record.spec import ModelSpec

RUNTIME_KEYS = [field.name for field in dataclasses.fields(Runtime)]
# Options that cluster.srun_flags may not give, each with the reason.
RESERVED_SRUN_FLAGS = {
    **dict.fromkeys(
        ("nodes", "nodelist", "ntasks", "ntasks-per-node", "ntasks-per-gpu", "multi-prog"),
        "each launch sets its own nodes and tasks. For one task a rank, set cluster.launcher=srun.",
    ),
    **dict.fromkeys(
        ("gpus", "gpus-per-task", "gpu-bind"),
        "each rank must see its node's GPUs, of which it takes that of its LOCAL_RANK. Leave it out.",
    ),
    **dict.fromkeys(
        ("input", "output", "error", "pty", "label", "chdir"),
        "the study sets the tasks' input, output and folder itself. Leave it out.",
    ),
}


def read_runtime_key(keys: Keys, key: str) -> str | list[str]:
    """Return the checked value of one of `RUNTIME_KEYS`, for the field of `Runtime` with its name."""
    if key == "launcher":
        return keys.choice(key, LAUNCHERS)
    if key == "python":
        return _read_python(keys, key)
    words = _read_words(keys, key)
    if key == "srun_flags":
        _check_srun_flags(keys, key, words)
    return words


def check_launcher(runtime: Runtime, model: ModelSpec) -> None:
    """Raise UsageError if both `cluster.launcher` and `model.command` say how to start the ranks."""
    launcher = launcher_in(model)
    if launcher and runtime.is_task_per_rank:
        raise UsageError(
            f"cluster.launcher=srun starts each rank itself, but model.command starts with {launcher.name}. Leave that "
            "launcher out, or set cluster.launcher=torchrun to run it once on each node."
        )


def _read_python(keys: Keys, key: str) -> str:
    """Return the name or the path of a Python. A link is not resolved, since a venv's Python is one."""
    python = keys.text(key)
    if python.startswith("~"):
        return str(keys.path(key))
    return python


def _read_words(keys: Keys, key: str) -> list[str]:
    """Return the words of a key that holds a list of them, or a line that is split as a shell would split it."""
    value = keys.raw(key)
    if value in ("", []):
        return []
    items = value if isinstance(value, list) else [value]
    if holds_a_secret(" ".join(map(str, items))):
        raise UsageError(
            f"cluster.{key} holds a key or a password, which the study would store. Export it, and name only its "
            "variable there."
        )
    if isinstance(value, list):
        return keys.each(key, Keys.text)
    try:
        words = shlex.split(keys.text(key))
    except ValueError:
        keys.refuse(key, "a quote in it is never closed.")
    if any(word in SHELL_SIGNS for word in words):
        keys.refuse(key, "no shell runs it. Put lines for the shell in cluster.setup, or in a script of your own.")
    return words


def _check_srun_flags(keys: Keys, key: str, flags: list[str]) -> None:
    """Refuse `cluster.srun_flags` unless each is one long option, and one that the launches can do with."""
    for flag in flags:
        match = re.fullmatch(r"--([a-z][a-z0-9-]*)(=.*)?", flag)
        if not match:
            keys.refuse(key, "each item must be one long option of srun, such as --cpu-bind=cores.")
        if match[1] in RESERVED_SRUN_FLAGS:
            keys.refuse(key, RESERVED_SRUN_FLAGS[match[1]])
