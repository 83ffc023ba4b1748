"""Takes the secrets out of a composed config, and hands them on to the launches."""

import functools
import os
import re
from collections.abc import Sequence
from typing import Any

from scaling.errors import UsageError
from scaling.record import secrets
from scaling.record.keys import with_each_text
from scaling.record.secret_patterns import hidden, hidden_words, is_secret
from scaling.record.serial import digest

SHORTEST_UNNAMED = 8  # of a variable's value that is hidden although its name says nothing
NEEDED_HERE = ("name", "factory")  # of the model's keys


def without_secrets(configs: Sequence[dict[str, Any]], sources: Sequence[str]) -> None:
    """`sources` are the same configs as text, before their interpolations were resolved."""
    kept: dict[str, str] = {}
    for config, source in zip(configs, sources, strict=True):
        if not isinstance(model := config.get("model"), dict):
            continue
        values: dict[str, str] = {}
        args = {key: value for key, value in model.items() if key not in NEEDED_HERE}
        for variable in dict.fromkeys(re.findall(r"oc\.env:\s*(\w+)", source)):
            args = _without_variable(args, variable)
        if isinstance(cluster := config.get("cluster"), dict) and (lines := cluster.get("setup")):
            cluster["setup"] = list(map(setup_line, lines)) if isinstance(lines, list) else setup_line(lines)
        model |= _hidden_everywhere(args, values, secrets.PREFIX)
        for variable in secrets.REFERENCE.findall(str(model)):
            if variable not in values:
                kept[secrets.PREFIX + variable] = secrets.value_of(variable)  # so that logs are cleaned of it too
        if any(kept.setdefault(name, value) != value for name, value in values.items()):
            raise UsageError("The sweep varies a key or a password, which makes no curve. Give it one value.")
    secrets.hand_on(kept)


def without_tried_secrets(values_to_try: dict[str, list[Any]]) -> dict[str, list[Any]]:
    """Return the values of `tune --try` with references in the place of their secrets, and hand those on."""
    found: dict[str, str] = {}
    result = {
        name: [_hidden_everywhere(value, found, f"{secrets.PREFIX}TRY_", name) for value in values]
        for name, values in values_to_try.items()
    }
    secrets.hand_on(found)
    return result


def _hidden_everywhere(value: Any, found: dict[str, str], prefix: str, name: str = "") -> Any:
    """Hide what the patterns find, and then any secret that is known from elsewhere, as after `--login $HF_TOKEN`."""
    keep = secrets.numbering(found, prefix)
    value = hidden(value, keep, "command" if name == "model.command" else name)
    exported = [secret for secret in secrets.known() if any(secret in text for text in os.environ.values())]
    for secret in (*found.values(), *exported):
        if len(secret) >= SHORTEST_UNNAMED:
            as_a_word = re.compile(rf"(?<![\w/]){re.escape(secret)}(?![\w/.])")
            value = with_each_text(value, functools.partial(as_a_word.sub, lambda match: keep(match[0])))
    return value


def _without_variable(value: Any, variable: str, key: str = "") -> Any:
    """A number, a short word, a path and a row of arguments are settings, unless the variable's name says otherwise."""
    if isinstance(value, dict):
        return {name: _without_variable(item, variable, str(name)) for name, item in value.items()}
    if isinstance(value, list):
        return [_without_variable(item, variable, key) for item in value]
    secret = os.environ.get(variable, "")
    if not isinstance(value, str) or len(secret) < secrets.SHORTEST:
        return value
    if is_secret(variable, secret):
        return value.replace(secret, f"{{secret:{variable}}}")
    is_target = key == "command" and re.match(rf"(python\S* )?(-u )?(-m )?\S*{re.escape(secret)}", value)
    is_setting = re.search(r"\s|^[-+.\de]+$|^--?[a-z]", secret) or os.path.exists(secret)  # noqa: PTH110
    if len(secret) < SHORTEST_UNNAMED or is_setting or is_target:
        return value
    if secret not in hidden(value, lambda _: "", key):  # it follows --token or the like, as any other key
        return value
    return value.replace(secret, f"{{secret:{variable}:{digest(secret)[:4]}}}")


def shown_words(words: Sequence[str]) -> list[str]:
    return [" ".join(hidden_words(secrets.clean_text(word).split(" "), lambda _: "***")) for word in words]


def holds_a_secret(text: str) -> bool:
    return bool(hidden(text, lambda _: "***", "command") != text)


def setup_line(line: Any) -> Any:
    """For a batch script. A line with a secret is run from the environment, and a comment shows the rest of it."""
    found: list[str] = []

    def keep(secret: str) -> str:
        if re.search(r"\$[({\w]|`", secret) and "'" not in line:  # the shell gets it from elsewhere
            return secret
        found.extend([secret, re.split(r"[;&|<>)]", secret)[0]])  # The shell may end it there.
        return "***"

    shown = " ".join(str(hidden(line, keep, "command")).split())
    if not found or not isinstance(line, str):
        return line
    name = f"{secrets.PREFIX}SETUP_{digest(shown)}"
    secrets.hand_on({name: line} | {f"{name}_{place}": secret for place, secret in enumerate(found)})
    return f'eval "${{{name}:?is not set: the job needs the environment of scaling.run}}" # {shown}'
