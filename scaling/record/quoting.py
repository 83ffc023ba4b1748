"""Joining words into a command, as a person would type it."""

import re
import shlex
from collections.abc import Iterable


def script_command(words: Iterable[str]) -> str:
    """For `model.command`, which no shell reads, so a placeholder needs no quotes."""
    return " ".join(word if re.fullmatch(r"[\w@%+=:,./{}-]+", word) else shlex.quote(word) for word in words)


def hydra_string(value: object) -> str:
    """Hydra reads backslashes as escapes only before a quote. Importing its own quoting would slow every summary."""
    return "'" + re.sub(r"\\+(?='|\Z)", r"\g<0>\g<0>", str(value)).replace("'", "\\'") + "'"


def shell_line(words: Iterable[str]) -> str:
    """Hydra's single quotes go inside double ones, if a shell would expand nothing there."""
    quoted = ((word, re.fullmatch(r"""([\w.+-]+=)('[^"$`\\!]*')""", word)) for word in words)
    return " ".join(f'{found[1]}"{found[2]}"' if found else shlex.quote(word) for word, found in quoted)
