"""Amounts as a user types them: numbers, shares, bandwidths, lengths of time and prices.

Each reader raises UsageError for a text that it cannot read.
"""

import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from scaling.config.yaml_file import read_mapping
from scaling.errors import UsageError
from scaling.record.durations import parse_duration

MAX_GPUS = 1_000_000
NUMBER = r"(?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,2})?)"
PREFIXES = {"": 1, "k": 1e3, "m": 1e6, "g": 1e9, "t": 1e12}
PREFIX_POWERS = {"k": 1, "m": 2, "g": 3, "t": 4}
MIN_BARE_BYTES = 10_000  # A smaller number without a unit was surely meant as gigabytes.


def read_positive(text: str) -> float:
    """Return the number in a text such as "2.5" or "1e6", which must be above zero."""
    number = _number_in(re.fullmatch(NUMBER, text))
    if not number:
        raise UsageError(f"{text!r:.40} is not a plain number above zero, such as 2.5 or 1e6.")
    return number


def read_amount(text: str) -> float:
    """Return the number of tokens or samples in a text such as "300B" or "1.4T"."""
    match = re.fullmatch(rf"{NUMBER} *(?P<prefix>[kmbgt]?)", text.strip().replace("_", ""), re.IGNORECASE)
    number = _number_in(match)
    if not match or not number:
        raise UsageError(f"{text!r:.40} is not an amount above zero, such as 300B, 1.4T or 1e6.")
    prefix = match["prefix"].lower().replace("b", "g")  # B is for billion.
    return number * PREFIXES[prefix]


def read_margin(text: str) -> float:
    """Return a safety margin as a share: 0.1 for "10%" or "0.1".

    Zero is allowed. A margin of 100% or more needs the percent sign, since "2" could mean 2% or a factor of 2.
    """
    text = text.replace(" ", "")
    is_zero = re.fullmatch(r"0*\.?0+%?", text)
    if is_zero:
        return 0.0
    margin = read_share(text, most=math.inf)
    if margin >= 1 and not text.endswith("%"):
        raise UsageError(f"{text} may mean {text}% or a factor. Write 10% or 0.1 for a tenth more.")
    return margin


def read_share(text: str, most: float = 1.0) -> float:
    """Return 0.8 for "0.8" or "80%". The share must be above zero, and no more than `most`."""
    share = read_positive(text.removesuffix("%"))
    if text.endswith("%"):
        share /= 100
    if share > most:
        raise UsageError(f"{text} is above {most:.0%}. Write it as 0.8 or 80%.")
    return share


def read_whole(text: str) -> int:
    """Return the count in a text, which must be a whole number from 1 to `MAX_GPUS`."""
    if not re.fullmatch(r"[0-9]{1,7}", text.strip()) or not 1 <= int(text) <= MAX_GPUS:
        raise UsageError(f"{text!r:.40} is not a whole number from 1 to {MAX_GPUS:,}.")
    return int(text)


def read_counts(text: str) -> list[int]:
    """Return the distinct counts in a text such as "8,16" or "[8,16]", smallest first."""
    return sorted({read_whole(count) for count in text.strip("[]").split(",")})


def read_bandwidth(text: str) -> float:
    """Return the bytes a second in a text such as "100Gbit" or "12.5GB/s". "Gb" is bits, and "GB" is bytes."""
    match = re.fullmatch(rf"{NUMBER} *(?P<prefix>[kKmMgGtT]?)(?P<unit>(?i:bit|byte)s?|b|B)(/s|ps)?", text.strip())
    number = _number_in(match)
    is_ambiguous = match and match["unit"] == "b" and match["prefix"].islower()  # "gb" could be bits or bytes.
    if not match or not number or is_ambiguous:
        raise UsageError(f"{text!r:.40} is not a bandwidth. Give its unit, as in 200Mbit, 100Gbit or 12.5GB/s.")
    per_second = number * PREFIXES[match["prefix"].lower()]
    is_in_bits = match["unit"] == "b" or "bit" in match["unit"].lower()
    return per_second / 8 if is_in_bits else per_second


def read_size(text: str) -> int:
    """Return the bytes in a text such as "80GB" or "79GiB". A bare number must be large enough to be bytes."""
    match = re.fullmatch(rf"{NUMBER} *(?:(?P<prefix>[kmgt])(?P<binary>i?)b?|b)?", text.strip(), re.IGNORECASE)
    number = _number_in(match)
    lacks_its_unit = match and number and not match["prefix"] and number < MIN_BARE_BYTES  # "80" is meant as GB.
    if not match or not number or lacks_its_unit:
        raise UsageError(f"{text!r:.40} is not an amount of memory. Give its unit, as in 80GB or 79GiB.")
    if not match["prefix"]:
        return int(number)
    base = 1024 if match["binary"] else 1000
    return int(number * base ** PREFIX_POWERS[match["prefix"].lower()])


def read_duration(text: str) -> float:
    """Return the seconds in a text such as "90min" or "12:00:00", which must be above zero."""
    seconds = parse_duration(text)
    if not seconds:
        raise UsageError(f"{text!r:.40} is not a length of time. Give its unit, as in 90min, 12h, 2d or 12:00:00.")
    return seconds


def read_prices(path: Path) -> dict[str, float]:
    """Return the prices per hour in a YAML file, by the name of the hardware."""
    prices = read_mapping(path, kind="a file of prices", wrapper="prices", example="gpu: 2.50")
    return checked_prices(prices, where=f"{path}: ")


def checked_prices(prices: Mapping[Any, Any], where: str) -> dict[str, float]:
    """Return the prices as floats. Raise a UsageError that starts with `where` if one is no number above zero."""
    for name, price in prices.items():
        if not _number_in(re.fullmatch(NUMBER, str(price))):
            raise UsageError(
                f"{where}{name} is {price!r:.40}. A price must be a plain number above zero, such as 2.50."
            )
    return {str(name): float(price) for name, price in prices.items()}


def _number_in(match: re.Match[str] | None) -> float | None:
    """Return a match's group `number` as a float. Return None without a match, or if it is absurdly small or large."""
    if not match:
        return None
    number = float(match["number"])
    return number if 1e-9 <= number <= 1e18 else None
