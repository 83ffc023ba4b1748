"""The hardware and software that a rank runs on."""

import contextlib
import ctypes
import importlib.metadata
import os
import platform
import re
import socket
from pathlib import Path

import torch
import torch.distributed as dist

from scaling import __version__
from scaling.rank.probes import numa
from scaling.rank.probes.nvml import active_nvlinks, driver_version
from scaling.record.result import Environment

RECORDED_PREFIXES = ("NCCL_", "TORCH_NCCL_", "GLOO_", "CUDA_VISIBLE_DEVICES", "OMP_NUM_THREADS")


def describe_environment(device: torch.device) -> Environment:
    """Return the hardware and software of this rank, which trains on that device."""
    gpu = torch.cuda.get_device_properties(device) if device.type == "cuda" else None
    return Environment(
        host=socket.gethostname(),
        device_name=gpu.name if gpu else cpu_name(),
        device_uuid=gpu_uuid(device) if gpu else None,
        driver=driver_version() if gpu else None,
        cores=usable_cores(),
        threads=torch.get_num_threads(),
        backend=str(dist.get_backend()) if dist.is_initialized() else "none",
        versions=_software_versions(on_gpu=gpu is not None),
        variables={name: value for name, value in sorted(os.environ.items()) if name.startswith(RECORDED_PREFIXES)},
        infiniband_gbit=infiniband_gbit(),
        nvlinks=active_nvlinks(gpu_uuid(device)) if gpu else None,
        numa_node=numa.bound_node,
        memory_bytes=gpu.total_memory if gpu else _host_memory_bytes(),
        sandbox=in_gpu_sandbox(device),
    )


def _software_versions(*, on_gpu: bool) -> dict[str, str | None]:
    """Return the versions of the software that affects a measurement. Those of CUDA's libraries are None off a GPU."""
    versions = {
        "scaling": __version__,
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        "torchaudio": installed_version("torchaudio"),
        "cuda": None,
        "cudnn": None,
        "nccl": None,
        "os": platform.platform(),
    }
    if on_gpu:
        versions["cuda"] = torch.version.cuda
        versions["cudnn"] = str(torch.backends.cudnn.version())
        versions["nccl"] = ".".join(map(str, torch.cuda.nccl.version()))
    return versions


def _host_memory_bytes() -> int:
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def in_gpu_sandbox(device: torch.device) -> bool:
    """Return whether the device is a simulated GPU of scripts/gpu-sandbox.sh, whose library has a telltale symbol."""
    return device.type == "cuda" and hasattr(ctypes.CDLL(None), "sandbox_stub")


def gpu_uuid(device: torch.device) -> str:
    """Return a GPU's UUID as NVML spells it."""
    return f"GPU-{torch.cuda.get_device_properties(device).uuid}"


def infiniband_gbit(adapters: Path = Path("/sys/class/infiniband")) -> float | None:
    """Return the rate of the fastest active InfiniBand or RoCE port in Gbit/s, or None if there is none.

    The kernel writes a port's state as "4: ACTIVE", and its rate as "200 Gb/sec (4X HDR)".
    """
    rates = []
    for port in adapters.glob("*/ports/*"):
        with contextlib.suppress(OSError, ValueError, IndexError):
            if (port / "state").read_text().split()[-1] == "ACTIVE":
                rates.append(float((port / "rate").read_text().split()[0]))
    return max(rates, default=None)


def usable_cores() -> int:
    """Return the number of cores that this process may run on. os.cpu_count() would count other jobs' cores too."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def cpu_name() -> str:
    """Return the processor's model name, or else the name of its architecture."""
    cpu_info = Path("/proc/cpuinfo")
    if cpu_info.exists():
        match = re.search(r"^model name\s*:\s*(.+)$", cpu_info.read_text(), re.MULTILINE)
        if match:
            return match[1]
    return platform.processor() or platform.machine()


def installed_version(package: str) -> str | None:
    """Return the version of an installed package, or None if it is not installed."""
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None
