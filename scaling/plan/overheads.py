"""`--startup` and `--pause`: the time that a run spends outside its steps."""

import re
from collections.abc import Sequence

from scaling.analysis.forecast.options import Pause
from scaling.config.amounts import read_amount, read_duration
from scaling.errors import UsageError
from scaling.record.durations import parse_duration

NONE_OR_ZERO = re.compile(r"none|0+(\.0*)?")
STEPS = re.compile(r"([\d._]+(?:e\d+)?k?) *(?:steps?)?", re.IGNORECASE)


def read_startup(text: str) -> float:
    """Return the seconds in the text of --startup, such as "4min". "none" gives 0."""
    return 0.0 if _is_no_time(text) else read_duration(text)


def read_pauses(texts: Sequence[str]) -> list[Pause] | None:
    """Return the pauses in the texts of --pause, such as "90s/2000", or None if the flag was not given.

    A text of "none" or of zero length is skipped. So an empty list says that there are no pauses, whereas None says
    that they are unknown.
    """
    if not texts:
        return None
    pauses = []
    for text in texts:
        length, _, _ = text.partition("/")
        if not _is_no_time(length):
            pauses.append(_read_pause(text))
    return pauses


def _is_no_time(text: str) -> bool:
    """Return whether the text is "none", or a zero with or without a unit of time."""
    text = text.strip().lower()
    return bool(NONE_OR_ZERO.fullmatch(text)) or parse_duration(text) == 0


def _read_pause(text: str) -> Pause:
    """Return the pause in a text such as "90s/2000", whose period is in steps, or "90s/30min"."""
    length, _, period = text.partition("/")
    steps = STEPS.fullmatch(period.strip())
    try:
        if steps:
            return Pause(read_duration(length), every_steps=max(1, round(read_amount(steps[1]))))
        return Pause(read_duration(length), every_s=read_duration(period))
    except UsageError as error:
        raise UsageError(
            f"--pause {text!r:.40} is not a length of time and a period. Write 90s/2000 for every 2,000 steps, "
            "90s/30min for every half hour, or none."
        ) from error
