"""A pipeline of 4 layers whose times are planted: they sleep on a CPU rank, and keep the sandbox's GPU busy."""

import argparse
import os
import time

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.pipelining import PipelineStage, Schedule1F1B, ScheduleGPipe

parser = argparse.ArgumentParser()
parser.add_argument("--micro-batches", type=int, default=4)
parser.add_argument("--layer-s", type=float, default=0.01, help="of a forward pass. Backward takes twice as long")
parser.add_argument("--last-layer", type=float, default=1.0, help="how many times as long that one takes")
parser.add_argument("--schedule", choices=["gpipe", "1f1b"], default="gpipe")
parser.add_argument("--norm", action="store_true", help="all-reduce the gradients' norm over the stages")
parser.add_argument("--steps", type=int, default=1000)
args = parser.parse_args()

LAYERS = 4
WIDTH = 8


def spend(seconds):
    if device.type == "cuda":
        torch.cuda._sleep(int(seconds * 1e9))
    else:
        time.sleep(seconds)


class Spend(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, seconds):
        ctx.seconds = seconds
        spend(seconds)
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        spend(2 * ctx.seconds)
        return gradient, None


class Layer(nn.Linear):
    def __init__(self, index):
        super().__init__(WIDTH, WIDTH)
        self.seconds = args.layer_s * (args.last_layer if index == LAYERS - 1 else 1)

    def forward(self, x):
        return Spend.apply(super().forward(x), self.seconds)


device = torch.device("cpu")
if torch.cuda.is_available():
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    torch.cuda.set_device(device)
dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
rank = dist.get_rank()
stages = dist.get_world_size()
own_layers = range(rank * LAYERS // stages, (rank + 1) * LAYERS // stages)
part = nn.Sequential(*[Layer(index) for index in own_layers]).to(device)
kind = ScheduleGPipe if args.schedule == "gpipe" else Schedule1F1B
schedule = kind(PipelineStage(part, rank, stages, device), args.micro_batches, loss_fn=nn.functional.mse_loss)
optimizer = torch.optim.SGD(part.parameters(), lr=1e-3)

for _ in range(args.steps):
    batch = torch.randn(2 * args.micro_batches, WIDTH, device=device)
    inputs = [batch] if rank == 0 else []
    schedule.step(*inputs, target=batch if rank == stages - 1 else None)
    if args.norm:
        dist.all_reduce(sum(weight.grad.square().sum() for weight in part.parameters()))
    optimizer.step()
    optimizer.zero_grad()
dist.destroy_process_group()
