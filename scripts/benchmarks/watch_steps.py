"""One of several processes that take turns of a few training steps of examples/lm.py under DDP, on one core.

torchrun watch_steps.py FOLDER PLACE PLACES TURNS [traceml]

It waits for its turn at the pipe FOLDER/PLACE, and writes its times to FOLDER/PLACE.json.
"""

import contextlib
import json
import os
import sys
import threading
import time
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

sys.path.insert(0, str(Path(__file__).parents[2] / "examples"))
import lm

WIDTH = 256
LAYERS = 4
CONTEXT = 64
BATCH = 4
STEPS_PER_TURN = 16  # so that each turn holds what a tool does only every few steps
WARMUP = 34  # `watch` describes the model for the last time at step 32.


class Arithmetic:
    """Adds up the CPU time in the model's blocks and in the optimizer's update, which no tool hooks into.

    That is nearly all of a step and of its noise, so what a tool adds shows far more clearly in the rest.
    """

    def __init__(self, blocks: torch.nn.Module, optimizer: torch.optim.Optimizer) -> None:
        self.cpu_s = 0.0
        blocks.register_forward_pre_hook(self._begin)
        blocks.register_forward_hook(self._end)
        blocks.register_full_backward_pre_hook(self._begin)
        blocks.register_full_backward_hook(self._end)
        optimizer.register_step_pre_hook(self._begin)
        optimizer.register_step_post_hook(self._end)

    def _begin(self, *arguments: Any) -> None:
        self.cpu_s -= time.thread_time()

    def _end(self, *arguments: Any) -> None:
        self.cpu_s += time.thread_time()


def background_cpu_s() -> float:
    """Return the CPU time so far of Python's threads beside this one, such as a tool's writer."""
    others = [thread for thread in threading.enumerate() if thread is not threading.current_thread() and thread.daemon]
    return sum(time.clock_gettime(time.pthread_getcpuclockid(thread.ident)) for thread in others if thread.ident)


def take_turns(folder: Path, place: int, places: int, turns: int, *, with_traceml: bool) -> dict[str, Any]:
    """Return the times of each turn's mean step, and the share of a core that Python's other threads took."""
    trace_step: Any = contextlib.nullcontext
    if with_traceml:
        import traceml_ai

        traceml_ai.init(mode="auto")
        trace_step = traceml_ai.trace_step
    device = "cuda" if torch.cuda.is_available() else "cpu"
    dist.init_process_group("nccl" if device == "cuda" else "gloo")
    gpt = lm.Gpt(WIDTH, LAYERS, CONTEXT).to(device)
    model = torch.nn.parallel.DistributedDataParallel(gpt)
    optimizer = torch.optim.AdamW(model.parameters())
    batches = lm.epochs(lm.generated_text(16_384, CONTEXT), BATCH, seed=0)
    arithmetic = Arithmetic(gpt.blocks, optimizer)
    my_turn = os.open(folder / str(place), os.O_RDWR)
    next_turn = os.open(folder / str((place + 1) % places), os.O_RDWR)

    def train() -> None:
        inputs, targets = next(batches)
        with trace_step(model):
            optimizer.zero_grad()
            logits = model(inputs.to(device, non_blocking=True))
            targets = targets.to(device, non_blocking=True)
            torch.nn.functional.cross_entropy(logits.flatten(0, 1), targets.flatten()).backward()
            optimizer.step()

    def clocks() -> dict[str, float]:
        """Return the wall time, the CPU time of training, and that without the arithmetic."""
        cpu_s = time.thread_time()
        if device == "cuda":  # Its backward pass has a thread of its own.
            cpu_s = time.process_time() - background_cpu_s()
        return {"wall_s": time.perf_counter(), "cpu_s": cpu_s, "rest_s": cpu_s - arithmetic.cpu_s}

    for _ in range(WARMUP):
        train()
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    if place == 0:
        os.write(my_turn, b".")
    os.read(my_turn, 1)  # One round without a step, so that all are ready.
    os.write(next_turn, b".")

    steps = []
    began_s = time.perf_counter()
    background_before_s = background_cpu_s()
    for _ in range(turns):
        os.read(my_turn, 1)
        before = clocks()
        for _ in range(STEPS_PER_TURN):
            train()
        after = clocks()
        steps.append({name: (after[name] - before[name]) / STEPS_PER_TURN for name in before})
        os.write(next_turn, b".")
    background_share = (background_cpu_s() - background_before_s) / (time.perf_counter() - began_s)
    os.read(my_turn, 1)  # And another, so that no exit disturbs a step.
    os.write(next_turn, b".")
    return {"steps": steps, "background_share": background_share}


if __name__ == "__main__":
    folder, place, places, turns, *tool = sys.argv[1:]
    times = take_turns(Path(folder), int(place), int(places), int(turns), with_traceml=tool == ["traceml"])
    Path(folder, f"{place}.json").write_text(json.dumps(times))
    dist.destroy_process_group()
