"""A search's changes: their kinds, and how they stand in a config, on a command line and in a file."""

import copy
import numbers
import re
import shlex
from collections.abc import Mapping
from typing import Any

import yaml
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf._utils import get_omega_conf_dumper

from scaling.config.compose import Config, compose
from scaling.errors import UsageError, suggest
from scaling.record.keys import as_typed_value, with_each_text
from scaling.record.quoting import hydra_string, script_command

KINDS = ("batch", "numerics")
ARGUMENT = "model.command:"  # before the name of a script's argument, in the place of a key
NOT_KEPT = ("resume", "dry_run", "suite")


def read_kinds(text: str) -> list[str]:
    for kind in (kinds := sorted({kind.strip() for kind in text.split(",")} - {""})):
        if kind not in KINDS:
            raise UsageError(f"{kind!r:.40} is no kind of change. {suggest(kind, KINDS)}")
    return kinds


def changed(config: Config, changes: Mapping[str, Any]) -> Config:
    config = copy.deepcopy(config)
    for key, value in _as_keys(config, changes).items():
        *groups, last = key.split(".")
        holder = config
        for group in groups:
            holder = holder.setdefault(group, {})
        holder[last] = value
    return config


def as_overrides(config: Config, changes: Mapping[str, Any]) -> list[str]:
    """For Hydra. A factory's own argument may have been added on the command line, and ++ suits it either way."""
    words = []
    for key, value in _as_keys(config, changes).items():
        is_factorys = key.startswith("model.") and key != "model.command"
        prefix = "++" if is_factorys else ""
        words.append(f"{prefix}{key}={as_value(_literal(value))}")
    return words


def as_value(value: Any) -> str:
    """Return the text that Hydra's parser reads as this value, with its type."""
    if isinstance(value, list | tuple):
        return f"[{','.join(map(as_value, value))}]"
    if isinstance(value, dict):
        items = ",".join(f"{name}:{as_value(item)}" for name, item in value.items())
        return f"{{{items}}}"
    if value is None or isinstance(value, bool):
        return as_typed_value(value)
    text = str(value)
    if isinstance(value, numbers.Real) or _is_plain_text(text):
        return text
    return hydra_string(text)


def _is_plain_text(text: str) -> bool:
    """Return whether Hydra reads it as text without quotes, as it does not 1e3 or true."""
    if not re.fullmatch(r"[\w.+-]+", text, re.ASCII):
        return False
    return isinstance(OverridesParser.create().parse_override(f"value={text}").value(), str)


def as_experiment(config: Config) -> str:
    """A file for `experiment=`, with the keys that differ from the defaults."""
    groups = {"model": "script" if "command" in config["model"] else "custom", "cluster": config["cluster"]["name"]}
    groups |= {"data": config["data"]["name"]} if config.get("data") else {}
    (usual,) = compose("config", [f"{group}={option}" for group, option in groups.items()])
    own = {key: value for key, value in config.items() if key not in NOT_KEPT and value not in (None, usual.get(key))}
    document = {"defaults": [{f"override /{group}": option} for group, option in groups.items()], **_literal(own)}
    if "cluster" in own:  # its set-up lines are read as typed, and its name would overrule a later cluster=
        document["cluster"] = {
            key: value for key, value in own["cluster"].items() if value != usual["cluster"].get(key)
        }
    dumper = get_omega_conf_dumper()  # which quotes the text 1e3
    return "# @package _global_\n" + yaml.dump(document, Dumper=dumper, sort_keys=False, allow_unicode=True)


def _literal(value: Any) -> Any:
    """The config is resolved already, so any ${...} that is left in it is text."""
    return with_each_text(value, lambda text: re.sub(r"(\\*)\$\{", r"\1\1\\${", text))


def _as_keys(config: Config, changes: Mapping[str, Any]) -> dict[str, Any]:
    keys = {key: value for key, value in changes.items() if not key.startswith(ARGUMENT)}
    for key in (key for key in changes if key.startswith(ARGUMENT)):
        words = shlex.split(keys.get("model.command", config["model"]["command"]))
        keys["model.command"] = script_command(_with_argument(words, key.removeprefix(ARGUMENT), changes[key]))
    return keys


def _with_argument(words: list[str], name: str, value: str) -> list[str]:
    """In the way that the command has it already, or else as `--name value`."""
    for place, word in enumerate(words):
        if (head := word.partition("=")[0]).lstrip("-+") == name.lstrip("-") and place:
            if "=" in word:
                return [*words[:place], f"{head}={value}", *words[place + 1 :]]
            if word.startswith("-"):
                return [*words[: place + 1], value, *words[place + 2 :]]
    return [*words, name if name.startswith("-") else f"--{name}", value]
