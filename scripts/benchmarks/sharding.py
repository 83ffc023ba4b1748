"""The strategies on two ranks: our loop against a bare one, and how long `fit` takes."""

import itertools
import json
import os
import resource
import statistics
import subprocess
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.optim import ZeroRedundancyOptimizer

from benchmarks.bench import HERE, Bench, command
from scaling.rank import worker
from scaling.rank.heartbeat import Heartbeat
from scaling.rank.loop import Loop
from scaling.rank.peers import Peers
from scaling.rank.sources.factory.source import FactorySource
from tests.in_ranks import spec_for
from tests.support import LM

CPU, STEPS = torch.device("cpu"), 2
EIGHT_BILLION = ["+model.width=4096", "+model.layers=40", "+model.context=2048", "batch_size=1", "--memory=80GB"]


def run(bench: Bench) -> None:
    for sweep in (["gpus=16", "strategy=fsdp"], ["-m", "strategy=ddp,zero1,fsdp,hsdp"]):
        start, rows = time.perf_counter(), json.loads(command("fit", *LM, *sweep, *EIGHT_BILLION, "--json"))["rows"]
        seconds, size = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024
        figure = f"{seconds:.0f} s, and {size / 1e9:.2f} GB in its largest process"
        bench.target(f"fit, {len(rows)} row(s)", figure, "under 60 s and 2 GB", seconds < 60 and size < 2e9)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2", "-m", __name__]
    environment = os.environ | {"PYTHONPATH": f"{HERE.parent}:{HERE.parent.parent}"}
    subprocess.run([*torchrun, str(10 * bench.rounds)], check=True, cwd=bench.scratch, env=environment)
    for strategy, ratios in json.loads((bench.scratch / "ratios.json").read_text()).items():
        low, middle, high = (ratio - 1 for ratio in statistics.quantiles(ratios, n=4))
        figure = f"{middle:+.1%} (quartiles {low:+.1%} and {high:+.1%})"
        bench.target(f"{strategy}, our step over a bare loop's", figure, "at most 2%", middle <= 0.02)


def _ratios(strategy: str, turns: int, peers: Peers) -> list[float]:
    spec = spec_for([*LM, "batch_size=8", f"strategy={strategy}"], 2, 1)
    source, own = FactorySource(worker.build(spec, Path(), CPU), spec, CPU, peers), worker.build(spec, Path(), CPU)
    loop = Loop(source, spec, peers, Heartbeat(Path(f"{peers.rank}.json"), peers.rank, os.getppid()))
    model, batches = own.model, iter(own.batches)
    if strategy in ("ddp", "zero1"):
        model = torch.nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    else:
        shape = {"nodes": 2} if strategy == "fsdp" else {"nodes": 2, "node": 1}
        mesh = init_device_mesh("cpu", tuple(shape.values()), mesh_dim_names=tuple(shape))
        for unit in (*model.blocks[:-1], model):
            fully_shard(unit, mesh=mesh)
    weights = list(model.parameters())
    optimizer = own.optimizer(weights)
    if strategy == "zero1":
        optimizer = ZeroRedundancyOptimizer(weights, torch.optim.AdamW, lr=1e-3, fused=True)

    def bare_s() -> float:
        peers.gather()
        start = time.perf_counter()
        for batch in itertools.islice(batches, STEPS):
            optimizer.zero_grad()
            own.loss(model, batch).backward()
            torch.nn.utils.clip_grad_norm_(weights, 1.0)
            optimizer.step()
        return time.perf_counter() - start

    def our_s() -> float:
        course = loop.take(STEPS, marked=True)
        try:
            while next(course) is None:
                source.step()
        except StopIteration as end:
            return end.value.total_s

    times = [{one: one() for one in (our_s, bare_s)[:: (-1) ** turn]} for turn in range(2 + turns)]
    loop.heartbeat.finish()
    return [one[our_s] / one[bare_s] for one in times[2:]]


if __name__ == "__main__":
    dist.init_process_group("gloo")
    group = Peers(dist.get_rank(), 2)
    found = {strategy: _ratios(strategy, int(sys.argv[1]), group) for strategy in ("ddp", "zero1", "fsdp", "hsdp")}
    if dist.get_rank() == 0:
        Path("ratios.json").write_text(json.dumps(found))
    dist.barrier()
