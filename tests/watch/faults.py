"""One job, with each of many things going wrong in the watching of it. tests/watch/forks.py runs them."""

import ctypes
import functools
import importlib
import io
import os
import shutil
import signal
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader

STUDY = Path("study")
CLONE_NEWNS = 0x20000
MS_PRIVATE_TREE = 0x44000  # MS_REC | MS_PRIVATE
MS_REMOUNT_READ_ONLY = 0x21
NO_MOUNTS = 77  # the exit code of a job that may not mount a file system


def job(midway=lambda: None):
    """Train in a way that reaches each of our hooks."""
    rank, world_size = int(os.environ.get("RANK", "0")), int(os.environ.get("WORLD_SIZE", "1"))
    dist.init_process_group("gloo", store=dist.FileStore("store", world_size), rank=rank, world_size=world_size)
    net = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout(), nn.Linear(4, 1))
    optimizer = torch.optim.SGD(net.parameters(), lr=1e-3)
    model = nn.parallel.DistributedDataParallel(net)
    scaler = torch.GradScaler("cpu")
    for epoch in range(2):
        for batch in DataLoader(torch.randn(24, 4), 8, shuffle=True):
            optimizer.zero_grad()
            with torch.autocast("cpu", torch.bfloat16):
                loss = model(batch).float().mean()
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            dist.all_reduce(total := loss.detach())
            print(total.item().hex())
        with torch.no_grad():
            net(batch)
        torch.save(optimizer.state_dict(), file := io.BytesIO())
        print(len(file.getvalue()), flush=True)
        if epoch == 0:
            midway()
    if not (child := os.fork()):
        os._exit(0)
    print(os.waitpid(child, 0)[1], torch.rand(1))


UNWATCHED = job


def ours(name):
    """Return the owner and the last name of one of the functions in the study's copy, such as "marks:waiting"."""
    module, _, path = name.partition(":")
    owner = importlib.import_module(f"_scaling.rank.{module}")
    *classes, function = path.split(".")
    return functools.reduce(getattr, classes, owner), function


def with_fault(name, moment):
    """Run the job with a function of ours failing before or after it has done its work."""
    owner, function = ours(name)
    working = getattr(owner, function)

    def failing(*args, **kwargs):
        if moment == "after":
            working(*args, **kwargs)
        raise ZeroDivisionError("planted")

    setattr(owner, function, failing)
    job()


def with_a_broken_import():
    sys.modules["_scaling.rank.watching.history"] = None
    job()


def with_an_old_torch():
    torch.__version__ = "2.5.1"
    job()


def with_an_old_python():
    version = sys.version_info
    sys.version_info = (3, 9, 0)
    torch.optim.Optimizer([torch.ones(1)], {})
    sys.version_info = version
    job()


def wait_for_first_file():
    while not list(STUDY.glob("watched/*/0.json")):
        time.sleep(0.01)


def with_the_folder_deleted_before():
    shutil.rmtree(STUDY)
    job()


def with_the_folder_deleted_midway():
    job(midway=lambda: (wait_for_first_file(), STUDY.rename("deleted"), shutil.rmtree("deleted")))


def mount(target, kind, flags, options=None):
    if ctypes.CDLL(None).mount(b"none", os.fsencode(target), kind, ctypes.c_ulong(flags), options):
        os._exit(NO_MOUNTS)


def mount_a_small_disk():
    """Put the folder of the study's jobs on a real file system of 64 kB, which only this process sees."""
    if ctypes.CDLL(None).unshare(CLONE_NEWNS):
        os._exit(NO_MOUNTS)
    mount("/", None, MS_PRIVATE_TREE)
    mount(STUDY / "watched", b"tmpfs", 0, b"size=64k")
    (STUDY / "watched" / "traces").mkdir()


def fill_the_disk():
    with (STUDY / "watched" / "filler").open("wb", buffering=0) as filler:
        filler.write(bytes(100_000))


def with_a_full_disk():
    mount_a_small_disk()
    fill_the_disk()
    job()


def with_a_disk_that_fills_up():
    mount_a_small_disk()
    job(midway=lambda: (wait_for_first_file(), fill_the_disk()))


def with_a_read_only_disk():
    mount_a_small_disk()
    mount(STUDY / "watched", None, MS_REMOUNT_READ_ONLY)
    job()


def with_a_signal_while_we_load():
    def preempt(number, frame):
        raise TimeoutError

    owner, function = ours("watching.watcher:Watcher.install")
    setattr(owner, function, lambda watcher: signal.raise_signal(signal.SIGUSR1))
    signal.signal(signal.SIGUSR1, preempt)
    try:
        torch.optim.Optimizer([torch.ones(1)], {})
    except TimeoutError:
        job()


AROUND_A_CALL = [
    "sources.script.observer:Observer._around_backward",
    "sources.script.observer:Observer._around_scaler_step",
    "sources.script.observer:Observer._around_zero_grad",
    "sources.script.observer:Observer._around_autocast",
    "sources.script.observer:Observer._around_ddp_init",
    "watching.watcher:Watcher._around_saving",
    "loaders:Loaders.on_start",
    "loaders:Loaders.on_next",
    "marks:_marked_backward",
    "marks:_marked_collective",
    "marks:waiting",
]
CALLED_BACK = [
    "sources.script.observer:Observer._on_optimizer_step",
    "sources.script.observer:Observer._on_model_call",
    "sources.script.observer:Observer._on_unwrapped_call",
    "sources.script.model_calls:ModelCalls._adopt_if_model",
    "marks:call_at_end_of_backward",
    "watching.watcher:Watcher.install",
    "watching.watcher:Watcher._forget_recording",  # in a forked child
    "watching.recording:Recording.finish",  # at the exit
    "watching.writer:save",  # on the writer's thread
]
JOBS = {name: function for name, function in globals().items() if name.startswith(("with_a", "with_the"))}
for planted in AROUND_A_CALL + CALLED_BACK:
    for when in ("before", "after") if planted in AROUND_A_CALL else ("before",):
        JOBS[f"{when}-{planted.partition(':')[2]}"] = functools.partial(with_fault, planted, when)
