"""A script that resumes, saves its arguments, rotates its checkpoints and keeps a file of metrics."""

import argparse
import os
import shutil
import time
from pathlib import Path

import torch
import torch.distributed as dist

parser = argparse.ArgumentParser()
parser.add_argument("--out", type=Path, default=Path("trained"))
parser.add_argument("--width", type=int, default=16)
parser.add_argument("--hang", action="store_true", help="in the middle of the first save")
args, others = parser.parse_known_args()
save_every, stop_after = int(os.environ.get("SAVE_EVERY", 2)), int(os.environ.get("STOP_AFTER", 10**6))

dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(args.width, args.width))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
last = args.out / "last.pt"
start = torch.load(last)["step"] if last.exists() else 0
print(f"\nstarted at {start}\n", end="", flush=True)
dist.barrier()
args.out.mkdir(parents=True, exist_ok=True)
metrics = (args.out / "metrics.csv").open("w")


def save(step):
    folder = args.out / f"step-{step:09d}"
    folder.mkdir()
    torch.save({"step": step, "model": model.state_dict(), "args": others}, folder / "model.pt")
    if args.hang:
        with last.open("w") as half:
            print(others, file=half, flush=True)
            print("hanging", flush=True)
            time.sleep(600)
    shutil.copy(folder / "model.pt", args.out / "last.tmp")
    (args.out / "last.tmp").replace(last)
    for old in sorted(args.out.glob("step-*"))[:-2]:
        shutil.rmtree(old)


for step in range(start + 1, start + 1 + stop_after):
    loss = model(torch.randn(8, args.width)).square().mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    if step % save_every == 0 and dist.get_rank() == 0:
        began = time.perf_counter()
        save(step)
        print(f"\npaused for {time.perf_counter() - began}\n", end="", flush=True)
        print(step, loss.item(), others, file=metrics, flush=True)
dist.barrier()
dist.destroy_process_group()
