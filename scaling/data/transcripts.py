"""A transcript as people write it, in the model's alphabet."""

import re
import unicodedata

CLEAN = re.compile(r"[a-z']+(?: [a-z']+)*")
APOSTROPHES = str.maketrans(dict.fromkeys("\u2018\u2019\u02bc`\u00b4", "'"))
# Letters that Unicode does not take apart.
LETTERS = str.maketrans({"æ": "ae", "œ": "oe", "ø": "o", "ł": "l", "đ": "d", "ð": "d", "þ": "th", "\u0131": "i"})
SINGLE_QUOTATION = re.compile("\u2018([^\u2018]{1,1000}?)\u2019(?!\\w)")  # whose curly marks are no apostrophes
DROPPED_CATEGORIES = ("Mn", "Cf")  # Unicode's combining accents, and its invisible marks
PUNCTUATION = re.compile(r"[^\w\s']|_")
DIGIT_OR_OTHER_LETTER = re.compile(r"[^\Wa-z_]")


def normalise(text: str) -> tuple[str, list[str]]:
    """Return the text with only a to z, apostrophes and single spaces, and the kinds of change that this took.

    The kinds are "case", "accents", "punctuation" and "digits or other letters".
    """
    if CLEAN.fullmatch(text):
        return text, []
    lower = text.lower()
    if CLEAN.fullmatch(lower):
        return lower, ["case"]
    # Curly single quotes around a phrase become double quotes, so that they are not kept as apostrophes.
    plain_quotes = SINGLE_QUOTATION.sub(r'"\1"', lower).translate(APOSTROPHES)
    unaccented = _without_accents(plain_quotes)
    removed = set(plain_quotes) - set(unaccented)

    changes = []
    if lower != text:
        changes.append("case")
    if any(character.isalpha() or unicodedata.combining(character) for character in removed):
        changes.append("accents")
    if plain_quotes != lower or PUNCTUATION.search(unaccented):
        changes.append("punctuation")
    if DIGIT_OR_OTHER_LETTER.search(unaccented):
        changes.append("digits or other letters")
    words = [word for word in re.findall(r"[a-z']+", unaccented) if word.strip("'")]
    return " ".join(words), changes


def _without_accents(text: str) -> str:
    """Return the text in lower case without accents and invisible marks, and with ligatures written out."""
    decomposed = unicodedata.normalize("NFKD", text).casefold()
    kept = [character for character in decomposed if unicodedata.category(character) not in DROPPED_CATEGORIES]
    return "".join(kept).translate(LETTERS)
