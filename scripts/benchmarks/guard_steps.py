"""One of two processes that take turns of one training step. It prints each step's seconds of loading and computing.

python guard_steps.py FOLDER LOADER TURNS prepare|guarded|bare
"""

import json
import os
import random
import sys
import time
from pathlib import Path

FOLDERS, FILES, BATCH, SHAPE = 100, 20, 32, (3, 32, 32)
WARMUP = 8


def sample_paths(folder: Path) -> list[str]:
    return [f"{folder}/data/train/{label}/{number}" for label in range(FOLDERS) for number in range(FILES)]


def prepare(folder: Path) -> None:
    for path in map(Path, sample_paths(folder)):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(random.randbytes(3 * 32 * 32))
    for name in ("guarded", "bare"):
        os.mkfifo(folder / name)


def take_turns(folder: Path, loader: str, turns: int, name: str) -> list[tuple[float, float]]:
    import torch
    from torch import nn

    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    if name == "guarded":  # As in a real launch, there are changes beside the data.
        (folder / "metrics.csv").write_text("")
    paths, generator = sample_paths(folder), random.Random(0)
    in_memory = {path: Path(path).read_bytes() for path in paths} if loader == "in memory" else {}
    model = nn.Sequential(nn.Conv2d(3, 64, 3), nn.ReLU(), nn.Conv2d(64, 64, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1))
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-6)
    mine = os.open(folder / name, os.O_RDWR)
    others = os.open(folder / ("bare" if name == "guarded" else "guarded"), os.O_RDWR)

    def load(path: str) -> bytes:
        if in_memory:
            return in_memory[path]
        with open(path, "rb") as file:  # noqa: PTH123 (as a data set does)
            return file.read()

    times = []
    if name == "bare":
        os.write(mine, b".")
    for _ in range(WARMUP + turns):
        os.read(mine, 1)
        start = time.perf_counter()
        samples = bytearray().join(map(load, generator.sample(paths, BATCH)))
        loaded = time.perf_counter()
        model(torch.frombuffer(samples, dtype=torch.uint8).view(BATCH, *SHAPE) / 255).mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        times.append((loaded - start, time.perf_counter() - loaded))
        os.write(others, b".")
    if name == "bare":
        os.read(mine, 1)  # until the other has had its last turn
    return times[WARMUP:]


if __name__ == "__main__":
    folder, loader, turns, name = sys.argv[1:]
    if name == "prepare":
        prepare(Path(folder))
    else:
        print(json.dumps(take_turns(Path(folder), loader, int(turns), name)))
