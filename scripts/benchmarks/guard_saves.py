"""Saves and rotates checkpoints as Hugging Face's Trainer does, and prints the median seconds of one.

python guard_saves.py SAVES
"""

import shutil
import statistics
import sys
import time
from pathlib import Path

import torch
from safetensors.torch import save_file

WEIGHTS = 13_000_000
KEPT = 2


def seconds_of_saves(saves: int) -> list[float]:
    weights, *moments = (torch.randn(WEIGHTS) for _ in range(3))
    times = []
    for number in range(saves):
        start = time.perf_counter()
        folder = Path("trained", str(number))
        folder.mkdir(parents=True)
        save_file({"weights": weights}, folder / "model.safetensors")
        torch.save(moments, folder / "optimizer.pt")
        if number >= KEPT:
            shutil.rmtree(Path("trained", str(number - KEPT)))
        times.append(time.perf_counter() - start)
    shutil.rmtree("trained")
    return times


if __name__ == "__main__":
    print(statistics.median(seconds_of_saves(int(sys.argv[1]))))
