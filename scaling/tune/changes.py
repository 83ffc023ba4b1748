"""Applying a search's changes to a stored config, and writing them as overrides or as a config file.

This is the only file of the search that edits a config by key.
"""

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
from scaling.record.keys import as_typed_value, with_each_text
from scaling.record.quoting import hydra_string, script_command, without_interpolations

# A change to an argument of the user's script has this prefix and the argument's name as its key.
ARGUMENT = "model.command:"
ONE_OFF_KEYS = ("resume", "dry_run", "suite")  # They steer one command, and so are left out of the winner's file.


def changed(config: Config, changes: Mapping[str, Any]) -> Config:
    """Return a copy of the config in which each dotted key of `changes` has its new value."""
    config = copy.deepcopy(config)
    for key, value in _as_config_keys(config, changes).items():
        *groups, name = key.split(".")
        section = config
        for group in groups:
            section = section.setdefault(group, {})
        section[name] = value
    return config


def trial_config(config: Config, time_cap_s: float) -> Config:
    """Return the config of a trial: `config` with that time cap, and with the diagnosis switched on."""
    data = config["data"] or {"name": "synthetic"}  # It is stored as None for a model that brings its own data.
    return config | {"data": data, "time_cap_s": time_cap_s, "diagnose": True}


def without_count(config: Config) -> Config:
    """Return a copy of the config with `gpus` set to 0, so that configs which differ only in it compare equal."""
    return config | {"gpus": 0}


def as_overrides(config: Config, changes: Mapping[str, Any]) -> list[str]:
    """Return the command-line overrides that make these changes to the config."""
    overrides = []
    for key, value in _as_config_keys(config, changes).items():
        # The model's YAML file may or may not have a factory's argument, and Hydra's ++ sets it either way.
        is_factory_argument = key.startswith("model.") and key != "model.command"
        prefix = "++" if is_factory_argument else ""
        overrides.append(f"{prefix}{key}={as_value(_escape_interpolations(value))}")
    return overrides


def as_value(value: Any) -> str:
    """Return the text that Hydra's parser reads as this value, with its type."""
    if isinstance(value, list | tuple):
        items = ",".join(as_value(item) for item in value)
        return f"[{items}]"
    if isinstance(value, dict):
        items = ",".join(f"{name}:{as_value(item)}" for name, item in value.items())
        return "{" + items + "}"
    if value is None or isinstance(value, bool):
        return as_typed_value(value)
    text = str(value)
    if isinstance(value, numbers.Real) or _needs_no_quotes(text):
        return text
    return hydra_string(text)


def _needs_no_quotes(text: str) -> bool:
    """Return whether Hydra reads the unquoted text as a string. It reads 1e3 as a number, and true as a bool."""
    if not re.fullmatch(r"[\w.+-]+", text, re.ASCII):
        return False
    return isinstance(OverridesParser.create().parse_override(f"value={text}").value(), str)


def as_experiment(config: Config) -> str:
    """Return the text of a Hydra experiment file that gives this config when it is loaded with `experiment=`.

    The file chooses the config groups, and then lists each top-level key that is set and differs from its default. Keys
    that steer a single command, such as `resume`, are left out.
    """
    groups = _group_options(config)
    (defaults,) = compose("config", [f"{group}={option}" for group, option in groups.items()])
    differing = {}
    for key, value in config.items():
        is_unset_or_default = value is None or value == defaults.get(key)
        if key not in ONE_OFF_KEYS and not is_unset_or_default:
            differing[key] = value
    document: dict[str, Any] = {"defaults": [{f"override /{group}": option} for group, option in groups.items()]}
    document |= _escape_interpolations(differing)
    if "cluster" in differing:
        # Write this section again without escaping, since its shell set-up lines are read as they were typed. Leave out
        # its default values: they include its name, which would overrule a `cluster=` on a later command line.
        cluster = differing["cluster"]
        document["cluster"] = {key: cluster[key] for key in cluster if cluster[key] != defaults["cluster"].get(key)}
    dumper = get_omega_conf_dumper()  # Unlike PyYAML's own, it quotes a string such as 1e3.
    return "# @package _global_\n" + yaml.dump(document, Dumper=dumper, sort_keys=False, allow_unicode=True)


def _group_options(config: Config) -> dict[str, str]:
    """Return the option to choose in each Hydra config group (model, cluster, data) to rebuild this config.

    The model is "script" if it has a command. Any other is "custom", which takes all its keys from the config.
    """
    options = {
        "model": "script" if "command" in config["model"] else "custom",
        "cluster": config["cluster"]["name"],
    }
    if config.get("data"):
        options["data"] = config["data"]["name"]
    return options


def _escape_interpolations(value: Any) -> Any:
    """Return the value with each ${ in its strings escaped, so that OmegaConf keeps it as text.

    A stored config is already resolved, so any ${...} that is left in it is meant literally.
    """
    return with_each_text(value, without_interpolations)


def _as_config_keys(config: Config, changes: Mapping[str, Any]) -> dict[str, Any]:
    """Return the changes with those to a script's arguments folded into one new value of `model.command`.

    A key that starts with ARGUMENT names an argument of the user's script. All other changes are returned as they are.
    """
    values = {key: value for key, value in changes.items() if not key.startswith(ARGUMENT)}
    for key, value in changes.items():
        if key.startswith(ARGUMENT):
            command = values.get("model.command", config["model"]["command"])
            words = _with_argument(shlex.split(command), key.removeprefix(ARGUMENT), value)
            values["model.command"] = script_command(words)
    return values


def _with_argument(words: list[str], name: str, value: str) -> list[str]:
    """Return the words of a script's command with the argument `name` set to `value`.

    An argument that the command has keeps its form, `name=value` or `--name value`. A new one is added at the end.
    """
    for index, word in enumerate(words[1:], start=1):  # The first word is the script.
        written_name = word.partition("=")[0]
        if written_name.lstrip("-+") != name.lstrip("-"):
            continue
        before = words[:index]
        if "=" in word:  # Replace the value within this word.
            after = words[index + 1 :]
            return [*before, f"{written_name}={value}", *after]
        if word.startswith("-"):  # Replace the next word, which is the value.
            after = words[index + 2 :]
            return [*before, word, value, *after]
    flag = name if name.startswith("-") else f"--{name}"
    return [*words, flag, value]
