"""Fonts for the letters that matplotlib's own lacks, such as Chinese and Japanese."""

import contextlib
import functools

from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.text import Text

from scaling.console import warn

DEFAULT_FAMILY = "DejaVu Sans"
REGULAR_WEIGHT = 400


def cover_letters(figure: Figure) -> None:
    """Give a figure's texts fallback fonts for the letters that the default font lacks. Warn if no font has one."""
    texts = figure.findobj(Text)
    families = families_for("".join(text.get_text() for text in texts))
    if None in families:
        _warn_once()
    installed = [family for family in families if family]
    needs_fallback = any(family != DEFAULT_FAMILY for family in installed)
    if needs_fallback:
        for text in texts:
            text.set_fontfamily([DEFAULT_FAMILY, *installed])


def families_for(text: str) -> list[str | None]:
    """Return the font families that the text's non-ASCII letters need, each once.

    The list includes None if some letter is in no installed font.
    """
    letters = [letter for letter in sorted(set(text)) if not letter.isascii() and letter.isprintable()]
    return list(dict.fromkeys(_family_with(letter) for letter in letters))


@functools.cache
def _family_with(letter: str) -> str | None:
    """Return the name of a font family that has the letter, the default one if it does, or None if none does."""
    if font_manager.get_font(font_manager.findfont(DEFAULT_FAMILY)).get_char_index(ord(letter)):
        return DEFAULT_FAMILY
    for font in _upright_fonts():
        with contextlib.suppress(OSError, RuntimeError):  # a font file that cannot be read
            if font_manager.get_font(font.fname).get_char_index(ord(letter)):
                return font.name
    return None


@functools.cache
def _upright_fonts() -> list[font_manager.FontEntry]:
    """Return the installed fonts that are not italic, with sans-serif families and regular weights first.

    This includes fonts that were installed after matplotlib made its list. It leaves out matplotlib's Last Resort font,
    which has only boxes.
    """
    manager = font_manager.fontManager
    unlisted_paths = set(font_manager.findSystemFonts()) - {font.fname for font in manager.ttflist}
    for path in unlisted_paths:
        with contextlib.suppress(OSError, RuntimeError, NotImplementedError):
            manager.addfont(path)
    fonts = [font for font in manager.ttflist if font.style == "normal" and "last resort" not in font.name.lower()]
    return sorted(fonts, key=lambda font: ("Sans" not in font.name, font.name, font.weight != REGULAR_WEIGHT))


@functools.cache
def _warn_once() -> None:
    """Warn that some letters have no font. The cache makes every call after the first do nothing."""
    warn(
        "No installed font has all the letters of the labels, so plots show boxes. Install one, such as Noto Sans CJK."
    )
