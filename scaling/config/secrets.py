"""Takes the secrets out of a composed config, and puts them in the environment that the launches inherit."""

import os
import re
from collections.abc import Sequence
from typing import Any

from scaling.errors import UsageError
from scaling.record import secrets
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
        model |= secrets.hidden(args, secrets.numbering(values))
        for variable in secrets.REFERENCE.findall(str(model)):
            if variable not in values:
                kept[secrets.PREFIX + variable] = secrets.value_of(variable)  # so that logs are cleaned of it too
        if any(kept.setdefault(name, value) != value for name, value in values.items()):
            raise UsageError("The sweep varies a key or a password, which makes no curve. Give it one value.")
    os.environ.update(kept)


def _without_variable(value: Any, variable: str, key: str = "") -> Any:
    """A number, a short word, a path and a row of arguments are settings, unless the variable's name says otherwise."""
    if isinstance(value, dict):
        return {name: _without_variable(item, variable, str(name)) for name, item in value.items()}
    if isinstance(value, list):
        return [_without_variable(item, variable, key) for item in value]
    secret = os.environ.get(variable, "")
    if not isinstance(value, str) or len(secret) < secrets.SHORTEST:
        return value
    if secrets.is_secret(variable, secret):
        return value.replace(secret, f"{{secret:{variable}}}")
    is_target = key == "command" and re.match(rf"(python\S* )?(-u )?(-m )?\S*{re.escape(secret)}", value)
    is_setting = re.search(r"\s|^[-+.\de]+$|^--?[a-z]", secret) or os.path.exists(secret)  # noqa: PTH110
    if len(secret) < SHORTEST_UNNAMED or is_setting or is_target:
        return value
    if secret not in secrets.hidden(value, lambda _: "", key):  # it follows --token or the like, as any other key
        return value
    return value.replace(secret, f"{{secret:{variable}:{digest(secret)[:4]}}}")


def shown_words(words: Sequence[str]) -> list[str]:
    return [" ".join(secrets.hidden_words(secrets.clean_text(word).split(" "), lambda _: "***")) for word in words]


def setup_line(line: Any) -> Any:
    """For a batch script. A line with a secret is run from the environment, and a comment shows the rest of it."""
    found: list[str] = []

    def keep(secret: str) -> str:
        if re.search(r"\$[({\w]|`", secret) and "'" not in line:  # the shell gets it from elsewhere
            return secret
        found.append(secret)
        return "***"

    shown = " ".join(str(secrets.hidden(line, keep, "command")).split())
    if not found or not isinstance(line, str):
        return line
    name = f"{secrets.PREFIX}SETUP_{digest(shown)}"
    os.environ.update({name: line} | {f"{name}_{place}": secret for place, secret in enumerate(found)})
    return f'eval "${{{name}:?is not set: the job needs the environment of scaling.run}}" # {shown}'
