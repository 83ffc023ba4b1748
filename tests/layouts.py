"""Runs tests/scripts/divided.py on four forked ranks for each line of flags, and prints what they settle on as JSON.

Forking spares each rank the import of torch.
"""

import contextlib
import dataclasses
import json
import multiprocessing
import os
import runpy
import socket
import sys
import traceback
from pathlib import Path

import torch
import torch.distributed.fsdp
import torch.distributed.pipelining
import torch.distributed.tensor.parallel

from scaling.rank.probes import flops
from scaling.rank.sources.script.observer import Observer

RANKS = 4
STEPS = 3


def observe(flags, rank, port, results):
    """Train for a few steps, count the FLOPs of one more, and report what this rank saw."""
    os.environ.update(RANK=str(rank), WORLD_SIZE=str(RANKS), MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port))
    torch.set_num_threads(1)
    steps = []
    seen = {"rank": rank}
    counters = []
    counting = contextlib.ExitStack()

    def on_step(step):
        steps.append(step)
        if len(steps) == STEPS:
            evidence = observer.layout.evidence(observer.trained(), observer.inputs.digests)
            seen.update(evidence=dataclasses.asdict(evidence), samples=sum(step.batches), tokens=step.tokens)
            counters.append(counting.enter_context(flops.counting(len(evidence.groups.get("tp", [rank])))))
        elif counters:
            counting.close()
            seen.update(flops=counters[0].total, unknown=counters[0].unknown)

    observer = Observer(0, on_step, has_peers=True)
    observer.install()
    sys.argv = ["divided.py", *flags.split(), "--steps", str(STEPS + 1)]
    try:
        runpy.run_path(str(Path(__file__).parent / "scripts" / "divided.py"))
    except Exception:
        seen["error"] = traceback.format_exc()
    results.put(seen)


def on_ranks(flags):
    context = multiprocessing.get_context("fork")
    results = context.Queue()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    ranks = [context.Process(target=observe, args=(flags, rank, port, results), daemon=True) for rank in range(RANKS)]
    for rank in ranks:
        rank.start()
    seen = []
    for _ in ranks:
        seen.append(results.get(timeout=120))
        assert "error" not in seen[-1], f"{flags}: {seen[-1]['error']}"
    for rank in ranks:
        rank.join()
    return sorted(seen, key=lambda one: one["rank"])


if __name__ == "__main__":
    torch.optim.SGD([torch.zeros(1)])  # It imports the compiler.
    print(json.dumps({flags: on_ranks(flags) for flags in sys.argv[1:]}))
