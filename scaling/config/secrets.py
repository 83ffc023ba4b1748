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
    """Replace the secrets in each config by references, in place, and hand the secrets on to the launches.

    `unresolved_texts` are the same configs as text, before their interpolations were resolved.
    """
    to_hand_on: dict[str, str] = {}
    for config, unresolved_text in zip(configs, unresolved_texts, strict=True):
        model = config.get("model")
        if not isinstance(model, dict):
            continue
        args = {key: value for key, value in model.items() if key not in NEVER_SECRET}
        for variable in dict.fromkeys(re.findall(r"oc\.env:\s*(\w+)", unresolved_text)):
            args = _without_variable(args, variable)
        _hide_setup_lines(config.get("cluster"))
        config_secrets: dict[str, str] = {}
        model |= _hidden_everywhere(args, config_secrets, secrets.PREFIX)
        for variable in secrets.REFERENCE.findall(str(model)):
            if variable not in config_secrets:  # It is the user's own variable. Logs must be cleaned of it too.
                to_hand_on[secrets.PREFIX + variable] = secrets.value_of(variable)
        for name, secret in config_secrets.items():
            if to_hand_on.get(name, secret) != secret:
                raise UsageError("The sweep varies a key or a password, which makes no curve. Give it one value.")
            to_hand_on[name] = secret
    secrets.pass_to_children(to_hand_on)


def _hide_setup_lines(cluster: Any) -> None:
    """Take the secrets out of the `setup` line or lines of a config's `cluster` group, in place."""
    if not isinstance(cluster, dict) or not cluster.get("setup"):
        return
    if isinstance(cluster["setup"], list):
        cluster["setup"] = [setup_line(line) for line in cluster["setup"]]
    else:
        cluster["setup"] = setup_line(cluster["setup"])


def without_tried_secrets(values_to_try: dict[str, list[Any]]) -> dict[str, list[Any]]:
    """Return the values of `tune --try` with references in the place of their secrets, and hand those on."""
    to_hand_on: dict[str, str] = {}
    prefix = f"{secrets.PREFIX}TRY_"
    cleaned = {}
    for key, values in values_to_try.items():
        cleaned[key] = [_hidden_everywhere(value, to_hand_on, prefix, key) for value in values]
    secrets.pass_to_children(to_hand_on)
    return cleaned


def _hidden_everywhere(value: Any, to_hand_on: dict[str, str], prefix: str, key: str = "") -> Any:
    """Return a config's value with a reference in the place of each secret.

    Each secret is added to `to_hand_on`, under a variable's name that starts with `prefix`. Secrets are found first by
    their patterns, and then by being known from elsewhere, as after `--login $HF_TOKEN`.
    """
    reference_to = secrets.numbered_references(to_hand_on, prefix)
    value = hide_secrets(value, reference_to, "command" if key == "model.command" else key)
    exported = [secret for secret in secrets.known_values() if any(secret in text for text in os.environ.values())]
    for secret in (*to_hand_on.values(), *exported):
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
    if not isinstance(value, str) or len(text) < secrets.MIN_SECRET_LENGTH:
        return value
    if is_secret(variable, text):
        return value.replace(text, f"{{secret:{variable}}}")
    names_the_script = key == "command" and re.match(rf"(python\S* )?(-u )?(-m )?\S*{re.escape(text)}", value)
    if names_the_script or _is_setting(text):
        return value
    left_by_patterns = hide_secrets(value, lambda _: "", key)
    if text not in left_by_patterns:  # It follows --token or the like, and will be hidden as any other key is.
        return value
    # It may be a setting after all, so a short hash keeps launches with different values on different curves.
    return value.replace(text, f"{{secret:{variable}:{digest(text)[:4]}}}")


def _is_setting(text: str) -> bool:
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

    A line with a secret is handed on in an environment variable. What is returned then runs that variable, and shows
    the line without its secret in a comment.
    """
    line_secrets: list[str] = []

    def star_out(secret: str) -> str:
        is_expanded_by_shell = re.search(r"\$[({\w]|`", secret) and "'" not in line
        if is_expanded_by_shell:  # It only says where the secret is.
            return secret
        up_to_operator = re.split(r"[;&|<>)]", secret)[0]  # The shell may end the secret there.
        line_secrets.extend([secret, up_to_operator])
        return "***"

    starred = str(hide_secrets(line, star_out, "command"))
    if not line_secrets or not isinstance(line, str):
        return line
    comment = " ".join(starred.split())
    variable = f"{secrets.PREFIX}SETUP_{digest(comment)}"
    to_hand_on = {variable: line}
    for index, secret in enumerate(line_secrets):  # so that logs are cleaned of each
        to_hand_on[f"{variable}_{index}"] = secret
    secrets.pass_to_children(to_hand_on)
    return f'eval "${{{variable}:?is not set: the job needs the environment of scaling.run}}" # {comment}'
