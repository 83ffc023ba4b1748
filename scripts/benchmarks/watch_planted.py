"""A DDP job with a step of 100 ms, and a delay planted on one rank. Sleeping stands in for a device's computing.

torchrun watch_planted.py nothing|loader|backward|link RANK SECONDS STEPS [traceml]
"""

import contextlib
import socket
import statistics
import sys
import time
from typing import Any

import psutil
import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset, default_collate

FORWARD_S = 0.033
BACKWARD_S = 0.062
SO_MAX_PACING_RATE = 47  # Linux's option, which Python's `socket` does not name


class Net(nn.Sequential):
    def __init__(self, backward_s: float) -> None:
        super().__init__(nn.Linear(256, 512), nn.ReLU(), nn.Linear(512, 4))
        self.backward_s = backward_s

    def forward(self, inputs: torch.Tensor) -> Any:
        time.sleep(FORWARD_S)
        outputs = super().forward(inputs)
        outputs.register_hook(lambda gradient: time.sleep(self.backward_s))
        return outputs


def slow_the_link(model: nn.Module, delay_s: float) -> None:
    """Have the kernel pace what this process sends over TCP, so that an all-reduce takes about that long."""
    ranks = dist.get_world_size()
    gradient_bytes = sum(weight.nbytes for weight in model.parameters())
    sent_bytes = 2 * (ranks - 1) / ranks * gradient_bytes  # in a ring
    for connection in psutil.Process().net_connections("tcp"):
        with socket.fromfd(connection.fd, connection.family, connection.type) as duplicate:
            duplicate.setsockopt(socket.SOL_SOCKET, SO_MAX_PACING_RATE, int(sent_bytes / delay_s))


def train(cause: str, slow_rank: int, delay_s: float, steps: int, *, with_traceml: bool) -> None:
    """Train, and print rank 0's median step in seconds."""
    trace_step: Any = contextlib.nullcontext
    if with_traceml:  # These are the edits that its manual asks of a plain loop.
        import traceml_ai

        traceml_ai.init(mode="auto")
        trace_step = traceml_ai.trace_step
    dist.init_process_group("gloo")
    planted = cause if dist.get_rank() == slow_rank else "nothing"

    def collate(samples: list[Any]) -> Any:
        if planted == "loader":
            time.sleep(delay_s)
        return default_collate(samples)

    torch.manual_seed(0)
    model = nn.parallel.DistributedDataParallel(Net(BACKWARD_S + delay_s if planted == "backward" else BACKWARD_S))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    samples = 8 * steps * dist.get_world_size()
    data = TensorDataset(torch.randn(samples, 256), torch.randint(4, (samples,)))
    if planted == "link":
        slow_the_link(model, delay_s)

    steps_s = []
    start_s = time.perf_counter()
    for inputs, targets in DataLoader(data, 8, sampler=DistributedSampler(data), collate_fn=collate):
        with trace_step(model):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(inputs), targets).backward()
            optimizer.step()
        end_s = time.perf_counter()
        steps_s.append(end_s - start_s)
        start_s = end_s
    if dist.get_rank() == 0:
        print(f"step_s={statistics.median(steps_s)}", flush=True)
    del model
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    cause, slow_rank, delay_s, steps, *tool = sys.argv[1:]
    train(cause, int(slow_rank), float(delay_s), int(steps), with_traceml=tool == ["traceml"])
