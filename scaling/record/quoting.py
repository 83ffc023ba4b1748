"""Joining words into a command, as a person would type it."""

import re
import shlex
from collections.abc import Iterable


def script_command(words: Iterable[str]) -> str:
    """Join words into a value for `model.command`, with quotes where they are needed.

    A placeholder such as `{gpus}` gets none, since no shell reads that value.
    """
    plain_word = re.compile(r"[\w@%+=:,./{}-]+")  # what `shlex.quote` leaves bare, and braces too
    return " ".join(word if plain_word.fullmatch(word) else shlex.quote(word) for word in words)


def hydra_string(value: object) -> str:
    """Return a value as a single-quoted string of Hydra's override grammar.

    Hydra has a function for this, but importing it would slow every summary.
    """
    # Hydra reads backslashes as escapes only before a quote, the closing one included. So double those.
    backslashes_before_quote_or_end = re.compile(r"\\+(?='|\Z)")
    text = backslashes_before_quote_or_end.sub(lambda match: match[0] + match[0], str(value))
    text = text.replace("'", "\\'")
    return f"'{text}'"


def without_interpolations(text: str) -> str:
    """Return the text with each ${ escaped, so that OmegaConf keeps it as text.

    Any backslashes before one are doubled, so that they stay literal too.
    """
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", text)


def shell_line(words: Iterable[str]) -> str:
    """Join words into a line that can be pasted into a shell."""
    return " ".join(_shell_word(word) for word in words)


def _shell_word(word: str) -> str:
    """Quote a word for a shell. KEY='VALUE' becomes KEY="'VALUE'", if a shell would expand nothing in that."""
    override = re.fullmatch(r"""(?P<key>[\w.+-]+)=(?P<value>'[^"$`\\!]*')""", word)
    if override:
        return f'{override["key"]}="{override["value"]}"'
    return shlex.quote(word)
