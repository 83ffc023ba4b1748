"""Parts of sentences that several notes and findings share."""

from collections.abc import Iterable, Mapping, Sequence

from scaling.analysis.remarks import Remedy
from scaling.record.keys import as_typed_value


def counted(count: int, noun: str) -> str:
    """Return the count with its noun, as in "1 node" or "2 nodes"."""
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def joined(items: Iterable[object], separator: str = ", ") -> str:
    """Return the items as one text, with the separator between them."""
    return separator.join(str(item) for item in items)


def as_sentence(text: str) -> str:
    """Return a note's text with a full stop, and with a capital if it starts with a plain word and not with a key.

    A text that ends in a command gets no full stop, which would be copied with it.
    """
    first_word = text.partition(" ")[0]
    if first_word.rstrip(",:").isalpha():
        text = text[:1].upper() + text[1:]
    return text if text.endswith(".") or ": python -m " in text else f"{text}."


def up_to(gain: float) -> str:
    """Return the most that a change can gain, as in "up to 30% faster". `gain` is the new rate over the old."""
    if gain < 2:
        return f"up to {gain - 1:.0%} faster"
    return f"up to {gain:.1f} times as fast"


def either_of(remedies: Sequence[Remedy]) -> str:
    """Return the remedies as alternatives, as in "threads=1 (up to 30% faster) or profile=true"."""
    alternatives = []
    for remedy in remedies:
        alternative = " ".join(remedy.flags or remedy.overrides)
        if remedy.gain:
            alternative += f" ({up_to(remedy.gain)})"
        alternatives.append(alternative)
    return " or ".join(alternatives)


def advice_to_try(remedies: Sequence[Remedy]) -> str | None:
    """Return the sentence that says to try the remedies, or None if there are none."""
    return f"Try {either_of(remedies)}." if remedies else None


def with_remedies(text: str, remedies: Sequence[Remedy]) -> str:
    """Return the text, followed by a sentence that says to try the remedies if there are any."""
    if not remedies:
        return text
    return f"{text} {advice_to_try(remedies)}"


def against(differences: Mapping[str, tuple[object, object]]) -> str:
    """Return the settings that differ with both of their values, as in "threads (1 against 2)"."""
    return ", ".join(
        f"{name} ({as_typed_value(ours)} against {as_typed_value(theirs)})"
        for name, (ours, theirs) in differences.items()
    )
