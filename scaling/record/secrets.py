"""Keeping keys and passwords out of a study's files.

A stored config holds a reference, `{secret:NAME}`, where the secret stood. The value reaches the ranks in the
environment variable NAME, which torchrun, sbatch and srun pass on. This process's own environment is left as it is.
"""

import contextlib
import contextvars
import json
import os
import re
import sys
import urllib.parse
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from scaling.errors import UsageError
from scaling.record.keys import with_each_text
from scaling.record.secret_patterns import (
    SecretReplacer,
    hide_secrets,
    hide_secrets_in_words,
    is_secret,
    spans_of_secrets,
)

PREFIX = "SCALING_SECRET_"
# A reference to a secret: `{secret:HF_TOKEN}`, or `{secret:HF_TOKEN:1a2b}`. The group is the variable's name.
# The last part, a hash, keeps two values apart where the variable may hold a setting.
REFERENCE = re.compile(r"\{secret:(\w+)(?::\w+)?\}")
MIN_SECRET_LENGTH = 4  # The length below which a secret is not looked for in other text.
MIN_LENGTH_BY_NAME = 8  # The same, for a value that only the name of its environment variable marks as secret.

_for_children: contextvars.ContextVar[Mapping[str, str]] = contextvars.ContextVar("secrets")


def pass_to_children(variables: Mapping[str, str]) -> None:
    """Add variables to the environment of the processes that are started from now on."""
    _for_children.set({**_for_children.get({}), **variables})


@contextlib.contextmanager
def forgotten_afterwards() -> Iterator[None]:
    """Undo, when the block ends, what was added within it to the environment of child processes."""
    token = _for_children.set(_for_children.get({}))
    try:
        yield
    finally:
        _for_children.reset(token)


def environment() -> dict[str, str]:
    """Return the environment for a child process: this one's, with the secrets."""
    return {**os.environ, **_for_children.get({})}


def numbered_references(values: dict[str, str], prefix: str = PREFIX) -> SecretReplacer:
    """Return a function that stores a secret in `values` under a numbered variable, and returns a reference to it.

    The first secret gives `{secret:SCALING_SECRET_1}`, and so on. A reference thus says nothing of its secret, and a
    command that differs only in its password is stored as the same text.
    """

    def keep(secret: str) -> str:
        """Store the secret under the next numbered variable, and return the reference that stands for it."""
        name = f"{prefix}{len(values) + 1}"
        values[name] = secret
        return f"{{secret:{name}}}"

    return keep


def reveal_secrets(value: Any) -> Any:
    """Return a config's value with each `{secret:NAME}` replaced by the secret, for the user's own code."""
    return with_each_text(value, _reveal_in_text)


def _reveal_in_text(text: str) -> str:
    """Return the text with each `{secret:NAME}` replaced by the secret's value."""
    return REFERENCE.sub(lambda reference: value_of(reference[1]), text)


def value_of(variable: str) -> str:
    """Return the secret that `{secret:VARIABLE}` stands for. Raise UsageError if it is not in the environment."""
    variables = environment()
    # A launch may have the user's variable only as the copy that we pass on, under our prefix.
    value = variables.get(variable, variables.get(PREFIX + variable))
    if value is None:
        raise UsageError(
            f"The secret {variable} is not in the environment. Export it where the launch starts: in a job that is "
            "not given its submitter's environment, with a line in cluster.setup."
        )
    return value


def known_values() -> list[str]:
    """Return the keys and passwords in the environment that a launch would get, the longest first.

    A secret is the whole value of a variable that we set or whose name marks it, or a part of any value, such as the
    password in a URL.
    """
    values = set()
    for name, value in environment().items():
        # PWD is the working folder, though its name looks like that of a password.
        is_named_as_secret = name != "PWD" and len(value) >= MIN_LENGTH_BY_NAME and is_secret(name, value)
        if name.startswith(PREFIX) or is_named_as_secret:
            values.add(value)
        if not name.startswith("BASH_FUNC_"):  # An exported shell function is code.
            values.update(value[start:end] for start, end in spans_of_secrets(value))
    long_enough = [value for value in values if len(value) >= MIN_SECRET_LENGTH]
    return sorted(long_enough, key=len, reverse=True)


def spellings(secret: str) -> list[str]:
    """Return the distinct ways in which a secret may be written: as it is, and escaped for Python, JSON or a URL."""
    in_url = urllib.parse.quote(secret, safe="", errors="surrogateescape")
    # The slices take the quotes off.
    in_python = repr(secret)[1:-1]
    in_ascii_json = json.dumps(secret, ensure_ascii=True)[1:-1]
    in_unicode_json = json.dumps(secret, ensure_ascii=False)[1:-1]
    return list(dict.fromkeys([secret, in_python, in_ascii_json, in_unicode_json, in_url]))


def clean_bytes(text: bytes, secrets: Sequence[str]) -> bytes:
    """Return the text with *** in the place of each secret."""
    for secret in secrets:
        for spelling in spellings(secret):
            text = text.replace(os.fsencode(spelling), b"***")
    return text


def clean_text(text: str) -> str:
    """Return the text with *** in the place of each secret.

    Those are the secrets in the environment of a launch and in this process's arguments, and any that looks like one.
    """
    secrets = sorted({*known_values(), *_secrets_in_arguments()}, key=len, reverse=True)
    text = clean_bytes(text.encode(errors="replace"), secrets).decode(errors="replace")
    return str(hide_secrets(text, lambda secret: "***"))


def _secrets_in_arguments() -> list[str]:
    """Return the keys and passwords that this process was given as arguments."""
    found: dict[str, str] = {}
    for words in (sys.orig_argv, sys.argv):  # A script may change the second, and a spawned rank has them only there.
        hide_secrets_in_words([str(word) for word in words], numbered_references(found))
    return [secret for secret in found.values() if len(secret) >= MIN_SECRET_LENGTH]
