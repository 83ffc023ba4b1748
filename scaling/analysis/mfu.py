"""Model FLOPs utilisation: the model's operations a second, over what its devices could do at most."""

import re

from scaling.study.store import Run

# NVIDIA's dense peaks in TFLOP/s, by the name that CUDA gives: fp32, tf32, and fp16 or bf16. A MIG slice matches none.
PEAK_TFLOPS = {
    r"NVIDIA (H100 80GB HBM3|H200)": (66.9, 494.7, 989.4),
    r"NVIDIA H100 PCIe": (51.2, 378.0, 756.0),
    r"(NVIDIA )?A100[- ](SXM4-\d+GB|PCIE-\d+GB|\d+GB PCIe)": (19.5, 156.0, 312.0),
    r"NVIDIA L40S": (91.6, 183.0, 362.0),
    r"NVIDIA L4": (30.3, 60.0, 121.0),
    r"NVIDIA A10": (31.2, 62.5, 125.0),
    r"Tesla V100-SXM2-\d+GB": (15.7, None, 125.0),
    r"Tesla V100-PCIE-\d+GB": (14.0, None, 112.0),
    r"Tesla T4": (8.1, None, 65.0),
}
COLUMNS = {"fp32": 0, "tf32": 1, "fp16": 2, "bf16": 2}


def known_peak(device_name: str, precision: str) -> float | None:
    """In FLOP/s. A device that is not in the table is not guessed at."""
    for pattern, peaks in PEAK_TFLOPS.items():
        if re.fullmatch(pattern, device_name) and (tflops := peaks[COLUMNS[precision]]):
            return tflops * 1e12
    return None


def mfu(run: Run) -> float | None:
    ranks = run.result.ranks
    peaks = [
        run.spec.peak_flops_per_s
        or rank.peak_flops_per_s
        or known_peak(rank.environment.device_name, run.spec.precision)
        for rank in ranks
    ]
    flops = sum(rank.window.work.get("flops", 0.0) for rank in ranks)
    if not flops or not all(peaks):
        return None
    return flops / max(rank.window.window_s for rank in ranks) / sum(filter(None, peaks))
