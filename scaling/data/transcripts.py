"""A transcript as people write it, in the model's alphabet."""

import re
import unicodedata

CLEAN = re.compile(r"[a-z']+(?: [a-z']+)*")
APOSTROPHES = str.maketrans(dict.fromkeys("\u2018\u2019\u02bc`\u00b4", "'"))
# Letters that Unicode does not take apart.
LETTERS = str.maketrans({"æ": "ae", "œ": "oe", "ø": "o", "ł": "l", "đ": "d", "ð": "d", "þ": "th", "\u0131": "i"})


def normalise(text: str) -> tuple[str, list[str]]:
    """And what changed, of "case", "accents", "punctuation" and "digits or other letters"."""
    if CLEAN.fullmatch(text):
        return text, []
    lower = text.lower()
    if CLEAN.fullmatch(lower):
        return lower, ["case"]
    straight = re.sub("\u2018([^\u2018]{1,1000}?)\u2019(?!\\w)", r'"\1"', lower).translate(APOSTROPHES)
    parts = unicodedata.normalize("NFKD", straight).casefold()
    bare = "".join(sign for sign in parts if unicodedata.category(sign) not in ("Mn", "Cf")).translate(LETTERS)
    changed = {
        "case": lower != text,
        "accents": any(sign.isalpha() or unicodedata.combining(sign) for sign in set(straight) - set(bare)),
        "punctuation": straight != lower or re.search(r"[^\w\s']|_", bare),
        "digits or other letters": re.search(r"[^\Wa-z_]", bare),
    }
    words = [word for word in re.findall(r"[a-z']+", bare) if word.strip("'")]
    return " ".join(words), [kind for kind, happened in changed.items() if happened]
