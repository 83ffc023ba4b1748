"""The `cluster` group, and the site file behind it."""

import dataclasses
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from scaling.config.runtime import RUNTIME_KEYS, read_runtime_key
from scaling.config.secrets import holds_a_secret, setup_line
from scaling.config.yaml_file import read_mapping
from scaling.errors import UsageError, suggest
from scaling.execution.schedulers.registry import SCHEDULERS
from scaling.execution.schedulers.site import Site
from scaling.record.durations import parse_clock
from scaling.record.keys import Keys
from scaling.record.runtime import Runtime

JOB_KEYS = [field.name for field in dataclasses.fields(Site)]
SITE_KEYS = [*JOB_KEYS, *RUNTIME_KEYS]
YES = ("true", "yes", "on")
NO = ("false", "no", "off")

# Options that cluster.extra_flags may not give, each with the cluster key to use instead, if there is one. They would
# change the shape that the launches were planned for, or lose the job's files.
RESERVED_FLAGS = {
    **dict.fromkeys(("nodes", "ntasks", "ntasks-per-node", "array", "wrap", "wait", "chdir", "job-name", "output")),
    **dict.fromkeys(("gpus", "gpus-per-node", "gpus-per-task"), "gpus_per_node"),
    **dict.fromkeys(("cpus-per-task", "cpus-per-gpu"), "cpus_per_gpu"),
    **{"time": "time", "partition": "partition", "exclusive": "exclusive"},
}


@dataclass(frozen=True)
class Cluster:
    """Where launches run and in what, what a submitted job asks for, and whether the command waits for its jobs."""

    name: str  # "auto", "manual", or the name of a scheduler
    site: Site
    runtime: Runtime
    wait: bool = False


def read_cluster(keys: Keys) -> Cluster:
    """Return the `cluster` group, checked. A key that is set wins over the site file."""
    name = keys.choice("name", ("auto", *SCHEDULERS, "manual"))
    settings: dict[str, Any] = {}
    wait = False
    given = {key: keys.raw(key) for key in RUNTIME_KEYS if key in keys and keys.is_set(key)}
    if name == "manual" and keys.is_set("gpus_per_node"):
        settings["gpus_per_node"] = keys.whole("gpus_per_node")
    if name not in ("local", "manual"):
        has_site_file = keys.raw("site") not in (None, "")
        if has_site_file:
            settings = _read_site_file(keys.path("site"))
        given |= {key: keys.raw(key) for key in JOB_KEYS if keys.is_set(key)}
        wait = keys.flag("wait")
    settings |= _checked_site_settings(given, "cluster.")
    keys.refuse_unread()
    site = Site(**{key: value for key, value in settings.items() if key in JOB_KEYS})
    runtime = Runtime(**{key: value for key, value in settings.items() if key in RUNTIME_KEYS})
    return Cluster(name, site, runtime, wait)


def _read_site_file(path: Path) -> dict[str, Any]:
    """Return the settings in a site file, checked, without those that it leaves empty or null."""
    try:
        values = read_mapping(path, kind="a site file", wrapper="cluster", example="partition: gpu")
    except OSError as error:
        raise UsageError(
            f"cluster.site={path} cannot be read: {error.strerror}. Check it, and SCALING_SITE."
        ) from error
    # The file's values are read as text, so that YAML cannot turn a time or an account into another number.
    typed = {}
    for key, value in values.items():
        if key not in SITE_KEYS:
            raise UsageError(f"{path} has the key {key}, which a site file doesn't take. {suggest(key, SITE_KEYS)}")
        if key in ("gpus_per_node", "cpus_per_gpu") and re.fullmatch(r"[0-9]{1,9}", str(value)):
            typed[key] = int(value)
        elif key == "exclusive" and str(value).lower() in YES + NO:
            typed[key] = value.lower() in YES
        elif value not in ("", "null", "~"):
            typed[key] = value
    return _checked_site_settings(typed, f"{path}: ")


def _checked_site_settings(values: dict[str, Any], prefix: str) -> dict[str, Any]:
    """Return site settings with the types of their fields, or raise UsageError, with `prefix` before the key."""
    keys = Keys(values, prefix)
    checked: dict[str, Any] = {}
    for key, value in values.items():
        if key in RUNTIME_KEYS:
            checked[key] = read_runtime_key(keys, key)
        elif key in ("gpus_per_node", "cpus_per_gpu"):
            checked[key] = keys.whole(key, most=1024)
        elif key == "exclusive":
            checked[key] = keys.flag(key)
        elif key == "gpu_flag":
            checked[key] = keys.choice(key, ("gpus-per-node", "gres", "none"))
        elif key in ("setup", "extra_flags") and value == []:
            checked[key] = ()
        elif key == "setup":
            checked[key] = tuple(keys.each(key, _setup_line))
        elif key == "extra_flags":
            checked[key] = tuple(keys.each(key, _extra_flag))
        else:
            checked[key] = keys.text(key)
    if "time" in checked and not parse_clock(checked["time"]):
        keys.refuse("time", "it must be a limit above zero in one of SLURM's forms, such as 30, 2:00:00 or 1-12.")
    if "memory" in checked and not re.fullmatch(r"[0-9]+([KMGT]B?)?", checked["memory"], re.IGNORECASE):
        keys.refuse("memory", "it must be the memory per node, such as 256G, or 0 for all of it.")
    return checked


def _setup_line(keys: Keys, key: str) -> str:
    """Return one item of `cluster.setup`, checked to be a line for the shell."""
    line = keys.raw(key)
    if not isinstance(line, str) or "\0" in line:
        keys.refuse(key, "each item must be a line for the shell. Quote one that holds a colon and a space.")
    return str(setup_line(line.rstrip("\n")))


def _extra_flag(keys: Keys, key: str) -> str:
    """Return one item of `cluster.extra_flags` as --NAME or --NAME=VALUE. Refuse a secret or a reserved option."""
    if holds_a_secret(str(keys.raw(key))):
        raise UsageError(
            f"cluster.{key} holds a key or a password, which the batch script would store. Export it with a line in "
            "cluster.setup."
        )
    match = re.fullmatch(r"--([a-z][a-z0-9-]*)(?:[= ](.+))?", keys.text(key))
    if not match:
        keys.refuse(key, "each item must be one long option of sbatch, such as --mail-type=END.")
    option, value = match.groups()
    is_kind_of_exclusive = option == "exclusive" and value  # such as --exclusive=user, which no key can say
    if option in RESERVED_FLAGS and not is_kind_of_exclusive:
        instead = RESERVED_FLAGS[option]
        keys.refuse(key, f"cluster.{instead} sets that." if instead else "the study sets that itself. Leave it out.")
    return f"--{option}={value}" if value else f"--{option}"
