"""Keeping keys and passwords out of a study's files.

A stored config holds a reference, `{secret:NAME}`, where the secret stood. The value reaches the ranks in the
environment variable NAME, which torchrun, sbatch and srun pass on. This process's own environment is left as it is.
"""

import contextlib
import contextvars
import json
import os
import re
import urllib.parse
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from scaling.errors import UsageError
from scaling.record.keys import with_each_text
from scaling.record.secret_patterns import Keep, is_secret, spans_of_secrets

PREFIX = "SCALING_SECRET_"
# The last part, a hash, keeps two values apart where the variable may hold a setting.
REFERENCE = re.compile(r"\{secret:(\w+)(?::\w+)?\}")
SHORTEST = 4  # of a value that is looked for in other text

_for_children: contextvars.ContextVar[Mapping[str, str]] = contextvars.ContextVar("secrets")


def hand_on(variables: Mapping[str, str]) -> None:
    """Add variables to the environment of the processes that are started from now on."""
    _for_children.set({**_for_children.get({}), **variables})


@contextlib.contextmanager
def forgotten_afterwards() -> Iterator[None]:
    """Drop the secrets that are handed on within this block, once it ends."""
    before = _for_children.set(_for_children.get({}))
    try:
        yield
    finally:
        _for_children.reset(before)


def environment() -> dict[str, str]:
    """Return the environment for a child process: this one's, with the secrets."""
    return {**os.environ, **_for_children.get({})}


def numbering(values: dict[str, str], prefix: str = PREFIX) -> Keep:
    """Return a function that refers to secrets by their order, so that another key gives the same text.

    It fills `values`, by variable.
    """

    def keep(secret: str) -> str:
        name = f"{prefix}{len(values) + 1}"
        values[name] = secret
        return f"{{secret:{name}}}"

    return keep


def revealed(value: Any) -> Any:
    """Return a config's value with the secrets back in it, for the user's own code."""
    return with_each_text(value, lambda text: REFERENCE.sub(lambda found: value_of(found[1]), text))


def value_of(variable: str) -> str:
    """Return the secret that a reference names."""
    variables = environment()
    value = variables.get(variable, variables.get(PREFIX + variable))
    if value is None:
        raise UsageError(
            f"The secret {variable} is not in the environment. Export it where the launch starts: in a job that is "
            "not given its submitter's environment, with a line in cluster.setup."
        )
    return value


def known() -> list[str]:
    """Return the secrets in the environment of a launch, the longest first."""
    found = set()
    for name, value in environment().items():
        is_named = name != "PWD" and len(value) >= 2 * SHORTEST and is_secret(name, value)
        if name.startswith(PREFIX) or is_named:
            found.add(value)
        if not name.startswith("BASH_FUNC_"):  # an exported function is code
            found.update(value[start:end] for start, end in spans_of_secrets(value))
    return sorted((value for value in found if len(value) >= SHORTEST), key=len, reverse=True)


def spellings(secret: str) -> list[str]:
    """Return a secret as it is, and as Python, JSON and a URL write it."""
    in_url = urllib.parse.quote(secret, safe="", errors="surrogateescape")
    in_json = [json.dumps(secret, ensure_ascii=escapes)[1:-1] for escapes in (True, False)]
    return list(dict.fromkeys([secret, repr(secret)[1:-1], *in_json, in_url]))


def cleaned(text: bytes, secrets: Sequence[str]) -> bytes:
    """Return the text with *** in the place of each secret."""
    for secret in secrets:
        for spelling in spellings(secret):
            text = text.replace(os.fsencode(spelling), b"***")
    return text


def clean_text(text: str) -> str:
    """Return the text with *** in the place of each known secret."""
    return cleaned(text.encode(errors="replace"), known()).decode(errors="replace")
