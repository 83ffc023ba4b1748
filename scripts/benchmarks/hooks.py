"""What our hooks cost a script. One copy runs in a study and one under bare torchrun, and the two take turns.

`torchrun hooks.py FOLDER PLACE WIDTH` is that script.
"""

import json
import os
import shlex
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

TURNS, STEPS = 60, 4


def run(bench: Any) -> None:
    from benchmarks.bench import command
    from scaling.record.quoting import hydra_string

    torchrun = [sys.executable, "-m", "torch.distributed.run", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    for width in (64, 256):
        pairs = []
        for _ in range(1 if bench.quick else bench.rounds):
            folder, place = bench.new_study()
            (pipes := folder.with_suffix(".turns")).mkdir()
            for name in "01":
                os.mkfifo(pipes / name)
            ours, bare = ([__file__, str(pipes), name, str(width)] for name in "01")
            keys = ["device=cpu", "gpus=1", "repeats=1", "batch_size=4", "warmup=2", f"steps={TURNS * STEPS}", *place]
            with subprocess.Popen([*torchrun, *bare], env=os.environ | {"OMP_NUM_THREADS": "1"}) as other:
                try:
                    command(
                        "run", "model=script", f"model.command={hydra_string(shlex.join(ours))}", "threads=1", *keys
                    )
                    other.wait(60)
                finally:
                    other.terminate()
            pairs += list(zip(*(json.loads((pipes / f"{name}.json").read_text()) for name in "01"), strict=True))[2:]
        low, cost, high = statistics.quantiles([ours / bare - 1 for ours, bare in pairs])
        rates = [4 * 64 * STEPS / statistics.median(times) for times in zip(*pairs, strict=True)]
        reach = 1.57 * (high - low) / len(pairs) ** 0.5  # of a median, at 95%
        figure = (
            f"{rates[0]:,.0f} tokens/s with them and {rates[1]:,.0f} without; turn by turn, {cost:+.2%} ±{reach:.2%}"
        )
        bench.target(f"The hooks on examples/lm.py at width {width}", figure, "under 1%", cost < 0.01)


def take_turns(folder: Path, place: int, width: int) -> None:
    import torch

    sys.path.insert(0, str(Path(__file__).parents[2] / "examples"))
    import lm

    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])  # the same core for both
    torch.distributed.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(lm.Gpt(width, 4, 64))
    optimizer, batches = torch.optim.AdamW(model.parameters()), lm.epochs(lm.generated_text(4096, 64), 4, seed=0)
    mine, others = (os.open(folder / str(one), os.O_RDWR) for one in (place, 1 - place))

    def train(steps: int) -> None:
        for _ in range(steps):
            inputs, targets = next(batches)
            torch.nn.functional.cross_entropy(model(inputs).flatten(0, 1), targets.flatten()).backward()
            optimizer.step()
            optimizer.zero_grad()

    train(2)
    times = []
    os.write(mine, b"." * place)
    for _ in range(TURNS):
        os.read(mine, 1)
        start = time.perf_counter()
        train(STEPS)
        times.append(time.perf_counter() - start)
        os.write(others, b".")
    (folder / f"{place}.json").write_text(json.dumps(times))
    os.read(mine, place)  # until the other has had its last turn


if __name__ == "__main__":
    take_turns(Path(sys.argv[1]), *map(int, sys.argv[2:]))
