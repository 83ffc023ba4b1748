"""Amounts with units: as a sentence gives them, and as a user types them."""

import math
import re

from scaling.errors import UsageError

NUMBER = r"(\d+\.?\d*|\.\d+)(?:[eE]([-+]?\d{1,2}))?"
PREFIXES = {"": 1, "k": 1e3, "m": 1e6, "g": 1e9, "t": 1e12}
SECONDS = {"s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "hr": 3600, "hour": 3600, "d": 86_400, "day": 86_400}


def rounded(value: float, digits: int = 3) -> str:
    """At least `digits` significant digits, and no exponent."""
    decimals = max(0, digits - 1 - math.floor(math.log10(abs(float(f"{value:.{digits}g}"))))) if value else 0
    return f"{value:,.{decimals}f}"


def duration(seconds: float) -> str:
    if abs(seconds) < 1e-3:
        return f"{seconds * 1e3:.2f} ms"
    for limit, unit, per_unit in ((1, "ms", 1e-3), (120, "s", 1), (7200, "min", 60), (259_200, "h", 3600)):
        if abs(seconds) < limit:
            return f"{rounded(seconds / per_unit)} {unit}"
    return f"{rounded(seconds / 86_400)} days"


def size(count: float) -> str:
    return _prefixed(count, "B")


def bit_rate(bytes_per_s: float) -> str:
    return _prefixed(8 * bytes_per_s, "bit/s")


def _prefixed(value: float, unit: str) -> str:
    power = min(4, int(math.log10(max(1, value)) // 3))
    return f"{rounded(value / 1000**power)} {('', 'k', 'M', 'G', 'T')[power]}{unit}"


def read_bandwidth(text: str) -> float:
    """In bytes a second. "Gb" and "gbit" are bits, and "GB" is bytes. "gb" could be either."""
    found = re.fullmatch(rf"{NUMBER} *([kKmMgGtT]?)((?i:bit|byte)s?|b|B)(/s|ps)?", text.strip())
    if not found or not (number := _number(found)) or (found[4] == "b" and found[3].islower()):
        raise UsageError(f"{text!r:.40} is not a bandwidth. Give its unit, as in 200Mbit, 100Gbit or 12.5GB/s.")
    return number * PREFIXES[found[3].lower()] / (8 if found[4] == "b" or "bit" in found[4].lower() else 1)


def read_duration(text: str) -> float:
    """In seconds. SLURM's forms with all of hours, minutes and seconds are taken too."""
    if clock := re.fullmatch(r"(?:(\d{1,5})-)?(\d{1,6}):([0-5]\d):([0-5]\d)", text.strip()):
        seconds = float(sum(int(n or 0) * per for n, per in zip(clock.groups(), (86_400, 3600, 60, 1), strict=True)))
    else:
        found = re.fullmatch(rf"{NUMBER} *({'|'.join(SECONDS)}|(?:sec|min|hr|hour|day)s)", text.strip())
        seconds = _number(found) * SECONDS.get(found[3], SECONDS.get(found[3][:-1], 0)) if found else 0.0
    if not seconds:
        raise UsageError(f"{text!r:.40} is not a length of time. Give its unit, as in 90min, 12h, 2d or 12:00:00.")
    return seconds


def _number(found: re.Match[str]) -> float:
    """0 for one that no real amount comes near."""
    value = float(f"{found[1]}e{found[2] or 0}")
    return value if 1e-9 <= value <= 1e18 else 0.0
