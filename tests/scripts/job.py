"""A training job that runs to its end, and knows nothing of scaling. Its variables plant delays and habits.

It prints each loss in hexadecimal, and rank 0 writes its own clock to --out.
"""

import argparse
import json
import os
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset, default_collate

parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int, default=40)
parser.add_argument("--batch", type=int, default=8)
parser.add_argument("--width", type=int, default=32)
parser.add_argument("--forward", type=float, default=0.02, help="seconds")
parser.add_argument("--save-every", type=int, default=0)
parser.add_argument("--evaluate-every", type=int, default=0)
parser.add_argument("--out", type=Path)
parser.add_argument("--token")
args = parser.parse_args()

rank = int(os.environ.get("RANK", os.environ.get("SLURM_PROCID", "0")))
world_size = int(os.environ.get("WORLD_SIZE", os.environ.get("SLURM_NTASKS", "1")))
HABITS = os.environ.get("HABITS", "").split()


def planted(name):
    """Sleep for as long as that variable says, on the last rank of several."""
    if rank and rank == world_size - 1:
        time.sleep(float(os.environ.get(name, "0")))


def collate(samples):
    planted("SLOW_LOADER")
    return default_collate(samples)


class Net(nn.Sequential):
    def forward(self, x):
        time.sleep(args.forward)
        output = super().forward(x)
        if output.requires_grad:
            output.register_hook(lambda gradient: planted("SLOW_BACKWARD"))
        return output


def main():
    device = torch.device(f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if torch.cuda.is_available() else "cpu")
    if device.type == "cuda":
        torch.cuda.set_device(device)
    if world_size > 1:
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo", rank=rank, world_size=world_size)
    torch.manual_seed(0)
    net = Net(nn.Linear(32, args.width), nn.Dropout(), nn.ReLU(), nn.Linear(args.width, 4)).to(device)
    model = nn.parallel.DistributedDataParallel(net) if world_size > 1 and "unwrapped" not in HABITS else net
    data = TensorDataset(torch.randn(65_536, 32), torch.randint(4, (65_536,)))
    sampler = DistributedSampler(data, world_size, rank)
    loader = DataLoader(data, args.batch, sampler=sampler, collate_fn=collate, drop_last=True)
    optimizer = torch.optim.AdamW(model.parameters())
    ends, losses, kept = [], [], []
    for step, (x, y) in enumerate(loader, start=1):
        optimizer.zero_grad()
        with torch.autocast(device.type, torch.bfloat16, enabled="mixed" in HABITS):
            loss = nn.functional.cross_entropy(model(x.to(device)), y.to(device))
        loss.backward()
        optimizer.step()
        ends.append(time.perf_counter())
        losses.append(loss.detach())
        if "leaks" in HABITS:
            kept.append(torch.ones(500_000))
        if step == 20:
            planted("HANG")
        if args.evaluate_every and step % args.evaluate_every == 0:
            with torch.no_grad():
                for _ in range(5):
                    net.eval()(x.to(device))
            net.train()
        if args.save_every and step % args.save_every == 0 and rank == 0:
            torch.save(net, "model.pt")
            time.sleep(0.3)
        if step == args.steps:
            break
    if rank == 0:
        print(" ".join(float(loss).hex() for loss in losses))
        if args.out:
            args.out.write_text(json.dumps(ends))
    if world_size > 1:
        del model
        dist.barrier()
        dist.destroy_process_group()


main()
