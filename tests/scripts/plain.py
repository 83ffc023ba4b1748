"""A training script that knows nothing of scaling. Its flags give it the habits of other people's."""

import argparse
import contextlib
import json
import os
import sys
import time
import types
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset, default_collate

parser = argparse.ArgumentParser()
parser.add_argument("--batch", type=int, default=8)
parser.add_argument("--accumulate", type=int, default=1)
parser.add_argument("--steps", type=int, default=100_000)
parser.add_argument("--width", type=int, default=16)
parser.add_argument("--sleep", type=float, default=0.0, help="in each forward pass")
parser.add_argument("--late", type=float, default=0.0, help="more of it, on rank 1")
parser.add_argument("--storage", type=float, default=0.0, help="for each batch, on two ranks or more")
parser.add_argument("--clock", type=Path, help="a folder for the time at which each step ended")
parser.add_argument("--habits", nargs="*", default=[])
args = parser.parse_args()
if "imports-deepspeed" in args.habits:
    sys.modules["deepspeed"] = types.ModuleType("deepspeed")
rank, world_size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])


class Net(nn.Sequential):
    def forward(self, x):
        time.sleep(args.sleep + args.late * (rank == 1))
        return super().forward(x)


def collate(samples):
    time.sleep(args.storage * (world_size > 1))
    return default_collate(samples)


def forever(loader):
    while True:
        yield from loader


device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if torch.cuda.is_available() else "cpu")
if "alone" not in args.habits:
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
model = Net(nn.Linear(32, args.width), nn.ReLU(), nn.Linear(args.width, args.width), nn.Linear(args.width, 4)).to(
    device
)
if "tensor-parallel" in args.habits:
    from torch.distributed.tensor import parallel

    plan = {"0": parallel.ColwiseParallel(), "2": parallel.RowwiseParallel()}
    parallel.parallelize_module(model, dist.init_device_mesh(device.type, (world_size,)), plan)
if not {"alone", "unwrapped", "by-hand", "tensor-parallel"}.intersection(args.habits):
    model = nn.parallel.DistributedDataParallel(model)
if "compresses" in args.habits:
    model.register_comm_hook(None, default_hooks.fp16_compress_hook)
data = TensorDataset(torch.randn(4096, 32), torch.randint(4, (4096,)))
size = args.batch // world_size if "divides" in args.habits else args.batch
sampler = DistributedSampler(data, world_size, rank)
batches = forever(DataLoader(data, size, sampler=sampler, collate_fn=collate, drop_last=True))
optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)

ends = []
try:
    for _ in range(args.steps):
        optimizer.zero_grad()
        for turn in range(1, args.accumulate + 1):
            x, y = (tensor.to(device) for tensor in next(batches))
            skips = turn < args.accumulate and "always-syncs" not in args.habits
            with model.no_sync() if skips else contextlib.nullcontext():
                with torch.autocast(device.type, torch.float16, enabled="mixed" in args.habits):
                    loss = nn.functional.cross_entropy(model(x), y)
                loss.backward()
        if "unwrapped" in args.habits:
            dist.all_reduce(loss.detach())
        if "by-hand" in args.habits:
            for parameter in model.parameters():
                dist.broadcast(parameter.data, 0)
                dist.all_reduce(parameter.grad)
        if not ("uneven" in args.habits and rank == 1 and len(ends) % 2):
            optimizer.step()
        ends.append(time.perf_counter())
finally:
    if args.clock and rank == 0:
        (args.clock / "clock.json").write_text(json.dumps(ends))
    if "leaves" in args.habits:
        time.sleep(2)
        os._exit(0)
