"""Hydra, used only to compose configs: its task collects them, and the work starts once it has returned."""

import contextlib
import itertools
import json
import os
import re
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import hydra
import yaml
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import InterpolationResolutionError, OmegaConfBaseException

from scaling.config import as_typed, own_yaml
from scaling.config.secrets import without_secrets
from scaling.errors import UsageError, suggest
from scaling.execution.cleanup import helper_folder
from scaling.paths import shipped
from scaling.record.keys import flattened

Config = dict[str, Any]

MULTIRUN_FLAGS = ("-m", "--multirun")
MOST_POINTS = 1000


def compose(name: str, argv: Sequence[str]) -> list[Config]:
    """One resolved config, or one for each point of a multirun. None after a flag such as --help."""
    configs: list[Config] = []
    sources: list[str] = []
    errors: list[OmegaConfBaseException] = []

    def collect(config: DictConfig) -> None:
        try:
            sources.append(str(OmegaConf.to_container(config)))
            configs.append(as_typed.resolve(config))
        except OmegaConfBaseException as error:  # raised here, Hydra would print words of its own
            errors.append(error)

    originals: dict[str, str] = {}
    try:
        with helper_folder() as scratch, as_typed.yaml_loader():
            staged = own_yaml.stage(as_typed.quoted(argv), scratch)
            originals = staged.originals
            _check_sweep(staged.argv)
            with _hydra_context(staged.argv, str(scratch)):
                hydra.main(str(staged.folder), name, version_base="1.3")(collect)()
        if errors:
            raise errors[0]
    except SystemExit as stop:
        if stop.code:  # Hydra's own parser has printed its usage
            raise UsageError("Give the keys as KEY=VALUE, after any flags. See --help.") from stop
    except (HydraException, OmegaConfBaseException, yaml.YAMLError, ValueError, OSError, RecursionError) as error:
        message = _explain(error, name, argv)
        for copy, original in originals.items():
            message = message.replace(copy, original)
        raise UsageError(message) from error
    without_secrets(configs, sources)
    return configs


def _check_sweep(argv: Sequence[str]) -> None:
    """Before Hydra composes a config for each of its points."""
    points = 1
    for argument in argv:
        if "=" in argument and re.search(r",|\(", argument) and not argument.startswith("-"):
            override = OverridesParser.create().parse_override(argument)
            if override.is_choice_sweep() or override.is_range_sweep():
                override.value().shuffle = False  # type: ignore[union-attr]
                points *= sum(1 for _ in itertools.islice(override.sweep_iterator(), MOST_POINTS + 1))
    if points > MOST_POINTS:
        raise UsageError(f"The sweep has over {MOST_POINTS:,} points. Take fewer values, as in gpus=1,2,4,8.")


@contextlib.contextmanager
def _hydra_context(argv: Sequence[str], scratch: str) -> Iterator[None]:
    saved_argv, saved_setting = sys.argv, os.environ.get("HYDRA_FULL_ERROR")
    # Hydra reads sys.argv, and cannot take -m between two overrides.
    sys.argv = ["scaling", *sorted(argv, key=lambda argument: argument not in MULTIRUN_FLAGS)]
    os.environ["HYDRA_FULL_ERROR"] = "1"  # raise, so that we can word the message
    callers, GlobalHydra.instance().hydra = GlobalHydra.instance().hydra, None  # who may be a Hydra program too
    try:
        OmegaConf.register_new_resolver("scratch_dir", lambda: scratch, replace=True)
        yield
    finally:
        sys.argv, GlobalHydra.instance().hydra = saved_argv, callers
        if saved_setting is None:
            del os.environ["HYDRA_FULL_ERROR"]
        else:
            os.environ["HYDRA_FULL_ERROR"] = saved_setting


def _explain(error: Exception, name: str, argv: Sequence[str]) -> str:
    text = str(error).strip()
    if isinstance(error, OverrideParseException):
        key, equals, value = error.override.partition("=")
        if not equals:
            return f"{error.override!r} is not KEY=VALUE. See --help."
        return f"{error.override} cannot be parsed. If the value is text, quote it twice: {key}=\"'{value}'\""
    if isinstance(error, MissingConfigException) and error.options and error.missing_cfg_file:
        group, _, option = error.missing_cfg_file.rpartition("/")
        return f"There is no {group}={option}. {suggest(option, error.options)}"
    if found := re.match(r"Ambiguous value for argument '(.*?)=(.*)'", text):
        key, value = found.groups()
        return (
            f"{key}={value} has a comma. To sweep over the values, add -m. For a list, write {key}=[{value}]. "
            f"For text, quote it twice: {key}=\"'{value}'\""
        )
    if found := re.match(r"Could not override '(.*?)'", text):
        return _unknown_key(found[1], name, argv)
    if isinstance(error, InterpolationResolutionError):
        cause = text.splitlines()[0]
        return f"{error.full_key} cannot be resolved: {cause}. To keep ${{...}} as text, write \\${{...}}."
    lines = [line for line in text.partition("\nConfig search path")[0].splitlines() if line.strip()]
    if error.__cause__ and len(lines) == 1:
        lines += str(error.__cause__).splitlines()[:1]
    return f"The config cannot be composed: {' '.join(line.strip() for line in lines[:4])}"


def _unknown_key(key: str, name: str, argv: Sequence[str]) -> str:
    group, _, inner = key.partition(".")
    options = {path.stem: OmegaConf.load(path) for path in sorted((shipped("conf") / group).glob("*.yaml"))}
    owners = [option for option, config in options.items() if inner in config or inner in config.get(group, ())]  # type: ignore[arg-type]
    if owners:
        return f"{key} belongs to another {group}. Add {' or '.join(f'{group}={owner}' for owner in owners)}."
    rest = [argument for argument in argv if argument.partition("=")[0] != key]
    if len(rest) == len(argv):
        return f"There is no key {key}. See --help."
    flags = [place for place, argument in enumerate(rest) if argument in ("--cfg", "-c", "--package", "-p")]
    rest = [one for place, one in enumerate(rest) if place not in flags and place - 1 not in flags]
    config = compose(name, [one for one in rest if not re.match("--(cfg|package|resolve|help|info)|-[hi]$", one)])[0]
    if group == "model" and config.get("model", {}).get("uses_data") is False:
        return f"There is no key {key}. To pass it to your factory, write +{key}=VALUE."
    known = [*config, *flattened(config), *(["experiment"] if name == "config" else [])]
    nearest = suggest(key, known)
    return f"There is no key {key}. {nearest if nearest.startswith('Did') else 'See --help for the keys.'}"


def storable(values: Config) -> Config:
    """As a rank will read it back."""
    try:
        stored: Config = json.loads(json.dumps(values, allow_nan=False))
    except (ValueError, TypeError) as error:
        raise UsageError(f"The config cannot be stored as JSON ({error}). Use text, or finite numbers.") from error
    return stored
