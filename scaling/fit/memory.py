"""A device's memory as a user types it, which is mostly the size that the card is sold as."""

import re

from scaling.config.amounts import read_size

GIB = 2**30

# A card that is sold as 80 GB has 80 GiB. At these sizes some have only the decimal GB, about 7% less: the T4, A10, L4,
# A40 and L40S lose a sixteenth to ECC, and a B200 of "192 GB" has 179 GiB.
DECIMAL_CARD_SIZES_GB = (16, 24, 48, 192)


def read_memory(text: str, *, on_gpu: bool) -> int:
    """Return the bytes. A whole number of GB is the size on the box, and any other amount is taken as it stands."""
    size_bytes = read_size(text)
    sold_as = re.fullmatch(r"([0-9]+) *gb?", text.strip(), re.IGNORECASE)
    if not sold_as:
        return size_bytes
    size_gb = int(sold_as[1])
    if on_gpu and size_gb in DECIMAL_CARD_SIZES_GB:
        return size_bytes
    return size_gb * GIB
