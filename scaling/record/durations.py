"""Lengths of time as people and schedulers write them: "90min", "12:00:00" or "1-12"."""

import re

MINUTE_S = 60
HOUR_S = 3600
DAY_S = 86_400
SECONDS_PER_UNIT = {
    **dict.fromkeys(("s", "sec", "secs"), 1),
    **dict.fromkeys(("m", "min", "mins"), MINUTE_S),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), HOUR_S),
    **dict.fromkeys(("d", "day", "days"), DAY_S),
}

_CLOCK = re.compile(r"(?:(?P<days>[0-9]{1,5})-)?(?P<fields>[0-9]{1,7}(?::[0-9]{1,2}){0,2})")
_FULL_CLOCK = re.compile(r"[0-9-]+:[0-5][0-9]:[0-5][0-9]")
_NUMBER_AND_UNIT = re.compile(r"(?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,2})?) *(?P<unit>[a-z]+)")
# No real number of units is outside these.
_MIN_NUMBER = 1e-9
_MAX_NUMBER = 1e18


def parse_duration(text: str) -> float | None:
    """Return the seconds in a number with its unit, or in H:MM:SS or D-H:MM:SS. Return None for any other text.

    A bare number and a clock with two fields are not taken, since they could mean hours or minutes.
    """
    text = text.strip()
    if _FULL_CLOCK.fullmatch(text):
        return parse_clock(text)
    match = _NUMBER_AND_UNIT.fullmatch(text)
    if not match or match["unit"] not in SECONDS_PER_UNIT:
        return None
    number = float(match["number"])
    is_plausible = number == 0 or _MIN_NUMBER <= number <= _MAX_NUMBER
    if not is_plausible:
        return None
    return number * SECONDS_PER_UNIT[match["unit"]]


def parse_clock(text: str, *, short_starts_with_hours: bool = False) -> float | None:
    """Return the seconds in one of SLURM's forms: M, M:S, H:M:S, D-H, D-H:M or D-H:M:S. Return None for any other text.

    With `short_starts_with_hours`, the first two forms are read as H and H:M.
    """
    match = _CLOCK.fullmatch(text)
    if not match:
        return None
    fields = [int(field) for field in match["fields"].split(":")]
    starts_with_hours = match["days"] is not None or len(fields) == 3 or short_starts_with_hours
    units_s = (HOUR_S, MINUTE_S, 1) if starts_with_hours else (MINUTE_S, 1)
    seconds = sum(field * unit_s for field, unit_s in zip(fields, units_s, strict=False))
    return float(int(match["days"] or 0) * DAY_S + seconds)
