"""What the harness costs: in a step, at a launch's start, and before it answers."""

import contextlib
import functools
import gc
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

import torch

from benchmarks import models
from benchmarks.bench import HERE, Bench, command, custom
from scaling.execution.launch import launch
from scaling.execution.place import Place
from scaling.rank import worker
from scaling.rank.clock import drain
from scaling.rank.heartbeat import Heartbeat
from scaling.rank.loop import Loop
from scaling.rank.peers import Peers
from scaling.rank.probes.environment import describe_environment
from scaling.rank.probes.nvml import GpuSampler
from scaling.rank.sources.factory.source import FactorySource
from scaling.record.machine import Machine
from scaling.record.quoting import hydra_string
from scaling.record.store import create_run
from tests.ranks import made_up_nvml, one_rank

TURN_S = 0.55  # long enough for a heartbeat and an NVML reading
ERRORS = {"--help": 0, "gpsu=2": 2, "model=nothing": 2, "steps=0": 2, "gpus=3 global_batch_size=8": 2}


def run(bench: Bench) -> None:
    torch.set_num_threads(1)
    with one_rank(bench.device) as device:
        for width in (16, 512, 2048):
            _step(bench, width, device)
    _start(bench)
    for arguments, code in ERRORS.items():
        times = []
        for _ in range(bench.rounds):
            start = time.perf_counter()
            command("run", *arguments.split(), expect=code)
            times.append(time.perf_counter() - start)
        seconds = statistics.median(times)
        bench.target(f"scaling.run {arguments}", f"{seconds:.2f} s", "under 1 s", seconds < 1)


def _step(bench: Bench, width: int, device: torch.device) -> None:
    spec, folder = bench.spec(*custom("mlp", width=width), "precision=fp32")
    workload, uuid = worker.build(spec, folder, device), describe_environment(device).device_uuid or "GPU-mine"
    source = FactorySource(workload, spec, device, peers := Peers(0, 1))
    trainer = source.trainer
    # One model for both loops: where its tensors happen to lie moves a step by more than our loop does.
    bare = models.bare_loop(workload, trainer.model, trainer.optimizer, device)

    def bare_s(steps: int) -> float:
        drain(device)
        start = time.perf_counter()
        bare(steps)
        drain(device)
        return (time.perf_counter() - start) / steps

    def our_s(steps: int, marked: bool = True) -> float:
        loop, sampler = Loop(source, spec, peers, Heartbeat(folder / "rank.json", 0, os.getppid())), GpuSampler(uuid)
        source.open_window()
        sampler.start()
        course = loop.take(steps, marked=marked)
        try:
            while next(course) is None:
                source.step()
        except StopIteration as end:
            return end.value.total_s / steps
        finally:
            sampler.stop()
            loop.heartbeat.finish()

    loops, turns = [our_s, functools.partial(our_s, marked=False), bare_s], []
    gc.freeze()
    with made_up_nvml() if device.type == "cpu" else contextlib.nullcontext():
        our_s(20)
        steps = round(TURN_S / bare_s(20))
        for turn in range(2 if bench.quick else 15 * bench.rounds):
            times = {loop: loop(steps) for loop in (*loops[turn % 3 :], *loops[: turn % 3])}
            turns.append([times[loop] for loop in loops])
    gc.unfreeze()
    step_s = statistics.median(bare for _, _, bare in turns)
    sampling = "made-up NVML readings" if device.type == "cpu" else "NVML"
    for what, other in ((f"Our loop, with its marks and {sampling}", 2), ("The marks alone", 1)):
        low, middle, high = statistics.quantiles([1e6 * (times[0] - times[other]) for times in turns], n=4)
        figure = f"{middle:+.0f} us (quartiles {low:+.0f} and {high:+.0f}) on {step_s * 1e6:,.0f} us"
        bench.target(f"{what}, at width {width}", figure, "at most 1% or 50 us", middle <= max(50, 1e4 * step_s))


def _start(bench: Bench) -> None:
    stamp = bench.scratch / "first-step"
    spec, folder = bench.spec(
        *custom("mlp", stamp=hydra_string(stamp)), "precision=fp32", "warmup=0", "diagnose=false", "steps=1"
    )
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=1", "--rdzv-backend=c10d"]
    torchrun += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1", str(HERE / "models.py"), str(stamp)]
    pairs = []
    for _ in range(1 if bench.quick else 2 * bench.rounds):
        start = time.time()
        result = launch(*create_run(folder, spec), Place([Machine([], 1, "")]), lambda: False, lambda steps: None)
        assert result.status == "ok", result.reason
        ours = _since(start, stamp)
        start = time.time()
        environment = os.environ | {"OMP_NUM_THREADS": "1"}
        subprocess.run([*torchrun, bench.device], check=True, capture_output=True, env=environment)
        pairs.append((ours, _since(start, stamp)))
    ratio, bare = statistics.median(a / b for a, b in pairs), statistics.median(b for _, b in pairs)
    figure = f"{ratio:.2f} times bare torchrun's {bare:.1f} s"
    bench.target("From a launch's start to its first step", figure, "at most 1.2", ratio <= 1.2)


def _since(start: float, stamp: Path) -> float:
    seconds = float(stamp.read_text()) - start
    stamp.unlink()
    return seconds
