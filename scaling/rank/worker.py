"""What each rank runs, under torchrun: `-m scaling.worker RUN_DIR`. It reads the spec and writes its own file."""

import contextlib
import dataclasses
import datetime
import functools
import gc
import os
import random
import sys
import time
import traceback
from pathlib import Path
from typing import NoReturn

import numpy as np
import torch
import torch.distributed as dist

from scaling.data.subset import load_subset
from scaling.errors import UsageError, one_line
from scaling.rank.first_batches import RECORDER
from scaling.rank.heartbeat import Heartbeat
from scaling.rank.learning import learn
from scaling.rank.loop import Loop
from scaling.rank.measurement import Measurement
from scaling.rank.peers import Peers
from scaling.rank.probes import memory, numa
from scaling.rank.probes.code_watch import CodeWatch
from scaling.rank.probes.environment import gpu_uuid
from scaling.rank.probes.peak import matmul_flops_per_s
from scaling.rank.recurrence import recurrence
from scaling.rank.sources.factory.search import with_largest_batch
from scaling.rank.sources.factory.source import BadLoss, FactorySource
from scaling.rank.sources.script.runner import run_script
from scaling.record.result import RankFailure, RankResult
from scaling.record.secrets import clean_text
from scaling.record.serial import load
from scaling.record.spec import Spec
from scaling.record.store import RunFiles
from scaling.workloads.contract import Context, Workload
from scaling.workloads.factory import build_workload, loaded_files


def main(run_dir: Path) -> None:
    files, rank = RunFiles(run_dir), int(os.environ["RANK"])
    heartbeat = Heartbeat(files.rank(rank), rank, int(os.environ.get("SCALING_TORCHRUN_PID", os.getppid())))
    # A forked loader worker would abort if its collector freed a CUDA event or a pinned tensor that it inherited.
    os.register_at_fork(after_in_child=gc.freeze)
    try:
        spec = load(files.spec, Spec)
        if spec.training.tune.bind_numa:
            numa.bind(gpu_uuid(torch.device("cuda", int(os.environ["LOCAL_RANK"]))))
        if spec.origin.trial and not spec.origin.trial.proves:
            RECORDER.start()
        code = CodeWatch(spec)
        if spec.model.is_script:
            return run_script(spec, files, heartbeat, code, functools.partial(fail, heartbeat))
        device, peers = join_group(spec), Peers(rank, spec.gpus)
        (_learn if spec.timing.goal else _time)(spec, files, device, peers, heartbeat, code)
    except (Exception, SystemExit) as error:
        fail(heartbeat, error)
    # In this order. Otherwise gloo now and then aborts at exit, after a correct result.
    dist.barrier(device_ids=[device.index] if device.type == "cuda" else None)
    gc.unfreeze()
    gc.collect()  # frees the DDP model
    dist.destroy_process_group()
    gc.freeze()  # or the interpreter would walk over all of torch again on its way out


def _time(spec: Spec, files: RunFiles, device: torch.device, peers: Peers, beat: Heartbeat, code: CodeWatch) -> None:
    trained, made = spec, functools.partial(build, study_dir=files.study_dir, device=device)
    if spec.timing.search_for_ranks:
        trained = with_largest_batch(spec, made, device, beat.count_step)
        spec = trained.on(1, 1)
    source = FactorySource(made(trained), trained, device, peers)
    code.finish(loaded_files(spec.model), peers)
    beat.finish(result=train(source, Measurement(Loop(source, spec, peers, beat), files, code)))
    with contextlib.suppress(OSError):
        files.window(peers.rank).unlink(missing_ok=True)


def _learn(spec: Spec, files: RunFiles, device: torch.device, peers: Peers, beat: Heartbeat, code: CodeWatch) -> None:
    learning = learn(spec, functools.partial(build, spec, files.study_dir, device), device, peers, beat)
    code.finish(loaded_files(spec.model), peers)
    beat.finish(learning=dataclasses.replace(learning, code_hash=code.hash))


def fail(heartbeat: Heartbeat, error: BaseException) -> NoReturn:
    try:
        failure = explain(error)
        recurs = recurrence(error, heartbeat.steps_done)
        heartbeat.finish(failure=dataclasses.replace(failure, reason=clean_text(failure.reason), recurs=recurs))
        traceback.print_exception(error)
        sys.stdout.flush()
    finally:
        os._exit(1)  # an orderly exit can wait for ever on peers that are inside a collective


def join_group(spec: Spec) -> torch.device:
    if int(os.environ["WORLD_SIZE"]) != spec.gpus:
        raise UsageError(f"torchrun started {os.environ['WORLD_SIZE']} ranks, and the spec asks for {spec.gpus}.")
    device = torch.device("cpu")
    if spec.device == "cuda":
        if not torch.cuda.is_available():
            raise UsageError("Found no CUDA device. Run where there is one, or measure processes with device=cpu.")
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    torch.set_num_threads(spec.training.threads)
    # The launcher owns timeouts, so the backend's own must not come first.
    patience = datetime.timedelta(seconds=spec.timing.startup_timeout_s + spec.timing.timeout_s)
    dist.init_process_group("nccl" if spec.device == "cuda" else "gloo", timeout=patience)
    return device


def build(spec: Spec, study_dir: Path, device: torch.device) -> Workload:
    random.seed(spec.training.seed)
    np.random.seed(spec.training.seed)
    torch.manual_seed(spec.training.seed)
    ctx = Context(
        rank=dist.get_rank(),
        world_size=spec.gpus,
        batch_size=spec.training.micro_batch,
        device=device,
        seed=spec.training.seed,
        accumulation=spec.training.accumulation,
        warmup=spec.timing.warmup,
        loader_workers=spec.training.loader_workers,
        subset=load_subset(spec.training.data, study_dir) if spec.training.data else None,
        decoded_file=spec.training.data.decoded_file if spec.training.data else None,
        epochs=spec.timing.stopping.epochs,
        cuda_graphs=spec.training.tune.cuda_graphs,
        held_out=spec.timing.goal.held_out if spec.timing.goal else None,
    )
    return build_workload(spec.model, ctx)


def train(source: FactorySource, measurement: Measurement) -> RankResult:
    for _ in measurement.course():
        source.step()
    source.trainer.feed.close()
    result, spec = measurement.result, measurement.loop.spec
    assert result
    if spec.timing.measure_peak:
        source.trainer.optimizer.zero_grad()
        result = dataclasses.replace(
            result, peak_flops_per_s=matmul_flops_per_s(source.device, source.trainer.precision)
        )
    if spec.timing.search_for_ranks:  # The process group is that of the count which the search settled on.
        return dataclasses.replace(
            result, largest_batch=spec.training.batch_size, largest_batch_gpus=dist.get_world_size()
        )
    return result


def explain(error: BaseException) -> RankFailure:
    text = str(error)
    if memory.is_out_of_memory(error):
        return RankFailure("oom", one_line(error), time.time())
    if isinstance(error, BadLoss):
        return RankFailure("failed", text, time.time(), error.rank)
    if isinstance(error, UsageError):
        # From a loader's process it arrives with a traceback in front.
        reason = text.rpartition(f"{UsageError.__name__}: ")[2].strip()
    elif "mixed torch.Tensor and DTensor" in text:
        reason = "A sharded weight was used outside its own module's forward. Leave that module out of Workload.units."
    elif "find_unused_parameters" in text:
        reason = "Some parameters took no part in the loss. Freeze them, or set ddp.find_unused_parameters=true."
    else:
        reason = one_line(error)
    return RankFailure("failed", reason, time.time())
