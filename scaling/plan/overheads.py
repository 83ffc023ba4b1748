"""`--startup` and `--pause`: the time that a run spends outside its steps."""

import re
from collections.abc import Sequence

from scaling.analysis.forecast.options import Pause
from scaling.config.amounts import read_amount, read_duration
from scaling.errors import UsageError

NOTHING = re.compile(r"(?i)none|0+(\.0*)? *(s|min|h)?")
STEPS = re.compile(r"([\d._]+(?:e\d+)?k?) *(?:steps?)?", re.IGNORECASE)


def read_startup(text: str) -> float:
    """Return the seconds of a start-up, which may be none."""
    return 0.0 if NOTHING.fullmatch(text.strip()) else read_duration(text)


def read_pauses(texts: Sequence[str]) -> list[Pause] | None:
    """Return the pauses that were stated, or None if the user has said nothing of them."""
    if not texts:
        return None
    return [_read_pause(text) for text in texts if not NOTHING.fullmatch(text.partition("/")[0].strip())]


def _read_pause(text: str) -> Pause:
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
