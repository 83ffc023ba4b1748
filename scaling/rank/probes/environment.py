"""The hardware and software that a rank runs on."""

import contextlib
import ctypes
import dataclasses
import importlib.metadata
import os
import platform
import re
import socket
from pathlib import Path

import torch
import torch.distributed as dist

from scaling import __version__, torch_private
from scaling.rank.probes import network, numa, nvml, rocm
from scaling.record.machine import Gpu
from scaling.record.result import Environment

RECORDED_PREFIXES = (
    *("NCCL_", "TORCH_NCCL_", "RCCL_", "GLOO_", "FI_PROVIDER", "OMP_NUM_THREADS"),
    *("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"),
)


def describe_environment(device: torch.device) -> Environment:
    """Return the hardware and software of this rank, which trains on that device.

    It waits neither for the device nor for another rank, and prints nothing.
    """
    gpu = torch.cuda.get_device_properties(device) if device.type == "cuda" else None
    is_nvidia = gpu is not None and not torch.version.hip
    environment = Environment(
        host=socket.gethostname(),
        device_name=gpu.name if gpu else cpu_name(),
        device_uuid=gpu_uuid(device) if gpu else None,
        driver=driver_version() if gpu else None,
        cores=usable_cores(),
        threads=torch.get_num_threads(),
        backend=str(dist.get_backend()) if dist.is_initialized() else "none",
        versions=_software_versions(on_gpu=gpu is not None),
        variables={name: value for name, value in sorted(os.environ.items()) if name.startswith(RECORDED_PREFIXES)},
        infiniband_gbit=network.infiniband_gbit(),
        nvlinks=nvml.active_nvlinks(gpu_uuid(device)) if is_nvidia else None,
        numa_node=numa.bound_node,
        memory_bytes=gpu.total_memory if gpu else _host_memory_bytes(),
        sandbox=in_gpu_sandbox(device),
        compute_units=gpu.multi_processor_count if gpu else None,
        fast_network=network.fast_network(),
    )
    return with_nccl_transport(environment, device)


def with_nccl_transport(environment: Environment, device: torch.device) -> Environment:
    """Return an environment with how NCCL sends to other nodes, which shows only after the first collective."""
    if device.type != "cuda" or not dist.is_initialized():
        return environment
    transport = network.nccl_transport(has_started=torch_private.has_nccl_communicator(device))
    return dataclasses.replace(environment, nccl_network=transport.name, nccl_over_tcp=transport.is_tcp)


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
    if not on_gpu:
        return versions
    if torch.version.hip:
        versions["rocm"] = torch.version.hip
    else:
        versions["cuda"] = torch.version.cuda
        with contextlib.suppress(RuntimeError):  # torch refuses another cuDNN than its own, which a job may never use.
            versions["cudnn"] = str(torch.backends.cudnn.version())
    if dist.is_nccl_available():  # On ROCm, this is RCCL.
        versions["nccl"] = ".".join(map(str, torch.cuda.nccl.version()))
    return versions


def driver_version() -> str | None:
    """Return the version of the GPU driver that this build of torch uses, or None if it is unknown."""
    return rocm.driver_version() if torch.version.hip else nvml.driver_version()


def _host_memory_bytes() -> int:
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def in_gpu_sandbox(device: torch.device) -> bool:
    """Return whether the device is a simulated GPU of scripts/gpu-sandbox.sh, whose library has a telltale symbol."""
    return device.type == "cuda" and hasattr(ctypes.CDLL(None), "sandbox_stub")


def describe_gpu(device: torch.device) -> Gpu:
    """Return a GPU's name and what it can compute in."""
    properties = torch.cuda.get_device_properties(device)
    amd_precisions = None
    if torch.version.hip:
        amd_precisions = rocm.precisions_of(properties.gcnArchName, str(torch.__version__))
    return Gpu(properties.name, properties.major, in_gpu_sandbox(device), amd_precisions)


def gpu_uuid(device: torch.device) -> str:
    """Return a text that tells a GPU from every other. For one of NVIDIA's, it is the UUID as NVML spells it."""
    properties = torch.cuda.get_device_properties(device)
    if not torch.version.hip:
        return f"GPU-{properties.uuid}"
    index = torch.cuda.current_device() if device.index is None else device.index
    return rocm.gpu_id(properties, index)


def gpu_pci_address(device: torch.device) -> str | None:
    """Return a GPU's PCI address as sysfs spells it, or None if it is unknown."""
    if torch.version.hip:
        return rocm.pci_address(torch.cuda.get_device_properties(device))
    return nvml.pci_address(gpu_uuid(device))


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
