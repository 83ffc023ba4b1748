"""Making text of a finding or a note.

Its words are a format string over its evidence, with the formats below as well as Python's. A part in square brackets
is left out unless all of its fields are given and true.
"""

import contextlib
import re
import string
from collections.abc import Callable, Iterable
from typing import Any

from scaling.analysis.findings.codes import Remark
from scaling.record.keys import show
from scaling.record.spec import count_of
from scaling.report import units
from scaling.report.wording import WORDS


def _gain(gain: float) -> str:
    return f"up to {gain - 1:.0%} faster" if gain < 2 else f"up to {gain:.1f} times as fast"


def _points(share: float) -> str:
    return f"{100 * share:.0f}" if share >= 0.02 else f"{100 * share:.1f}"


SEPARATORS = {"list": ", ", "commas": ",", "semicolons": "; ", "or": " or ", "and": " and ", "and_the": " and the "}
FORMATS: dict[str, Callable[[Any], str]] = {
    "if": lambda _: "",
    "plural": lambda count: "s" * (count != 1),
    "are": lambda count: "is" if count == 1 else "are",
    "points": _points,
    "by_key": lambda lists: "; ".join(f"{key} on {', '.join(items)}" for key, items in lists.items()),
    "against": lambda pairs: ", ".join(f"{name} ({show(a)} against {show(b)})" for name, (a, b) in pairs.items()),
    "at_least": lambda option: "at least " if option.leaves_out else "",
    "gain": _gain,
    "duration": units.duration,
    "size": units.size,
    "rate": units.bit_rate,
    "rounded": units.rounded,
    "rounded4": lambda value: units.rounded(value, 4),
    "rounded5": lambda value: units.rounded(value, 5),
    "percent": lambda share: f"{100 * share:.4g}%",
}


def text_of(remark: Remark) -> str:
    formatter = _Formatter(remark)
    shown = re.sub(r"\[(.*?)\]", lambda part: part[1] * formatter.can_fill(part[1]), WORDS[remark.code])
    return formatter.vformat(shown, (), formatter.fields)


def texts_of(remarks: Iterable[Remark]) -> list[str]:
    return list(dict.fromkeys(map(text_of, remarks)))


class _Formatter(string.Formatter):
    def __init__(self, remark: Remark) -> None:
        self._device = remark.evidence.get("device")
        self.fields = {"on_cpu": self._device == "cpu", "on_gpu": self._device != "cpu", **remark.evidence}
        self.fields["remedies"] = " or ".join(
            " ".join(one.overrides) + (f" ({_gain(one.gain)})" if one.gain else "") for one in remark.remedies
        )

    def can_fill(self, part: str) -> bool:
        with contextlib.suppress(KeyError, AttributeError):
            return all(self.get_field(name, (), self.fields)[0] for _, name, _, _ in self.parse(part) if name)
        return False

    def format_field(self, value: Any, spec: str) -> str:
        if spec == "ranks":
            return count_of(value, self._device)
        if spec == "hours":
            return f"{units.rounded(value)} {'rank' if self._device == 'cpu' else 'GPU'}-hours"
        if spec in SEPARATORS:
            return SEPARATORS[spec].join(map(str, value))
        if isinstance(value, Remark):
            return text_of(value)
        return FORMATS[spec](value) if spec in FORMATS else format(value, spec)
