"""Takes the secrets out of a composed config, and hands them on to the launches."""

import functools
import os
import re
from collections.abc import Sequence
from typing import Any

from scaling.errors import UsageError
from scaling.record import secrets
from scaling.record.keys import with_each_text
from scaling.record.script import split_command
from scaling.record.secret_patterns import hide_secrets, hide_secrets_in_words, is_secret
from scaling.record.serial import digest

MIN_UNNAMED_LENGTH = 8  # of a variable's value that is hidden although its name says nothing
NEVER_SECRET = ("name", "factory")  # of the model's keys. This process needs their values


def remove_secrets(configs: Sequence[dict[str, Any]], unresolved_texts: Sequence[str]) -> None:
    """Replace each key or password in the configs by a reference, `{secret:NAME}`, in place.

    The secrets themselves go into the environment of the launches, so that no stored file holds them.
    `unresolved_texts` are the same configs as text, before their interpolations were resolved.
    """
    launch_variables: dict[str, str] = {}
    for config, unresolved_text in zip(configs, unresolved_texts, strict=True):
        model = config.get("model")
        if not isinstance(model, dict):
            continue
        # First hide the values that came from the environment, through `${oc.env:NAME}`.
        args = {key: value for key, value in model.items() if key not in NEVER_SECRET}
        for variable in dict.fromkeys(re.findall(r"oc\.env:\s*(\w+)", unresolved_text)):
            args = _with_variable_hidden(args, variable)
        _hide_setup_lines(config.get("cluster"))
        # Then hide whatever else looks like a secret.
        config_secrets: dict[str, str] = {}
        model |= _with_secrets_replaced(args, config_secrets, secrets.PREFIX)
        for variable in secrets.REFERENCE.findall(str(model)):
            is_users_variable = variable not in config_secrets
            if is_users_variable:  # Pass on a copy under our prefix, since such values are starred out of logs.
                launch_variables[secrets.PREFIX + variable] = secrets.value_of(variable)
        for name, secret in config_secrets.items():
            differs_from_earlier_config = name in launch_variables and launch_variables[name] != secret
            if differs_from_earlier_config:
                raise UsageError("The sweep varies a key or a password, which makes no curve. Give it one value.")
            launch_variables[name] = secret
    secrets.pass_to_children(launch_variables)


def _hide_setup_lines(cluster: Any) -> None:
    """Take the secrets out of the `setup` line or lines of a config's `cluster` group, in place."""
    if not isinstance(cluster, dict) or not cluster.get("setup"):
        return
    if isinstance(cluster["setup"], list):
        cluster["setup"] = [setup_line(line) for line in cluster["setup"]]
    else:
        cluster["setup"] = setup_line(cluster["setup"])


def without_tried_secrets(values_to_try: dict[str, list[Any]]) -> dict[str, list[Any]]:
    """Return the values of `tune --try` with a reference, `{secret:NAME}`, in the place of each key or password.

    The secrets themselves go into the environment of the launches.
    """
    launch_variables: dict[str, str] = {}
    prefix = f"{secrets.PREFIX}TRY_"
    cleaned = {}
    for key, values in values_to_try.items():
        cleaned[key] = [_with_secrets_replaced(value, launch_variables, prefix, key) for value in values]
    secrets.pass_to_children(launch_variables)
    return cleaned


def _with_secrets_replaced(value: Any, launch_variables: dict[str, str], prefix: str, key: str = "") -> Any:
    """Return a config's value with a reference, `{secret:NAME}`, in the place of each key or password.

    Each secret is added to `launch_variables`, under a name that starts with `prefix`. `key` is the name that the value
    has in the config.
    """
    reference_to = secrets.numbered_references(launch_variables, prefix)
    # First replace what the names and the syntax around it mark as secret, as in `--token X`.
    value = hide_secrets(value, reference_to, "command" if key == "model.command" else key)

    def replace_match(match: re.Match[str]) -> str:
        return reference_to(match[0])

    # Then replace any other copy of those, or of a secret in the environment, as the shell leaves after `--login
    # $HF_TOKEN`.
    exported = [secret for secret in secrets.known_values() if any(secret in text for text in os.environ.values())]
    for secret in (*launch_variables.values(), *exported):
        if len(secret) < MIN_UNNAMED_LENGTH:  # It may be an ordinary word.
            continue
        as_whole_word = re.compile(rf"(?<![\w/]){re.escape(secret)}(?![\w/.])")  # not within a longer word or a path
        replace_in_text = functools.partial(as_whole_word.sub, replace_match)
        value = with_each_text(value, replace_in_text)
    return value


def _with_variable_hidden(value: Any, variable: str, key: str = "") -> Any:
    """Return a config's value with each copy of an environment variable's text replaced by `{secret:VARIABLE}`.

    A text that is clearly no secret stays. `key` is the name that the value has in the config.
    """
    if isinstance(value, dict):
        return {name: _with_variable_hidden(item, variable, str(name)) for name, item in value.items()}
    if isinstance(value, list):
        return [_with_variable_hidden(item, variable, key) for item in value]
    text = os.environ.get(variable, "")
    if not isinstance(value, str) or len(text) < secrets.MIN_SECRET_LENGTH:  # So short a text would match by chance.
        return value
    if is_secret(variable, text):  # The variable's name says so.
        return value.replace(text, f"{{secret:{variable}}}")

    # The script's own path must stay readable, as in `python -u $DIR/train.py`.
    if (key == "command" and _is_in_script_name(text, value)) or _is_plainly_no_secret(text):
        return value
    # After a flag such as --token, `hide_secrets` finds the text by itself, and the caller runs that next.
    will_be_hidden_later = text not in hide_secrets(value, replace=lambda _: "", name=key)
    if will_be_hidden_later:
        return value
    # It is unclear what it is, so hide it. In case it is a setting, a short hash tells different values apart.
    return value.replace(text, f"{{secret:{variable}:{digest(text)[:4]}}}")


def _is_in_script_name(text: str, command: str) -> bool:
    """Return whether a text is a part of the file or the module that a script's command runs."""
    try:
        return text in split_command(command).target
    except ValueError:  # The open quote is reported when the command is read.
        return False


def _is_plainly_no_secret(text: str) -> bool:
    """Return whether a text is plainly no secret: a short word, several words, a number, a flag or an existing path."""
    is_short = len(text) < MIN_UNNAMED_LENGTH
    has_several_words = re.search(r"\s", text)
    is_number = re.fullmatch(r"[-+.\de]+", text)
    is_flag = re.match(r"--?[a-z]", text)
    if is_short or has_several_words or is_number or is_flag:
        return True
    return os.path.exists(text)  # noqa: PTH110, since Path.exists raises for a name that is too long


def shown_words(words: Sequence[str]) -> list[str]:
    """Return a command's words with stars in the place of each secret. A word may hold a script's whole command."""
    shown = []
    for word in words:
        parts = secrets.clean_text(word).split(" ")
        shown.append(" ".join(hide_secrets_in_words(parts, lambda _: "***")))
    return shown


def holds_a_secret(text: str) -> bool:
    """Return whether a line of a shell or a command holds what looks like a key or a password."""
    return bool(hide_secrets(text, lambda _: "***", "command") != text)


def setup_line(line: Any) -> Any:
    """Return a line of `cluster.setup` in a form that is safe to write into a batch script.

    A line without a key or password is returned as it is. A line with one is put into a variable in the launches'
    environment. What is returned then runs that variable with `eval`, and shows the line in a comment, with stars for
    its secret.
    """
    line_secrets: list[str] = []

    def star_out(secret: str) -> str:
        """Note a secret and return stars for it. Return `$NAME` or `$(command)` as it is, since that is no secret."""
        is_expanded_by_shell = re.search(r"\$[({\w]|`", secret) and "'" not in line  # Single quotes prevent that.
        if is_expanded_by_shell:
            return secret
        up_to_operator = re.split(r"[;&|<>)]", secret)[0]  # The shell may end the secret there.
        line_secrets.extend([secret, up_to_operator])
        return "***"

    starred = str(hide_secrets(line, star_out, "command"))
    if not line_secrets or not isinstance(line, str):
        return line
    comment = " ".join(starred.split())
    variable = f"{secrets.PREFIX}SETUP_{digest(comment)}"
    launch_variables = {variable: line}
    for index, secret in enumerate(line_secrets):  # so that logs are cleaned of each
        launch_variables[f"{variable}_{index}"] = secret
    secrets.pass_to_children(launch_variables)
    # With `${NAME:?MESSAGE}`, the shell stops with that message if the variable is not set.
    return f'eval "${{{variable}:?is not set: the job needs the environment of scaling.run}}" # {comment}'
