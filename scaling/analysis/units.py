"""Amounts with units, as a sentence gives them."""

import math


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
