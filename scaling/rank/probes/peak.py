"""A device's measured peak: its rate on large matrix products."""

import time

import torch

from scaling.rank.clock import drain
from scaling.rank.precision import AUTOCAST_DTYPES, allow_tf32

# The matrices grow until one product takes this long. A CPU without 16-bit arithmetic gets there at a small size.
LONG_ENOUGH_S = 0.1
MIN_SIDE = 256
MAX_SIDE = 8192
TRIES = 5


def matmul_flops_per_s(device: torch.device, precision: str) -> float:
    """Return the best FLOP/s that the device reaches on square matrix products of growing size, in that precision.

    It switches TF32 on or off and leaves it so. Call it only after training.
    """
    allow_tf32(precision == "tf32")
    dtype = AUTOCAST_DTYPES.get(precision, torch.float32)
    best_flops_per_s = 0.0
    side = MIN_SIDE
    while side <= MAX_SIDE:
        matrix = torch.randn(side, side, device=device, dtype=dtype)
        product = torch.empty_like(matrix)
        fastest_s = min(_time_product(matrix, product) for _ in range(TRIES))
        best_flops_per_s = max(best_flops_per_s, 2 * side**3 / fastest_s)
        if fastest_s >= LONG_ENOUGH_S:
            break
        side *= 2
    return best_flops_per_s


def _time_product(matrix: torch.Tensor, product: torch.Tensor) -> float:
    """Return the seconds that the device takes to multiply the matrix by itself into `product`."""
    drain(matrix.device)
    start = time.perf_counter()
    torch.mm(matrix, matrix, out=product)
    drain(matrix.device)
    return time.perf_counter() - start
