"""A script with a planted critical batch of 64: its steps to any loss go as 1 + 64 / batch.

A sample's gradient is the weights, plus noise whose size follows theirs. A step shrinks the weights as far as the noise
of its batch allows. The script resumes from bowl.pt, and saves there at its end.
"""

import argparse
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

CRITICAL = 64
DIMENSIONS = 500

parser = argparse.ArgumentParser()
for name, default in {"batch": 8, "accumulate": 1, "seed": 0, "steps": 10_000, "report-every": 1}.items():
    parser.add_argument(f"--{name}", type=int, default=default)
parser.add_argument("--lr", type=float, default=0.05, help="of a batch without noise")
parser.add_argument("--habits", nargs="*", default=[])
args = parser.parse_args()


class Bowl(nn.Linear):
    def forward(self, samples):
        size = self.weight.detach().norm() * (CRITICAL / DIMENSIONS) ** 0.5
        return self.weight.square().sum() / 2 + size * super().forward(samples).mean()


dist.init_process_group("gloo")
bowl = Bowl(DIMENSIONS, 1, bias=False)
nn.init.constant_(bowl.weight, DIMENSIONS**-0.5)
if Path("bowl.pt").exists():
    bowl.load_state_dict(torch.load("bowl.pt"))
model = nn.parallel.DistributedDataParallel(bowl)
lr = args.lr / (1 + CRITICAL / (args.batch * args.accumulate * dist.get_world_size()))
divisor = 1 if "undivided" in args.habits else args.accumulate
optimizer = torch.optim.SGD(model.parameters(), lr=lr * divisor / args.accumulate)
scaler = torch.GradScaler("cpu", growth_interval=10, enabled="scaled" in args.habits)
noise = torch.Generator().manual_seed(args.seed + 1000 * dist.get_rank())
try:
    for step in range(1, args.steps + 1):
        for _ in range(args.accumulate):
            loss = model(torch.randn(args.batch, DIMENSIONS, generator=noise))
            if "opaque" in args.habits:
                loss = loss.abs()
            if "summed" in args.habits:
                loss = loss * args.batch
            scaler.scale(loss / divisor).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        if step % args.report_every == 0 and dist.get_rank() == 0:
            distance = bowl.weight.square().sum().item() / 2
            print({"distance": distance, "closeness": 1 - distance})
finally:
    if dist.get_rank() == 0:
        torch.save(bowl.state_dict(), "bowl.pt")
dist.destroy_process_group()
