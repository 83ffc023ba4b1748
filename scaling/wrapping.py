"""Wrapping prose for a terminal, so that the commands and paths in it can still be copied."""

import os
import re

from rich.cells import cell_len
from rich.console import Console

DEFAULT_WIDTH = 100
MIN_WIDTH = 40
COMMAND = re.compile(
    r"""(
    (?<=:\ )python\ -m\ scaling\.\w+\ (?:-|\S+=).*  # a command after a colon, which runs to the end of the text
    | python\ -m\ scaling\.\w+(?:\ --[\w-]+(?:\ [^\s-]\S*)?|\ \S*[=/]\S*)*  # one in a sentence, with its arguments
    )""",
    re.VERBOSE,
)
WORD = r"""(?:(?<!\S)'[^']*'|(?<==)'[^']*'|(?<==)"[^"]*"|\S)+"""  # with any quoted value in it
AMOUNT = r"\(?\d[\d,.]*[ ](?:[mµ]?s|min|h|days|[kMGT]i?B|[MG]bit/s)\b\S*"
FLAG_WITH_NUMBER = r"--[\w-]+[ ]\d\S*"
# A line may be broken between two of these.
PIECE = re.compile(f"{COMMAND.pattern}|{AMOUNT}|{FLAG_WITH_NUMBER}|{WORD}", re.VERBOSE)


def width_of(console: Console) -> int:
    """Return the columns to fill: 100, or a narrower terminal's. The variable COLUMNS sets another number."""
    stated = os.environ.get("COLUMNS", "")
    if stated.isdecimal():
        return max(MIN_WIDTH, int(stated))
    if console.is_terminal:
        return max(MIN_WIDTH, min(DEFAULT_WIDTH, console.width))
    return DEFAULT_WIDTH


def wrapped(text: str, width: int, indent: int = 2) -> str:
    """Return the text in lines of at most `width` columns, all but the first indented.

    A word, an amount, a path or a command is never broken. One that is too long stands on a line of its own.
    """
    return "\n".join(_wrapped_line(line, width, indent) for line in text.split("\n"))


def _wrapped_line(text: str, width: int, indent: int) -> str:
    """Return a text without line breaks, wrapped as `wrapped` does."""
    lines = []
    line = ""
    end = 0
    for piece in PIECE.finditer(text):
        longer = line + text[end : piece.end()]  # With the spaces before the piece, as they are.
        end = piece.end()
        if line and cell_len(longer) > width:
            lines.append(line)
            line = " " * indent + piece[0]
        else:
            line = longer
    return "\n".join([*lines, line])
