"""The user's prices per hour, by the name of the hardware."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from scaling.config.yaml_file import read_mapping
from scaling.errors import UsageError


def read_prices(path: Path) -> dict[str, float]:
    return checked_prices(read_mapping(path, "a file of prices", "prices", "gpu: 2.50"), f"{path}: ")


def checked_prices(prices: Mapping[Any, Any], where: str) -> dict[str, float]:
    for name, price in prices.items():
        if not re.fullmatch(r"([0-9]+\.?[0-9]*|\.[0-9]+)(e-?[0-9]+)?", str(price)) or not 1e-9 <= float(price) <= 1e12:
            raise UsageError(
                f"{where}{name} is {price!r:.40}. A price must be a plain number above zero, such as 2.50."
            )
    return {str(name): float(price) for name, price in prices.items()}
