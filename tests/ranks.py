"""A rank inside this process: a real process group, and where there is no GPU, made-up readings of one."""

import contextlib
import gc
import os
import sys
import tempfile
import threading
import time
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pynvml
import torch
import torch.distributed as dist

from scaling.rank.heartbeat import Heartbeat
from scaling.rank.loop import Loop
from scaling.rank.measurement import Measurement
from scaling.rank.peers import Peers
from scaling.rank.sources.factory.source import FactorySource
from scaling.rank.worker import measure
from scaling.record.store import RunFiles


@contextlib.contextmanager
def one_rank(device_type="cpu"):
    device = torch.device("cuda", 0) if device_type == "cuda" else torch.device("cpu")
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    with mock.patch.dict(os.environ, GLOO_SOCKET_IFNAME=loopback):
        dist.init_process_group(
            "nccl" if device_type == "cuda" else "gloo", store=dist.HashStore(), rank=0, world_size=1
        )
    try:
        yield device
    finally:
        dist.destroy_process_group()


def unsupported(*arguments):
    raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)


@contextlib.contextmanager
def made_up_nvml():
    """Make NVML show two GPUs, at 100 and 300 W, and yield the set of the threads that read them."""
    threads, watts = set(), {"GPU-other": 100, "GPU-mine": 300, "MIG-part": 50}
    readings = {
        "TotalEnergyConsumption": lambda gpu: round(time.perf_counter() * gpu * 1000),
        "PowerUsage": lambda gpu: gpu * 1000,
        "UtilizationRates": lambda gpu: SimpleNamespace(gpu=85),
        "MemoryInfo": lambda gpu: SimpleNamespace(used=2**30),
        "Temperature": lambda gpu, sensor: 70,
        "ClockInfo": lambda gpu, clock: {pynvml.NVML_CLOCK_SM: 1400, pynvml.NVML_CLOCK_MEM: 1200}[clock],
        "CurrentClocksEventReasons": lambda gpu: (
            pynvml.nvmlClocksEventReasonGpuIdle | pynvml.nvmlClocksEventReasonSwPowerCap
        ),
    }
    calls = {
        f"nvmlDeviceGet{name}": lambda *a, read=read: threads.add(threading.current_thread()) or read(*a)
        for name, read in readings.items()
    }
    calls |= {"nvmlInit": lambda: None, "nvmlDeviceGetHandleByUUID": lambda uuid: watts.get(uuid) or unsupported()}
    with mock.patch.multiple(pynvml, **calls):
        yield threads


def timing_of(workload, spec, device):
    """Measure a workload as a rank does, and return the rank's result."""
    peers, files = Peers(0, 1), RunFiles(Path(tempfile.mkdtemp(dir="."), "runs", "launch").absolute())
    files.ranks.mkdir(parents=True)
    source, heartbeat = FactorySource(workload, spec, device, peers), Heartbeat(files.rank(0), 0, os.getppid())
    try:
        return measure(
            source,
            Measurement(Loop(source, spec, peers, heartbeat), files, SimpleNamespace(hash="", files=[], read_files={})),
        )
    finally:
        heartbeat.finish()
        gc.unfreeze()
