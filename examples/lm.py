"""A small GPT under DistributedDataParallel, on generated text. It knows nothing of scaling.

torchrun --nproc-per-node=2 examples/lm.py --batch 8 --steps 200
"""

import argparse
import contextlib
import os
import time
from collections.abc import Iterator
from pathlib import Path

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import fp16_compress_hook
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

VOCABULARY = 512


class Block(nn.Module):
    """A transformer block: causal self-attention, then an MLP, each with a residual connection."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.heads = max(1, width // 64)
        self.norm = nn.LayerNorm(width)
        self.qkv = nn.Linear(width, 3 * width)
        self.out = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x: Tensor) -> Tensor:
        """Return `x`, which is (batch, time, width), with the outputs of the attention and of the MLP added."""
        qkv = self.qkv(self.norm(x)).unflatten(-1, (3, self.heads, -1))  # (batch, time, 3, heads, head width)
        query, key, value = qkv.permute(2, 0, 3, 1, 4)  # (batch, heads, time, head width) each
        attended = F.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + self.out(attended.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


class Gpt(nn.Module):
    """A decoder-only transformer with learned position embeddings."""

    def __init__(self, width: int, layers: int, context: int) -> None:
        super().__init__()
        self.tokens = nn.Embedding(VOCABULARY, width)
        self.positions = nn.Parameter(torch.zeros(context, width))
        self.blocks = nn.Sequential(*(Block(width) for _ in range(layers)), nn.LayerNorm(width))
        self.head = nn.Linear(width, VOCABULARY)

    def forward(self, tokens: Tensor) -> Tensor:
        """Return the logits of each next token: (batch, time) -> (batch, time, vocabulary)."""
        return self.head(self.blocks(self.tokens(tokens) + self.positions))


def generated_text(sequences: int, context: int) -> TensorDataset:
    """Return random sequences of tokens as inputs, with each token's successor as its target.

    Each token is 1 to 4 above the one before it, so the best loss is ln 4, or 1.39.
    """
    hops = torch.randint(1, 5, (sequences, context + 1), generator=torch.Generator().manual_seed(0))
    text = (hops.cumsum(1) + torch.arange(sequences)[:, None]) % VOCABULARY
    return TensorDataset(text[:, :-1], text[:, 1:])


def epochs(data: TensorDataset, batch: int, seed: int) -> Iterator[list[Tensor]]:
    """Yield this rank's batches, epoch after epoch, in a new order each time."""
    sampler = DistributedSampler(data, seed=seed)
    for epoch in range(1_000_000):
        sampler.set_epoch(epoch)
        yield from DataLoader(data, batch, sampler=sampler, drop_last=True)


def train(args: argparse.Namespace, device: torch.device) -> None:
    """Train the GPT for `args.steps` optimizer steps, and log the progress from rank 0."""
    torch.manual_seed(args.seed)
    model = nn.parallel.DistributedDataParallel(Gpt(args.width, args.layers, args.context).to(device))
    if args.compress:
        model.register_comm_hook(None, fp16_compress_hook)
    optimizer = torch.optim.AdamW(model.parameters(), lr=args.lr)
    batches = epochs(generated_text(16_384, args.context), args.batch, args.seed)
    log_path = Path(args.log if dist.get_rank() == 0 else os.devnull)
    tokens = 0
    start = time.perf_counter()
    with log_path.open("w") as log:
        for step in range(1, args.steps + 1):
            for micro_step in range(1, args.accumulate + 1):
                inputs, targets = (part.to(device) for part in next(batches))
                is_last = micro_step == args.accumulate  # only its backward pass all-reduces the gradients
                with contextlib.nullcontext() if is_last else model.no_sync():
                    loss = F.cross_entropy(model(inputs).flatten(0, 1), targets.flatten())
                    (loss / args.accumulate).backward()
                tokens += inputs.numel() * dist.get_world_size()
            optimizer.step()
            optimizer.zero_grad()
            seconds = time.perf_counter() - start
            print(seconds, tokens, file=log)
            if step % 50 == 0 and dist.get_rank() == 0:
                print(f"step {step}: loss {loss.item():.2f}, {tokens / seconds:,.0f} tokens/s", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    sizes = {"batch": 4, "accumulate": 1, "context": 64, "width": 256, "layers": 4, "steps": 10_000}
    for name, default in sizes.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--lr", type=float, default=1e-3, help="the learning rate")
    parser.add_argument("--seed", type=int, default=0, help="of the first weights and of the order of the text")
    parser.add_argument("--compress", action="store_true", help="send the gradients as fp16")
    parser.add_argument("--log", default=os.devnull, help="a file for the seconds and tokens so far, after each step")
    arguments = parser.parse_args()
    on_gpu = torch.cuda.is_available()
    if on_gpu:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl" if on_gpu else "gloo")
    train(arguments, torch.device("cuda" if on_gpu else "cpu"))
    dist.destroy_process_group()
