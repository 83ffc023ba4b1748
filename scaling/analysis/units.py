"""Amounts with units, as a sentence gives them."""

import math

from scaling.record.durations import DAY_S, HOUR_S, MINUTE_S

MILLISECOND_S = 1e-3
TIME_UNITS = (  # A unit's name, its seconds, and the time from which the next unit is used.
    ("ms", MILLISECOND_S, 1),
    ("s", 1, 2 * MINUTE_S),
    ("min", MINUTE_S, 2 * HOUR_S),
    ("h", HOUR_S, 3 * DAY_S),
)
PREFIXES = ("", "k", "M", "G", "T")


def rounded(value: float, digits: int = 3) -> str:
    """Return the number as text with at least `digits` significant digits, and without an exponent."""
    decimals = 0
    if value:
        significant = float(f"{value:.{digits}g}")  # Rounding may add a digit, as from 9.999 to 10.
        exponent = math.floor(math.log10(abs(significant)))
        decimals = max(0, digits - 1 - exponent)
    return f"{value:,.{decimals}f}"


def duration(seconds: float) -> str:
    """Return a time in the unit that suits it, as in "12.0 ms" or "3.50 h"."""
    if abs(seconds) < MILLISECOND_S:
        return f"{seconds * 1e3:.2f} ms"
    for unit, unit_s, limit_s in TIME_UNITS:
        if abs(seconds) < limit_s:
            return f"{rounded(seconds / unit_s)} {unit}"
    return f"{rounded(seconds / DAY_S)} days"


def size(count: float) -> str:
    """Return a number of bytes with a decimal prefix, as in "25.0 MB"."""
    return _prefixed(count, "B")


def bit_rate(bytes_per_s: float) -> str:
    """Return a rate that is given in bytes a second as bits a second, as in "10.0 Gbit/s"."""
    return _prefixed(8 * bytes_per_s, "bit/s")


def _prefixed(value: float, unit: str) -> str:
    """Return the value and its unit, with the largest decimal prefix that leaves the number at 1 or more."""
    thousands = int(math.log10(max(1, value)) // 3)
    power = min(thousands, len(PREFIXES) - 1)
    return f"{rounded(value / 1000**power)} {PREFIXES[power]}{unit}"
