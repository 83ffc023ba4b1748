"""What each rank of a factory runs, as `scaling.worker RUN_DIR`. It reads the spec and writes the rank's file."""

import contextlib
import dataclasses
import datetime
import functools
import gc
import os
import random
from pathlib import Path

import torch
import torch.distributed as dist

from scaling.data.subset import load_subset
from scaling.errors import UsageError
from scaling.rank.failure import fail
from scaling.rank.heartbeat import Heartbeat
from scaling.rank.learning import learn
from scaling.rank.loop import Loop
from scaling.rank.measurement import Measurement
from scaling.rank.peers import Peers
from scaling.rank.preparing import local_gpu, prepare_rank
from scaling.rank.probes.code_watch import CodeWatch
from scaling.rank.probes.peak import matmul_flops_per_s
from scaling.rank.sources.factory.search import with_largest_batch
from scaling.rank.sources.factory.source import BadLoss, FactorySource
from scaling.record.result import RankResult
from scaling.record.serial import load
from scaling.record.spec import Spec
from scaling.record.store import RunFiles
from scaling.workloads.contract import Context, Workload
from scaling.workloads.factory import build_workload, loaded_files


def main(run_dir: Path) -> None:
    """Run this rank's part of the launch in `run_dir`, and write its result or its failure there."""
    files = RunFiles(run_dir)
    rank = int(os.environ["RANK"])
    heartbeat = Heartbeat(files.rank(rank), rank, os.getppid())
    # A forked loader worker would abort if its garbage collector freed an inherited CUDA event or pinned tensor.
    os.register_at_fork(after_in_child=gc.freeze)
    try:
        spec = load(files.spec, Spec)
        prepare_rank(spec)
        code = CodeWatch(spec)
        device = join_group(spec)
        peers = Peers(rank, spec.gpus)
        if spec.timing.goal:
            _train_to_goal(spec, files, device, peers, heartbeat, code)
        else:
            _time_factory(spec, files, device, peers, heartbeat, code)
    except BadLoss as error:
        fail(heartbeat, error, culprit=error.rank)
    except (Exception, SystemExit) as error:
        fail(heartbeat, error)
    _leave_group(device)


def _time_factory(
    spec: Spec, files: RunFiles, device: torch.device, peers: Peers, heartbeat: Heartbeat, code: CodeWatch
) -> None:
    """Build a factory's workload, time its training, and write the rank's result.

    Under `batch_size=max`, search for the largest batch first.
    """
    build_for = functools.partial(build, study_dir=files.study_dir, device=device)
    trainer_spec = spec
    loop_spec = spec
    is_batch_search = bool(spec.timing.search_for_ranks)
    if is_batch_search:
        trainer_spec = with_largest_batch(spec, build_for, device, heartbeat.count_step)
        # The trainer may have simulated peers, but the timing loop must wait only for this one real rank.
        loop_spec = trainer_spec.on(gpus=1, per_node=1)
    source = FactorySource(build_for(trainer_spec), trainer_spec, device, peers)
    code.finish(loaded_files(spec.model), peers)
    measurement = Measurement(Loop(source, loop_spec, peers, heartbeat), files, code)
    heartbeat.finish(result=measure(source, measurement))
    with contextlib.suppress(OSError):
        files.window(peers.rank).unlink(missing_ok=True)  # The whole result replaces this interim copy.


def _train_to_goal(
    spec: Spec, files: RunFiles, device: torch.device, peers: Peers, heartbeat: Heartbeat, code: CodeWatch
) -> None:
    """Train a factory's workload until it reaches the spec's target, and write the rank's learning curves."""
    build_anew = functools.partial(build, spec, files.study_dir, device)
    learning = learn(spec, build_anew, device, peers, heartbeat)
    code.finish(loaded_files(spec.model), peers)
    heartbeat.finish(learning=dataclasses.replace(learning, code_hash=code.hash))


def join_group(spec: Spec) -> torch.device:
    """Choose this rank's device, join the launch's process group, and return the device."""
    if int(os.environ["WORLD_SIZE"]) != spec.gpus:
        raise UsageError(f"torchrun started {os.environ['WORLD_SIZE']} ranks, and the spec asks for {spec.gpus}.")
    device = torch.device("cpu")
    if spec.device == "cuda":
        if not torch.cuda.is_available():
            raise UsageError("Found no CUDA device. Run where there is one, or measure processes with device=cpu.")
        device = local_gpu()
        torch.cuda.set_device(device)
    torch.set_num_threads(spec.training.threads)
    # The launcher enforces the timeouts, so the backend's timeout must not come first.
    timeout = datetime.timedelta(seconds=spec.timing.startup_timeout_s + spec.timing.timeout_s)
    dist.init_process_group("nccl" if spec.device == "cuda" else "gloo", timeout=timeout)
    return device


def _leave_group(device: torch.device) -> None:
    """Wait for all ranks, and destroy the process group.

    In any other order of these calls, gloo now and then aborts at exit, after a correct result.
    """
    dist.barrier(device_ids=[device.index] if device.type == "cuda" else None)
    gc.unfreeze()
    gc.collect()  # This frees the DDP model.
    dist.destroy_process_group()
    gc.freeze()  # Otherwise the interpreter would walk over all of torch's objects again on its way out.


def build(spec: Spec, study_dir: Path, device: torch.device) -> Workload:
    """Seed the random generators, call the spec's factory for this rank, and return its workload."""
    random.seed(spec.training.seed)
    with contextlib.suppress(ImportError):  # The ranks' Python need not have NumPy.
        import numpy as np

        np.random.seed(spec.training.seed)
    torch.manual_seed(spec.training.seed)
    data = spec.training.data
    goal = spec.timing.goal
    ctx = Context(
        rank=dist.get_rank(),
        world_size=spec.gpus,
        batch_size=spec.training.micro_batch,
        device=device,
        seed=spec.training.seed,
        accumulation=spec.training.accumulation,
        warmup=spec.timing.warmup,
        loader_workers=spec.training.loader_workers,
        subset=load_subset(data, study_dir) if data else None,
        decoded_file=data.decoded_file if data else None,
        epochs=spec.timing.stopping.epochs,
        cuda_graphs=spec.training.tune.cuda_graphs,
        held_out=goal.held_out if goal else None,
    )
    return build_workload(spec.model, ctx)


def measure(source: FactorySource, measurement: Measurement) -> RankResult:
    """Train a factory's workload for all the steps that the measurement asks for, and return the rank's result.

    The result also gets the device's peak FLOP/s and the largest batch, where the spec asks for them.
    """
    source.run(measurement.steps())
    source.close()
    result = measurement.result
    assert result
    spec = measurement.loop.spec
    if spec.timing.measure_peak:
        source.trainer.optimizer.zero_grad()
        peak = matmul_flops_per_s(source.device, source.trainer.precision)
        result = dataclasses.replace(result, peak_flops_per_s=peak)
    is_batch_search = bool(spec.timing.search_for_ranks)
    if is_batch_search:
        gpus = dist.get_world_size()  # The process group is that of the count which the search settled on.
        result = dataclasses.replace(result, largest_batch=spec.training.batch_size, largest_batch_gpus=gpus)
    return result
