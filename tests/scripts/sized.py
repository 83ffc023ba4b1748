"""A small language model's script, for `scaling.fit`. On a GPU, it prints the allocator's peak at its end."""

import argparse
import os
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--batch", type=int, default=8)
parser.add_argument("--width", type=int, default=512)
parser.add_argument("--layers", type=int, default=2)
parser.add_argument("--strategy", default="ddp", choices=("ddp", "fsdp", "fsdp1"))
parser.add_argument("--precision", default="bf16", choices=("bf16", "fp16"))
parser.add_argument("--steps", type=int, default=4)
options = parser.parse_args()

WORDS = 4000
device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
torch.cuda.set_device(device)
dist.init_process_group("nccl", device_id=device)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        width = options.width
        self.embed = nn.Embedding(WORDS, width)
        self.blocks = nn.ModuleList(
            nn.TransformerEncoderLayer(width, 8, 4 * width, batch_first=True) for _ in range(options.layers)
        )
        self.head = nn.Linear(width, WORDS, bias=False)

    def forward(self, tokens):
        x = self.embed(tokens)
        for block in self.blocks:
            x = block(x)
        return self.head(x)


model = Model()
if options.strategy == "fsdp":
    from torch.distributed.fsdp import fully_shard

    for unit in (*model.blocks, model):
        fully_shard(unit)
elif options.strategy == "fsdp1":
    from torch.distributed.fsdp import FullyShardedDataParallel
    from torch.distributed.fsdp.wrap import ModuleWrapPolicy

    policy = ModuleWrapPolicy([nn.TransformerEncoderLayer])
    model = FullyShardedDataParallel(model, auto_wrap_policy=policy, device_id=device)
else:
    model = nn.parallel.DistributedDataParallel(model.to(device), device_ids=[device])
optimizer = torch.optim.AdamW(model.parameters())
scaler = torch.GradScaler(enabled=options.precision == "fp16")
dtype = torch.bfloat16 if options.precision == "bf16" else torch.float16

# One text in 300 is far longer than the others. It comes in the fourth batch.
texts = [torch.randint(WORDS, (256 if number == 3 * options.batch else 20 + number % 30,)) for number in range(300)]
loader = torch.utils.data.DataLoader(
    texts,
    options.batch,
    collate_fn=lambda texts: nn.utils.rnn.pad_sequence(texts, batch_first=True),
    pin_memory=True,
)
for _, tokens in zip(range(options.steps), loader, strict=False):
    tokens = tokens.to(device, non_blocking=True)
    with torch.autocast("cuda", dtype):
        loss = nn.functional.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten())
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    scaler.update()
    optimizer.zero_grad()
    print(f"loss {loss.item():.3f}")
    with Path("progress.txt").open("a") as progress:
        print("a step", file=progress)
print("peak", torch.cuda.max_memory_allocated())
dist.destroy_process_group()
