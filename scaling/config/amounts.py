"""Amounts as a user types them: numbers, shares, bandwidths, lengths of time and prices."""

import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from scaling.config.yaml_file import read_mapping
from scaling.errors import UsageError

MOST_GPUS = 1_000_000
NUMBER = r"(\d+\.?\d*|\.\d+)(?:[eE]([-+]?\d{1,2}))?"
PREFIXES = {"": 1, "k": 1e3, "m": 1e6, "g": 1e9, "t": 1e12}
SECONDS = {"s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "hr": 3600, "hour": 3600, "d": 86_400, "day": 86_400}


def read_positive(text: str) -> float:
    if not (found := re.fullmatch(NUMBER, text)) or not _number(found):
        raise UsageError(f"{text!r:.40} is not a plain number above zero, such as 2.5 or 1e6.")
    return _number(found)


def read_amount(text: str) -> float:
    """Of tokens or samples, as in 300B or 1.4T."""
    found = re.fullmatch(rf"{NUMBER} *([kmbgt]?)", text.strip().replace("_", ""), re.IGNORECASE)
    if not found or not _number(found):
        raise UsageError(f"{text!r:.40} is not an amount above zero, such as 300B, 1.4T or 1e6.")
    return _number(found) * PREFIXES[found[3].lower().replace("b", "g")]


def read_margin(text: str) -> float:
    if re.fullmatch(r"0*\.?0+%?", text := text.replace(" ", "")):
        return 0.0
    if (margin := read_share(text, most=math.inf)) >= 1 and not text.endswith("%"):
        raise UsageError(f"{text} may mean {text}% or a factor. Write 10% or 0.1 for a tenth more.")
    return margin


def read_share(text: str, most: float = 1.0) -> float:
    share = read_positive(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    if share > most:
        raise UsageError(f"{text} is above {most:.0%}. Write it as 0.8 or 80%.")
    return share


def read_whole(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,7}", text.strip()) or not 1 <= int(text) <= MOST_GPUS:
        raise UsageError(f"{text!r:.40} is not a whole number from 1 to {MOST_GPUS:,}.")
    return int(text)


def read_counts(text: str) -> list[int]:
    return sorted({read_whole(count) for count in text.strip("[]").split(",")})


def read_bandwidth(text: str) -> float:
    """In bytes a second. "Gb" and "gbit" are bits, and "GB" is bytes. "gb" could be either."""
    found = re.fullmatch(rf"{NUMBER} *([kKmMgGtT]?)((?i:bit|byte)s?|b|B)(/s|ps)?", text.strip())
    if not found or not (number := _number(found)) or (found[4] == "b" and found[3].islower()):
        raise UsageError(f"{text!r:.40} is not a bandwidth. Give its unit, as in 200Mbit, 100Gbit or 12.5GB/s.")
    return number * PREFIXES[found[3].lower()] / (8 if found[4] == "b" or "bit" in found[4].lower() else 1)


def read_size(text: str) -> int:
    """In bytes. A bare number must be large enough to be bytes."""
    found = re.fullmatch(rf"{NUMBER} *(?:([kmgt])(i?)b?|b)?", text.strip(), re.IGNORECASE)
    if not found or not (number := _number(found)) or (not found[3] and number < 1e4):
        raise UsageError(f"{text!r:.40} is not an amount of memory. Give its unit, as in 80GB or 79GiB.")
    return int(number * (1024 if found[4] else 1000) ** "_kmgt".index((found[3] or "_").lower()))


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


def read_prices(path: Path) -> dict[str, float]:
    """Per hour, by the name of the hardware."""
    return checked_prices(read_mapping(path, "a file of prices", "prices", "gpu: 2.50"), f"{path}: ")


def checked_prices(prices: Mapping[Any, Any], where: str) -> dict[str, float]:
    for name, price in prices.items():
        if not (found := re.fullmatch(NUMBER, str(price))) or not _number(found):
            raise UsageError(
                f"{where}{name} is {price!r:.40}. A price must be a plain number above zero, such as 2.50."
            )
    return {str(name): float(price) for name, price in prices.items()}


def _number(found: re.Match[str]) -> float:
    """0 for one that no real amount comes near."""
    value = float(f"{found[1]}e{found[2] or 0}")
    return value if 1e-9 <= value <= 1e18 else 0.0
