"""Fonts for the letters that matplotlib's own lacks, such as Chinese and Japanese."""

import contextlib
import functools

from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.text import Text

from scaling.console import warn

DEFAULT = "DejaVu Sans"


def cover_letters(figure: Figure) -> None:
    texts = figure.findobj(Text)
    letters = {letter for text in texts for letter in text.get_text() if not letter.isascii() and letter.isprintable()}
    families = dict.fromkeys(filter(None, map(_family_with, sorted(letters))))
    if None in map(_family_with, letters):
        _warn_once()
    for text in texts if families.keys() - {DEFAULT} else ():
        text.set_fontfamily([DEFAULT, *families])


@functools.cache
def _family_with(letter: str) -> str | None:
    if font_manager.get_font(font_manager.findfont(DEFAULT)).get_char_index(ord(letter)):
        return DEFAULT
    for entry in _upright_fonts():
        with contextlib.suppress(OSError, RuntimeError):
            if font_manager.get_font(entry.fname).get_char_index(ord(letter)):
                return entry.name
    return None


@functools.cache
def _upright_fonts() -> list[font_manager.FontEntry]:
    """Also those that were installed after matplotlib made its list. Its Last Resort font has only boxes."""
    manager = font_manager.fontManager
    for path in set(font_manager.findSystemFonts()) - {entry.fname for entry in manager.ttflist}:
        with contextlib.suppress(OSError, RuntimeError, NotImplementedError):
            manager.addfont(path)
    fonts = [one for one in manager.ttflist if one.style == "normal" and "last resort" not in one.name.lower()]
    return sorted(fonts, key=lambda one: ("Sans" not in one.name, one.name, one.weight != 400))


@functools.cache
def _warn_once() -> None:
    warn(
        "No installed font has all the letters of the labels, so plots show boxes. Install one, such as Noto Sans CJK."
    )
