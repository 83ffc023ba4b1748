"""A run's description, in the Markdown that MLflow's UI reads.

The UI uses Showdown, where a backslash escapes only some signs. So a sign is written as an HTML character reference.
It has no style for code that wraps: one long line of code pushes the metrics' values out of the window.
"""

import re
from collections.abc import Sequence

from scaling.analysis.answer import Answer
from scaling.wrapping import COMMAND

LONG_RUN = re.compile(r"\S{60}(?=\S)")  # A browser breaks no line inside a word or a path.
MARKUP = re.compile(
    r"""
    [\\`*\[\]<>&~|@]              # always markup, or a mention
    | (?<![a-zA-Z0-9])_ | _(?![a-zA-Z0-9])    # emphasis, unless it is inside a word
    | :(?=//|[\w+-]+:)            # an address, or an emoji
    | (?<=www)\. | \.(?=\.\.)     # an address, or an ellipsis
    | ^[#+=-] | ^\d(?=\d*\.\ )    # a heading, a rule or a list
    """,
    re.VERBOSE | re.IGNORECASE,
)


def description_lines(answer: Answer | None, remarks: Sequence[str]) -> list[str]:
    """Return a description's paragraphs, each on one line: the answer, and then the remarks that it does not have."""
    lines: list[str] = []
    if answer:
        for title, text in answer.parts().items():
            lines.append(f"**{title}:** {as_text(text)}" if lines else as_text(text))
        if answer.labels:
            lines.append(f"**Figures:** {as_text(', '.join(answer.labels))}")
        lines += [f"**Caveat:** {as_text(caveat)}" for caveat in answer.caveats]
        said = [*answer.parts().values(), *answer.labels, *answer.caveats]
        remarks = [remark for remark in remarks if remark not in said]
    return lines + [as_text(remark) for remark in remarks if remark.strip()]


def as_text(text: str) -> str:
    """Return the text on one line, as Markdown that MLflow shows letter for letter."""
    on_one_line = " ".join(text.split())
    return MARKUP.sub(lambda sign: f"&#{ord(sign[0])};", _breakable(on_one_line))


def _breakable(text: str) -> str:
    """Return the text with places at which a very long word may wrap. A command gets none, since it will be copied."""
    pieces = COMMAND.split(text)  # Every second piece is a command.
    pieces[::2] = [LONG_RUN.sub("\\g<0>\N{ZERO WIDTH SPACE}", piece) for piece in pieces[::2]]
    return "".join(pieces)
