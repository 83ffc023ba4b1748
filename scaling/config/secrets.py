"""Takes the secrets out of a composed config, and hands them on to the launches."""

import functools
import os
import re
from collections.abc import Sequence
from typing import Any

from scaling.errors import UsageError
from scaling.record import secrets
from scaling.record.keys import with_each_text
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
            args = _without_variable(args, variable)
        _hide_setup_lines(config.get("cluster"))
        # Then hide whatever else looks like a secret.
        config_secrets: dict[str, str] = {}
        model |= _hidden_everywhere(args, config_secrets, secrets.PREFIX)
        for variable in secrets.REFERENCE.findall(str(model)):
            # A reference may name the user's own variable. Under our prefix, its value is starred out of logs too.
            if variable not in config_secrets:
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
        cleaned[key] = [_hidden_everywhere(value, launch_variables, prefix, key) for value in values]
    secrets.pass_to_children(launch_variables)
    return cleaned


def _hidden_everywhere(value: Any, launch_variables: dict[str, str], prefix: str, key: str = "") -> Any:
    """Return a config's value with a reference, `{secret:NAME}`, in the place of each key or password.

    Each secret is added to `launch_variables`, under a name that starts with `prefix`. `key` is the name that the value
    has in the config.
    """
    reference_to = secrets.numbered_references(launch_variables, prefix)
    # First replace what the names and the syntax around it mark as secret, as in `--token X`.
    value = hide_secrets(value, reference_to, "command" if key == "model.command" else key)
    # Then replace any other copy of those, or of a secret in the environment, as the shell leaves after `--login
    # $HF_TOKEN`. A short one is left alone, since it may be an ordinary word.
    exported = [secret for secret in secrets.known_values() if any(secret in text for text in os.environ.values())]
    for secret in (*launch_variables.values(), *exported):
        if len(secret) >= MIN_UNNAMED_LENGTH:
            as_whole_word = re.compile(rf"(?<![\w/]){re.escape(secret)}(?![\w/.])")
            replace_in_text = functools.partial(as_whole_word.sub, lambda match: reference_to(match[0]))
            value = with_each_text(value, replace_in_text)
    return value


def _without_variable(value: Any, variable: str, key: str = "") -> Any:
    """Return a config's value with a reference in the place of an environment variable's text, if that may be secret.

    `key` is the name that the value has in the config.
    """
    if isinstance(value, dict):
        return {name: _without_variable(item, variable, str(name)) for name, item in value.items()}
    if isinstance(value, list):
        return [_without_variable(item, variable, key) for item in value]
    text = os.environ.get(variable, "")
    if not isinstance(value, str) or len(text) < secrets.MIN_SECRET_LENGTH:  # So short a text would match by chance.
        return value
    if is_secret(variable, text):  # The variable's name says so.
        return value.replace(text, f"{{secret:{variable}}}")

    # The script's own path must stay readable, as in `python -u $DIR/train.py`.
    names_the_script = key == "command" and re.match(rf"(python\S* )?(-u )?(-m )?\S*{re.escape(text)}", value)
    if names_the_script or _is_plainly_no_secret(text):
        return value
    without_recognised_secrets = hide_secrets(value, lambda _: "", key)
    if text not in without_recognised_secrets:  # It follows --token or the like, so a later step will hide it.
        return value
    # It is unclear what it is, so hide it. In case it is a setting, a short hash tells different values apart.
    return value.replace(text, f"{{secret:{variable}:{digest(text)[:4]}}}")


def _is_plainly_no_secret(text: str) -> bool:
    """Return whether a text is plainly no secret: a short word, several words, a number, a flag or an existing path."""
    if len(text) < MIN_UNNAMED_LENGTH or re.search(r"\s|^[-+.\de]+$|^--?[a-z]", text):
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
    return f'eval "${{{variable}:?is not set: the job needs the environment of scaling.run}}" # {comment}'
