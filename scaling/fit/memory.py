"""The memory that a device has, and the memory that a rank needs beyond its tensors."""

import re

from scaling.config.amounts import read_size

GIB = 2**30

# A card that is sold as 80 GB has 80 GiB. At these sizes some have only the decimal GB, about 7% less: the T4, A10, L4,
# A40 and L40S lose a sixteenth to ECC, and a B200 of "192 GB" has 179 GiB.
DECIMAL_CARD_SIZES_GB = (16, 24, 48, 192)

# These allowances are estimates, which have not been checked on a GPU. They must also cover the 1 to 2% of a card's
# memory that its driver keeps.
CONTEXT_BYTES = 1_000_000_000  # for the CUDA context
NCCL_BYTES = 1_500_000_000  # on two GPUs or more
FRAGMENTATION = 0.1  # of the tensors' peak


def read_memory(text: str, *, on_gpu: bool) -> int:
    """Return the bytes of a device's memory, from a text such as "80GB" or "81559MiB".

    A whole number of GB is the size that the device is sold as, which mostly means that many GiB. Any other amount is
    taken as it is written.
    """
    written_bytes = read_size(text)
    sold_as = re.fullmatch(r"(?P<size_gb>[0-9]+) *gb?", text.strip(), re.IGNORECASE)
    if not sold_as:
        return written_bytes
    size_gb = int(sold_as["size_gb"])
    if on_gpu and size_gb in DECIMAL_CARD_SIZES_GB:
        return written_bytes
    return size_gb * GIB


def needed_bytes(peak_bytes: float, device: str, gpus: int) -> int:
    """Return the memory that a rank needs: its tensors' peak, with allowances for fragmentation, CUDA and NCCL."""
    needed = round(peak_bytes * (1 + FRAGMENTATION))
    if device == "cuda":
        needed += CONTEXT_BYTES
        if gpus > 1:
            needed += NCCL_BYTES
    return needed
