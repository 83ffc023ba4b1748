"""Keeping keys and passwords out of a study's files.

A stored config holds a reference, `{secret:NAME}`, where the secret stood. The value travels in the environment
variable NAME, which torchrun, sbatch and srun pass on.
"""

import contextlib
import os
import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from scaling.errors import UsageError
from scaling.record.keys import with_each_text
from scaling.record.quoting import script_command

PREFIX = "SCALING_SECRET_"
# The last part, a hash, keeps two values apart where the variable may hold a setting.
REFERENCE = re.compile(r"\{secret:(\w+)(?::\w+)?\}")
SHORTEST = 4  # of a value that is looked for in other text
LARGEST_CLEANED_BYTES = 20_000_000

_NAME = re.compile(
    r"(?i)(.*[\W_])?(pass(word|wd|phrase)?|pwd|secret|credentials?|auth(orization)?"
    r"|(api|access|secret|private|auth|licen[sc]e|wandb|comet)[\W_]?(key|token)(\W?_?id)?|token)"
)
_OF_A_MODEL = re.compile(
    r"(?i)(.*[\W_])?((pad|[ebs]os|unk|mask|sep|cls|per|start|end|stop|blank|class)[\W_]?token|.+pass)"
)
_WITHIN = re.compile(  # the group is the secret
    r"://[^/:@\s]*:([^/\s]+)@|://([\w-]{20,})@|(?i:[?&](?:\w*(?:token|key|secret|signature)|password|sig)=([^&\s]+))"
    r"""|(?i:["'](?:\w*(?:api_?key|secret|password)|(?:\w*access_|auth_)?token)["']: ?["']([^"']+))"""
    r"|Bearer ([\w.~+/=-]+)"
    r"|\b((?:hf_|sk-|gh[pousr]_|github_pat_|glpat-|xox[abp]-|wandb_v1_)[\w-]{16,}|AKIA[A-Z0-9]{16})"
)

Keep = Callable[[str], str]  # from a secret to its reference


def is_secret(name: str, value: str) -> bool:
    """By the name of a flag, a key or a variable. `--pad-token` and `--sort-key length` are settings."""
    if re.fullmatch(r"(?i)\d{0,5}|true|false|none|null|\{[\w:]+\}|\$\{?\w+\}?|--?[a-z-]+(=.*)?", value):
        return False
    is_random = re.fullmatch(r"(?=.*\d)(?=.*[A-Za-z])[\w+=-]{16,}", value)
    return bool(
        (_NAME.fullmatch(name) and not _OF_A_MODEL.fullmatch(name)) or (is_random and name[-3:].lower() == "key")
    )


def numbering(values: dict[str, str]) -> Keep:
    """References by their order, so that another key gives the same text. Fills `values`, by variable."""

    def keep(secret: str) -> str:
        values[name := f"{PREFIX}{len(values) + 1}"] = secret
        return f"{{secret:{name}}}"

    return keep


def hidden(value: Any, keep: Keep, name: str = "") -> Any:
    """A config's value, with references in the place of its secrets."""
    if isinstance(value, dict):
        return {key: hidden(item, keep, str(key)) for key, item in value.items()}
    if isinstance(value, list):
        return [hidden(item, keep, name) for item in value]
    if not isinstance(value, str):
        return value
    if name == "command":
        try:
            words = shlex.split(value)
        except ValueError:
            return " ".join(hidden_words(value.split(" "), keep))
        return value if (masked := hidden_words(words, keep)) == words else script_command(masked)

    def within(found: re.Match[str]) -> str:
        start, end = (place - found.start() for place in found.span(found.lastindex or 0))
        return found[0] if "{secret:" in found[0] else found[0][:start] + keep(found[0][start:end]) + found[0][end:]

    return keep(value) if is_secret(name, value) and not REFERENCE.search(value) else _WITHIN.sub(within, value)


def hidden_words(words: Sequence[str], keep: Keep) -> list[str]:
    """Of a command line: `--token VALUE`, `--token=VALUE` and `token=VALUE`."""
    result = []
    for before, word in zip(["", *words], words, strict=False):
        if before.startswith("-") and "=" not in before and is_secret(before, word):
            result.append(hidden(word, keep, before))
        elif found := re.fullmatch(r"([\w.+-]+)=(.+)", word, re.DOTALL):
            result.append(f"{found[1]}={hidden(found[2], keep, '-' + found[1])}")
        else:
            result.append(hidden(word, keep))
    return result


def revealed(value: Any) -> Any:
    """For the user's own code, in a rank."""
    return with_each_text(value, lambda text: REFERENCE.sub(lambda found: value_of(found[1]), text))


def value_of(variable: str) -> str:
    if (value := os.environ.get(variable, os.environ.get(PREFIX + variable))) is None:
        raise UsageError(
            f"The secret {variable} is not in the environment. Export it where the launch starts: in a job that is "
            "not given its submitter's environment, with a line in cluster.setup."
        )
    return value


def known() -> list[str]:
    """The secrets in this process's environment, the longest first."""

    def each() -> Iterator[str]:
        for name, value in os.environ.items():
            if name.startswith(PREFIX) or (name != "PWD" and len(value) >= 2 * SHORTEST and is_secret(name, value)):
                yield value
            yield from (found[found.lastindex or 0] for found in _WITHIN.finditer(value))

    return sorted({value for value in each() if len(value) >= SHORTEST}, key=len, reverse=True)


def cleaned(text: bytes, secrets: Sequence[str]) -> bytes:
    """Also as Python and JSON write a secret between quotes."""
    for secret in secrets:
        for form in (secret, repr(secret)[1:-1], secret.replace("\\", "\\\\").replace('"', '\\"')):
            text = text.replace(os.fsencode(form), b"***")
    return text


def clean_text(text: str) -> str:
    return cleaned(text.encode(errors="replace"), known()).decode(errors="replace")


def clean_file(path: Path, secrets: Sequence[str]) -> None:
    """Only text. A checkpoint would no longer load."""
    with contextlib.suppress(OSError):
        if path.is_file() and not path.is_symlink() and path.stat().st_size <= LARGEST_CLEANED_BYTES:
            content = path.read_bytes()
            if b"\0" not in content and (clean := cleaned(content, secrets)) != content:
                path.write_bytes(clean)
