"""A small language model whose ranks divide it in the way that the flags say. Rank 0 can log its own counts."""

import argparse
import contextlib
import time
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
import torch.nn.functional as F
from torch import nn

VOCABULARY, WIDTH, LENGTH, HEADS, LAYERS, MICRO_BATCHES = 64, 32, 16, 4, 4, 4

parser = argparse.ArgumentParser()
for name, default in {"tp": 1, "pp": 1, "cp": 1, "batch": 8, "steps": 10**6, "average": 0}.items():
    parser.add_argument(f"--{name}", type=int, default=default)
parser.add_argument("--schedule", default="GPipe")
parser.add_argument("--sleep", type=float, default=0.0, help="in each step")
parser.add_argument("--fsdp", action="store_true")
parser.add_argument("--by-hand", action="store_true", help="with plain process groups, and no mesh or schedule")
parser.add_argument("--functional", action="store_true", help="gather sequences with a functional collective")
parser.add_argument("--unnamed-cp", action="store_true", help="with a plain process group beside the mesh")
parser.add_argument("--compile", action="store_true")
parser.add_argument("--mean-logit", action="store_true", help="average one number with a functional collective")
parser.add_argument("--clock", type=Path, help="a file for the time and the tokens so far, after each step")
args = parser.parse_args()


class SumOfParts(torch.autograd.Function):
    @staticmethod
    def forward(context, part):
        part = part.clone()
        dist.all_reduce(part, group=groups["tp"])
        return part

    @staticmethod
    def backward(context, gradient):
        return gradient


class WholeSequence(torch.autograd.Function):
    @staticmethod
    def forward(context, part):
        if args.functional:
            stacked = functional.all_gather_tensor(part.contiguous(), 0, groups["cp"])
            return torch.cat(stacked.chunk(args.cp), 2)
        parts = [torch.empty(part.shape) for _ in range(args.cp)]
        dist.all_gather(parts, part.contiguous(), group=groups["cp"])
        return torch.cat(parts, 2)

    @staticmethod
    def backward(context, gradient):
        gradient = gradient.contiguous().clone()
        dist.all_reduce(gradient, group=groups["cp"])
        return gradient.chunk(args.cp, 2)[sequence_part]


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        inner = WIDTH // args.tp if args.by_hand else WIDTH
        self.query, self.key, self.value = (nn.Linear(WIDTH, inner, bias=False) for _ in range(3))
        self.out = nn.Linear(inner, WIDTH, bias=False)
        self.unsplit = nn.Linear(WIDTH, WIDTH, bias=False)
        self.register_buffer("positions", torch.arange(LENGTH))  # DDP broadcasts it in each forward pass.

    def forward(self, x):
        query, key, value = (
            layer(x).unflatten(-1, (-1, WIDTH // HEADS)).transpose(1, 2) for layer in (self.query, self.key, self.value)
        )
        if args.cp > 1:
            key, value = WholeSequence.apply(key), WholeSequence.apply(value)
        mixed = self.out(F.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2))
        if args.by_hand and args.tp > 1:
            mixed = SumOfParts.apply(mixed)
        return self.unsplit(x + mixed)


def stage_module(index, stages):
    layers = [Block() for _ in range(LAYERS // stages)]
    if args.tp > 1 and not args.by_hand:
        from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

        for block in layers:
            plan = {name: ColwiseParallel() for name in ("query", "key", "value")} | {"out": RowwiseParallel()}
            parallelize_module(block, mesh["tp"], plan)
    if index == 0:
        layers.insert(0, nn.Embedding(VOCABULARY, WIDTH))
    if index == stages - 1:
        layers.append(nn.Linear(WIDTH, VOCABULARY, bias=False))
    module = nn.Sequential(*layers)
    if args.compile:
        module = torch.compile(module, backend="aot_eager", fullgraph=True)
    if args.fsdp:
        from torch.distributed.fsdp import fully_shard

        return fully_shard(module, mesh=mesh["dp"])
    if replicas * args.cp > 1 and not args.average:
        return nn.parallel.DistributedDataParallel(module, process_group=groups["gradients"])
    return module


def own_group(*dimensions):
    """Make the process groups along those dimensions of the grid, and return this rank's."""
    rows = grid.movedim(dimensions, tuple(range(-len(dimensions), 0))).flatten(-len(dimensions)).flatten(0, -2)
    return dist.new_subgroups_by_enumeration(rows.tolist())[0]


def loss_of(logits, targets):
    if args.mean_logit:
        logits = logits - functional.all_reduce(logits.detach().mean(), "sum", dist.group.WORLD)
    return F.cross_entropy(logits.flatten(0, 1), targets.flatten())


def gpipe_by_hand(tokens):
    before, after = rank - dist.get_world_size() // args.pp, rank + dist.get_world_size() // args.pp
    passes = []
    for part in tokens.chunk(MICRO_BATCHES):
        x = part
        if stage > 0:
            x = torch.empty(len(part), LENGTH, WIDTH)
            dist.recv(x, before)
            x.requires_grad_()
        y = modules[0](x)
        if stage < args.pp - 1:
            dist.send(y.detach(), after)
        passes.append((part, x, y))
    for part, x, y in passes:
        if stage < args.pp - 1:
            gradient = torch.empty_like(y)
            dist.recv(gradient, after)
            y.backward(gradient)
        else:
            loss_of(y, part).backward()
        if stage > 0:
            dist.send(x.grad, before)


dist.init_process_group("gloo")
rank = dist.get_rank()
replicas = dist.get_world_size() // (args.tp * args.pp * args.cp)
grid = torch.arange(dist.get_world_size()).view(args.pp, replicas, args.cp, args.tp)
stage, replica, sequence_part, _ = (grid == rank).nonzero()[0].tolist()
groups = {"gradients": own_group(1, 2)}
if args.by_hand:
    groups |= {"cp": own_group(2), "tp": own_group(3)}
    if args.cp == dist.get_world_size():
        groups |= {"cp": dist.group.WORLD, "gradients": dist.group.WORLD}
elif args.unnamed_cp:
    mesh = dist.init_device_mesh("cpu", (replicas * args.cp, args.tp), mesh_dim_names=("dp", "tp"))
    groups["cp"] = own_group(2)
else:
    mesh = dist.init_device_mesh("cpu", tuple(grid.shape), mesh_dim_names=("pp", "dp", "cp", "tp"))
    groups["cp"] = mesh.get_group("cp")

torch.manual_seed(0)
schedule = None
if args.pp > 1 and not args.by_hand:
    from torch.distributed import pipelining

    schedule_class = getattr(pipelining, f"Schedule{args.schedule}")
    indices = [stage] if args.schedule in ("GPipe", "1F1B") else [stage, stage + args.pp]
    if args.schedule == "ZBVZeroBubble":
        indices = [stage, 2 * args.pp - 1 - stage]
    count = args.pp * len(indices)
    modules = [stage_module(index, count) for index in indices]
    stages = [
        pipelining.PipelineStage(module, index, count, torch.device("cpu"), group=mesh.get_group("pp"))
        for module, index in zip(modules, indices, strict=True)
    ]
    schedule = schedule_class(stages if len(stages) > 1 else stages[0], MICRO_BATCHES, loss_fn=loss_of)
else:
    modules = [stage_module(stage, args.pp)]
weights = [weight for module in modules for weight in module.parameters()]
optimizer = torch.optim.SGD(weights, lr=0.01, foreach=False)
if args.average:
    anchors = [weight.detach().clone().requires_grad_() for weight in weights]
    outer_optimizer = torch.optim.SGD(anchors, lr=0.7)

data = torch.Generator().manual_seed(replica)
with args.clock.open("w", buffering=1) if args.clock and rank == 0 else contextlib.nullcontext() as clock:
    for step in range(1, args.steps + 1):
        tokens = torch.randint(VOCABULARY, (args.batch, LENGTH), generator=data).chunk(args.cp, 1)[sequence_part]
        time.sleep(args.sleep)
        if schedule:
            schedule.step(*([tokens] if stage == 0 else []), target=tokens if count - 1 in indices else None)
        elif args.pp > 1:
            gpipe_by_hand(tokens)
        else:
            loss_of(modules[0](tokens), tokens).backward()
        optimizer.step()
        optimizer.zero_grad()
        if clock:
            print(time.perf_counter(), step * replicas * args.batch * LENGTH, file=clock)
        if args.average and step % args.average == 0:
            for anchor, weight in zip(anchors, weights, strict=True):
                anchor.grad = (anchor - weight).detach() / replicas
                dist.all_reduce(anchor.grad)
            outer_optimizer.step()
            for anchor, weight in zip(anchors, weights, strict=True):
                weight.data.copy_(anchor)
dist.destroy_process_group()
