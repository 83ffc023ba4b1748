"""A job whose times on the sandbox's GPUs are those of tests/sandbox/planted.py: planted_job.py ddp|fsdp WORKERS LOAD_S

It knows nothing of scaling, and never waits for a GPU until its last step has been queued.
"""

import os
import sys
import time

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, Dataset

STEPS = 20


class Sleep(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight):
        ctx.save_for_backward(weight)
        torch.cuda._sleep(25_000_000)
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        torch.cuda._sleep(50_000_000)
        return gradient, torch.empty_like(ctx.saved_tensors[0])


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.empty(7_500_000, device="cuda"))

    def forward(self, x):
        return Sleep.apply(x, self.weight)


class Batches(Dataset):
    def __len__(self):
        return STEPS

    def __getitem__(self, index):
        time.sleep(float(sys.argv[3]))
        return torch.full((8, 4), float(index + STEPS * int(os.environ["RANK"])))


torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl")
model = nn.Sequential(*(Layer() for _ in range(4)))
if sys.argv[1] == "fsdp":
    from torch.distributed.fsdp import fully_shard

    for unit in (*model, model):
        fully_shard(unit)
else:
    model = nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.SGD(model.parameters())
for batch in DataLoader(Batches(), None, num_workers=int(sys.argv[2]), pin_memory=True):
    optimizer.zero_grad()
    model(batch.cuda(non_blocking=True)).mean().backward()
    optimizer.step()
torch.cuda.synchronize()
dist.destroy_process_group()
