"""Factories with known answers, for `model=custom`."""

import contextlib
import dataclasses
import itertools
import json
import os
import signal
import socket
import time
from pathlib import Path

import torch
from torch import nn

from scaling.workloads import Workload


def sleeper(
    ctx, sleep_s=0.1, last_rank_extra_s=0.0, load_s=0.0, first_step_s=0.0, fault="none", fault_gpus=0, pids=None
):
    """Sleeps instead of computing. A fault strikes the last rank in its third step."""
    steps = itertools.count(1)
    last = ctx.rank == ctx.world_size - 1
    if pids:
        Path(pids).mkdir(exist_ok=True)
        (Path(pids) / str(os.getpid())).touch()

    def batches():
        while True:
            time.sleep(load_s)
            yield torch.ones(ctx.batch_size, 4)

    def loss(model, batch):
        step = next(steps)
        time.sleep(sleep_s + last * last_rank_extra_s + (step == 1) * first_step_s)
        value = model(batch).square().mean()
        if step == 3 and last and fault_gpus in (0, ctx.world_size):
            if fault == "raise":
                raise ValueError("the real cause")
            if fault == "oom":
                torch.empty(2**50)
            if fault == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            if fault == "freeze":
                os.kill(os.getpid(), signal.SIGSTOP)
            if fault == "fill" and not Path("disk/filled").exists():
                fill_disk(Path("disk/filled"))
            if fault == "hang":
                time.sleep(3600)
            if fault == "diverge":
                return value * float("nan")
        return value

    return Workload(nn.Linear(4, 1), batches(), loss, work=lambda batch: {"tokens": 3 * len(batch)})


def fill_disk(path):
    with contextlib.suppress(OSError), path.open("wb", buffering=0) as file:
        for _ in range(2000):  # at most 8 MB, in case it is not the small disk that it should be
            file.write(bytes(4096))


def gated(ctx, text="", hold_gpus=0):
    """Notes what reached this rank. At `hold_gpus` ranks, it steps on the spot until the file `go` exists."""
    seen = {"text": text, "host": socket.gethostname(), "from_setup": os.environ.get("FROM_SETUP")}
    Path(f"seen-{ctx.world_size}-{ctx.rank}.json").write_text(json.dumps(seen))
    workload = sleeper(ctx, sleep_s=0.01, pids="pids")

    def loss(model, batch):
        while ctx.world_size == hold_gpus and not Path("go").exists():
            Path(f"held-{os.getpid()}").touch()
            time.sleep(0.1)
        return workload.loss(model, batch)

    return dataclasses.replace(workload, loss=loss)


def regression(ctx, out):
    """Saves the gradients of each step, on global batches of 16 that don't depend on how they are shared."""
    model = nn.Sequential(nn.Linear(5, 7), nn.Tanh(), nn.Linear(7, 1))
    global_batches = torch.randn(3, 16, 6, generator=torch.Generator().manual_seed(1))
    mine = [part for batch in global_batches for part in batch.chunk(ctx.world_size)[ctx.rank].split(ctx.batch_size)]
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    gradients, synchronised = [], []

    def loss(wrapped, batch):
        synchronised.append(wrapped.require_backward_grad_sync)
        return (wrapped(batch[:, :5])[:, 0] - batch[:, 5]).square().mean()

    def save(*_):
        gradients.append(torch.cat([parameter.grad.flatten() for parameter in model.parameters()]))
        name = f"{ctx.world_size}x{ctx.accumulation}-rank{ctx.rank}.pt"
        torch.save({"gradients": torch.stack(gradients), "synchronised": synchronised}, Path(out) / name)

    optimizer.register_step_pre_hook(save)
    return Workload(model, mine, loss, optimizer)


def hungry(ctx, fits, least_ranks=1, fits_with_peers=None):
    """Runs out of memory for real above a batch of `fits`, and notes each size that it was built for."""
    with Path("sizes").open("a") as sizes:
        print(ctx.batch_size, file=sizes)
    if fits_with_peers is not None and ctx.world_size > 1:
        fits = fits_with_peers

    def loss(model, batch):
        torch.empty(2**50 if len(batch) > fits or ctx.world_size < least_ranks else 1, device=ctx.device)
        return model(batch).square().mean()

    return Workload(nn.Linear(4, 1), [torch.ones(ctx.batch_size, 4)], loss)


def uneven(ctx):
    """Slow for its first 12 steps. After them rank 0 is steady, and every other rank stalls in each fifth step.

    Each rank writes a line to ./clock-RANK for each step, with the times at which it began and ended.
    """
    model = nn.Linear(4, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    starts_s = []

    def loss(wrapped, batch):
        starts_s.append(time.perf_counter())
        step = len(starts_s)
        time.sleep(0.02 + max(0, 13 - step) * 0.02 + 0.05 * (ctx.rank > 0 and step % 5 == 0))
        return wrapped(batch).square().mean()

    def note_times(*_):
        with Path(f"clock-{ctx.rank}").open("a") as clock:
            print(starts_s[-1], time.perf_counter(), file=clock)

    optimizer.register_step_post_hook(note_times)
    return Workload(model, [torch.ones(ctx.batch_size, 4)], loss, optimizer)


def wide(ctx):
    """Three matrices, whose gradients have full rank. Each step notes the rank of the first one's."""
    model = nn.Sequential(*(nn.Linear(128, 128) for _ in range(3)))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

    def note(*_):
        with Path(f"ranks-{ctx.rank}").open("a") as ranks:
            print(int(torch.linalg.matrix_rank(model[0].weight.grad, rtol=1e-4)), file=ranks)

    optimizer.register_step_pre_hook(note)
    batches = [torch.randn(ctx.batch_size, 128, generator=torch.Generator().manual_seed(ctx.rank))]
    return Workload(model, batches, lambda model, batch: model(batch).square().mean(), optimizer)


def planted(ctx, slow_rank_s=0.0, load_s=0.0, all_ranks_s=0.0, megabytes=0.01, killed_at=0):
    """Sleeps 100 ms a step for each 8 samples, half of it in backward. Each cause sets in from two ranks on."""
    others, steps = ctx.world_size - 1, itertools.count(1)
    computing_s = (0.1 + all_ranks_s * others + slow_rank_s * (others > 0 and ctx.rank == others)) * ctx.batch_size / 8

    def batches():
        while True:
            time.sleep(0.005 + load_s * others)
            yield torch.ones(ctx.batch_size, 250)

    def loss(model, batch):
        if next(steps) == killed_at and ctx.rank == others:
            os.kill(os.getpid(), signal.SIGKILL)
        time.sleep(computing_s / 2)
        output = model(batch)
        output.register_hook(lambda gradient: time.sleep(computing_s / 2))
        return output.square().mean()

    model = nn.Linear(250, round(1000 * megabytes))
    return Workload(model, batches(), loss, torch.optim.SGD(model.parameters(), lr=1e-4))


def blocks(ctx, width=64, layers=3, where="cpu", picks=False, varies=False, fused_sgd=False):
    """Tied ends, an optimizer that is made already and has two groups, and weights that may start on "meta"."""
    with torch.device(where):
        inner = [nn.Sequential(nn.Linear(width, width), nn.LayerNorm(width), nn.GELU()) for _ in range(layers)]
        model = nn.Sequential(nn.Embedding(50, width), *inner, nn.Linear(width, 50))
    model[-1].weight = model[0].weight
    groups = [{"params": [one for one in model.parameters() if one.ndim == n], "lr": n / 100} for n in (1, 2)]
    generator = torch.Generator().manual_seed(ctx.rank)
    batches = [torch.randint(50, (ctx.batch_size, 4 + 4 * n * varies), generator=generator) for n in range(4)]

    def loss(wrapped, batch):
        logits = wrapped(batch).float()
        return logits[logits > 0].mean() if picks else nn.functional.cross_entropy(logits.mT, batch.flip(1))

    optimizer = torch.optim.SGD(groups, momentum=0.9, fused=True) if fused_sgd else torch.optim.AdamW(groups)
    return Workload(model, batches, loss, optimizer, clip_norm=0.1)


def noisy_bowl(ctx, critical=64, dimensions=500):
    """A step shrinks the distance as far as its batch's noise allows, so the steps go as 1 + critical / batch."""
    model, batch = nn.Linear(dimensions, 1, bias=False), ctx.batch_size * ctx.accumulation * ctx.world_size
    nn.init.constant_(model.weight, dimensions**-0.5)
    generator, rate = torch.Generator().manual_seed(ctx.seed + 1000 * ctx.rank), 0.05
    noise = (torch.randn(ctx.batch_size, dimensions, generator=generator) for _ in itertools.count())

    def loss(wrapped, samples):  # a sample's gradient is the weights, plus noise whose size follows theirs
        size = model.weight.detach().norm() * (critical / dimensions) ** 0.5
        return model.weight.square().sum() / 2 + size * wrapped(samples).mean()

    optimizer = torch.optim.SGD(model.parameters(), lr=rate / (1 + critical / batch))
    return Workload(model, noise, loss, optimizer, evaluate=lambda model: model.weight.square().sum())


class _SlowRows(torch.utils.data.Dataset):
    def __init__(self, seconds):
        self.seconds = seconds

    def __len__(self):
        return 100_000

    def __getitem__(self, index):
        time.sleep(self.seconds)
        return torch.full((4,), index % 7.0)


def fed(ctx, sleep_s=0.05, load_s=0.0, megabytes=0.0):
    """Sleeps in its loader's workers and in its step, and has gradients of a given size."""
    model = nn.Linear(4, max(1, int(megabytes * 2**20 / 20)))
    batches = torch.utils.data.DataLoader(
        _SlowRows(load_s / ctx.batch_size), ctx.batch_size, num_workers=ctx.loader_workers
    )

    def loss(wrapped, batch):
        time.sleep(sleep_s)
        return wrapped(batch).square().mean()

    return Workload(model, batches, loss)


def wide_layers(ctx, width, layers, where="cpu"):
    """Large weights, and next to no activations."""
    model = nn.Sequential(*(nn.Linear(width, width, bias=False, device=where) for _ in range(layers)))
    return Workload(model, [torch.randn(ctx.batch_size, width)], lambda model, x: model(x).float().square().mean())
