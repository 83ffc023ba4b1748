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
from scaling.config.secrets import remove_secrets
from scaling.errors import UsageError, nearest_choice, suggest
from scaling.execution.cleanup import helper_folder
from scaling.paths import shipped
from scaling.record.keys import flattened

Config = dict[str, Any]

MULTIRUN_FLAGS = ("-m", "--multirun")
MAX_POINTS = 1000  # of a sweep


def compose(name: str, argv: Sequence[str]) -> list[Config]:
    """Return the resolved config that Hydra composes from the file `name` and the arguments, without its secrets.

    The list has one config for each point of a multirun, and is empty after a flag such as --help. Raise UsageError
    if Hydra refuses the arguments.
    """
    configs: list[Config] = []
    unresolved_texts: list[str] = []
    errors: list[OmegaConfBaseException] = []

    def collect(config: DictConfig) -> None:
        """Keep one composed config, or the error in resolving it. Hydra calls this as its task."""
        try:
            unresolved_texts.append(str(OmegaConf.to_container(config)))
            configs.append(as_typed.resolve(config))
        except OmegaConfBaseException as error:  # Raised later, or Hydra would print a message of its own.
            errors.append(error)

    originals: dict[str, str] = {}  # the paths of the user's config files, by those of their temporary copies
    try:
        with helper_folder() as scratch, as_typed.yaml_loader():
            staged = own_yaml.stage(as_typed.quoted(argv), scratch)
            originals = staged.originals
            _check_sweep(staged.argv)
            with _hydra_context(staged.argv, str(scratch)):
                as_hydra_app = hydra.main(config_path=str(staged.folder), config_name=name, version_base="1.3")
                app = as_hydra_app(collect)
                app()  # It reads the arguments from `sys.argv`, and calls `collect` for each config.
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
    remove_secrets(configs, unresolved_texts)
    return configs


def _check_sweep(argv: Sequence[str]) -> None:
    """Raise UsageError if the arguments sweep over too many points, before Hydra composes a config for each."""
    points = 1
    for argument in argv:
        is_override = "=" in argument and not argument.startswith("-")
        may_sweep = "," in argument or "(" in argument
        if not (is_override and may_sweep):
            continue
        override = OverridesParser.create().parse_override(argument)
        if override.is_choice_sweep() or override.is_range_sweep():
            # To shuffle a range, Hydra would list all of its values.
            override.value().shuffle = False  # type: ignore[union-attr]
            first_values = list(itertools.islice(override.sweep_iterator(), MAX_POINTS + 1))
            points *= len(first_values)
    if points > MAX_POINTS:
        raise UsageError(f"The sweep has over {MAX_POINTS:,} points. Take fewer values, as in gpus=1,2,4,8.")


@contextlib.contextmanager
def _hydra_context(argv: Sequence[str], scratch: str) -> Iterator[None]:
    """Set the global state that `hydra.main` reads, and put it back afterwards. Our caller may use Hydra too."""
    saved_argv = sys.argv
    saved_full_error = os.environ.get("HYDRA_FULL_ERROR")
    saved_hydra = GlobalHydra.instance().hydra
    # Hydra cannot take -m between two overrides, so that flag goes first.
    multirun_flags = [argument for argument in argv if argument in MULTIRUN_FLAGS]
    others = [argument for argument in argv if argument not in MULTIRUN_FLAGS]
    sys.argv = ["scaling", *multirun_flags, *others]
    os.environ["HYDRA_FULL_ERROR"] = "1"  # Hydra then raises its errors, so that we can word the message.
    GlobalHydra.instance().hydra = None
    try:
        OmegaConf.register_new_resolver("scratch_dir", lambda: scratch, replace=True)
        yield
    finally:
        sys.argv = saved_argv
        GlobalHydra.instance().hydra = saved_hydra
        if saved_full_error is None:
            del os.environ["HYDRA_FULL_ERROR"]
        else:
            os.environ["HYDRA_FULL_ERROR"] = saved_full_error


def _explain(error: Exception, name: str, argv: Sequence[str]) -> str:
    """Return a message for the user about an error that Hydra raised for the config `name` and these arguments."""
    text = str(error).strip()
    if isinstance(error, OverrideParseException):
        key, equals, value = error.override.partition("=")
        if not equals:
            return f"{error.override!r} is not KEY=VALUE. See --help."
        return f"{error.override} cannot be parsed. If the value is text, quote it twice: {key}=\"'{value}'\""
    if isinstance(error, MissingConfigException) and error.options and error.missing_cfg_file:
        group, _, option = error.missing_cfg_file.rpartition("/")
        return f"There is no {group}={option}. {suggest(option, error.options)}"
    if match := re.match(r"Ambiguous value for argument '(.*?)=(.*)'", text):
        key, value = match.groups()
        return (
            f"{key}={value} has a comma. To sweep over the values, add -m. For a list, write {key}=[{value}]. "
            f"For text, quote it twice: {key}=\"'{value}'\""
        )
    if match := re.match(r"Could not override '(.*?)'", text):
        return _unknown_key(match[1], name, argv)
    if isinstance(error, InterpolationResolutionError):
        cause = text.splitlines()[0]
        return f"{error.full_key} cannot be resolved: {cause}. To keep ${{...}} as text, write \\${{...}}."
    # For any other error, quote the start of Hydra's own message, without its list of search paths.
    lines = [line for line in text.partition("\nConfig search path")[0].splitlines() if line.strip()]
    if error.__cause__ and len(lines) == 1:  # A single line seldom says why.
        lines += str(error.__cause__).splitlines()[:1]
    return f"The config cannot be composed: {' '.join(line.strip() for line in lines[:4])}"


def _unknown_key(key: str, name: str, argv: Sequence[str]) -> str:
    """Return the message for an override of a key that the config `name` lacks, with what the user may have meant."""
    group, _, inner_key = key.partition(".")
    owners = _options_with_key(group, inner_key)
    if owners:
        choices = " or ".join(f"{group}={owner}" for owner in owners)
        return f"{key} belongs to another {group}. Add {choices}."
    other_arguments = [argument for argument in argv if argument.partition("=")[0] != key]
    # To suggest a key, compose the config again without the wrong one. That cannot be done if it stands in a file.
    comes_from_file = len(other_arguments) == len(argv)
    if comes_from_file:
        return f"There is no key {key}. See --help."
    config = compose(name, _without_printing_flags(other_arguments))[0]
    # A model that does not use our data is taken to be the user's own factory, which may have any argument.
    may_be_factory_argument = group == "model" and config.get("model", {}).get("uses_data") is False
    if may_be_factory_argument:
        return f"There is no key {key}. To pass it to your factory, write +{key}=VALUE."
    valid_keys = [*config, *flattened(config)]
    if name == "config":  # The main config also takes `experiment=`, which leaves no key in it.
        valid_keys.append("experiment")
    nearest = nearest_choice(key, valid_keys)
    way_out = f"Did you mean {nearest}?" if nearest else "See --help for the keys."
    return f"There is no key {key}. {way_out}"


def _options_with_key(group: str, key: str) -> list[str]:
    """Return the options that we ship for a config group, such as `model`, whose files have that key."""
    options = []
    for path in sorted((shipped("conf") / group).glob("*.yaml")):
        config: Any = OmegaConf.load(path)
        if key in config or key in config.get(group, ()):
            options.append(path.stem)
    return options


def _without_printing_flags(argv: Sequence[str]) -> list[str]:
    """Return the arguments without flags such as --help and --cfg, which make Hydra print instead of run its task."""
    flags_with_value = ("--cfg", "-c", "--package", "-p")
    kept = []
    for index, argument in enumerate(argv):
        is_value_of_flag = index > 0 and argv[index - 1] in flags_with_value
        is_long_flag = argument.startswith(("--cfg", "--package", "--resolve", "--help", "--info"))  # also --cfg=job
        is_short_flag = argument in ("-c", "-p", "-h", "-i")
        if is_long_flag or is_short_flag or is_value_of_flag:
            continue
        kept.append(argument)
    return kept


def storable(values: Config) -> Config:
    """Return the values as a rank will read them back from JSON. Raise UsageError if JSON cannot hold them."""
    try:
        stored: Config = json.loads(json.dumps(values, allow_nan=False))
    except (ValueError, TypeError) as error:
        raise UsageError(f"The config cannot be stored as JSON ({error}). Use text, or finite numbers.") from error
    return stored
