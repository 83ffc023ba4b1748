"""Where AMD's GPUs differ from NVIDIA's. A ROCm build of torch serves them as "cuda" devices."""

import contextlib
import os
import re
import socket
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from scaling.record.machine import Build

SYSFS = Path("/sys")
WITHOUT_BF16 = ("gfx8", "gfx900", "gfx906", "gfx10")  # the starts of architectures' names
WITH_TF32 = ("gfx94", "gfx95")  # the MI300 series, and the MI350 series, which emulates it
FIRST_TORCH_WITH_TF32 = (2, 7)  # if HIPBLASLT_ALLOW_TF32=1
FIRST_TORCH_WITH_TF32_ALWAYS = (2, 10)
# How the kernel numbers gfx908, gfx90a, gfx94x and gfx95x. A processor's built-in graphics has another number.
_INSTINCT = re.compile(r"^gfx_target_version (90008|90010|90[45]\d\d)$", re.MULTILINE)


def precisions_of(architecture: str, torch_version: str) -> list[str]:
    """Return those of fp16, bf16 and tf32 in which this torch computes on an architecture such as "gfx90a:xnack-".

    The compute capability that torch reports is only the start of that name, and says nothing of them.
    """
    precisions = ["fp16"]
    if not architecture.startswith(WITHOUT_BF16):
        precisions.append("bf16")
    release = tuple(int(number) for number in re.findall(r"\d+", torch_version)[:2])
    is_switched_on = release >= FIRST_TORCH_WITH_TF32 and os.environ.get("HIPBLASLT_ALLOW_TF32") == "1"
    if architecture.startswith(WITH_TF32) and (is_switched_on or release >= FIRST_TORCH_WITH_TF32_ALWAYS):
        precisions.append("tf32")
    return precisions


def gpu_id(properties: Any, index: int) -> str:
    """Return a text that tells the GPU with these properties and this index in torch from every other.

    ROCm's UUID is not enough: some GPUs have none, and the partitions of one GPU may share it.
    """
    parts = [f"GPU-{properties.uuid}", socket.gethostname(), pci_address(properties), _number_on_node(index)]
    return "/".join(part for part in parts if part)


def _number_on_node(index: int) -> str:
    """Return the node's own number for the GPU with that index. HIP picks among the GPUs that ROCr has picked."""
    number = str(index)
    picked_by_hip = os.environ.get("HIP_VISIBLE_DEVICES") or os.environ.get("CUDA_VISIBLE_DEVICES")
    for picked in (picked_by_hip, os.environ.get("ROCR_VISIBLE_DEVICES")):
        if picked:
            with contextlib.suppress(ValueError, IndexError):  # A UUID may stand in place of a number.
                number = picked.split(",")[int(number)].strip()
    return number


def pci_address(properties: Any) -> str | None:
    """Return a GPU's PCI address as sysfs spells it, or None if this release of torch does not give it."""
    if not hasattr(properties, "pci_bus_id"):
        return None
    return f"{properties.pci_domain_id:04x}:{properties.pci_bus_id:02x}:{properties.pci_device_id:02x}.0"


def driver_version() -> str | None:
    """Return the version of AMD's driver, or None if there is none or it is the kernel's own, which has no version."""
    try:
        return (SYSFS / "module/amdgpu/version").read_text().strip()
    except OSError:
        return None


def unused_gpus_problem(build: Build) -> str | None:
    """Return why a torch that sees no GPU misses this machine's AMD Instinct GPUs. Return None if there are none."""
    if not _has_instinct_gpus():
        return None
    if not build.rocm:
        return f"This machine has AMD's GPUs, and {build}. Use a ROCm build of torch, such as your site's."
    return (
        "This machine has AMD's GPUs, but torch sees none. Check ROCR_VISIBLE_DEVICES and HIP_VISIBLE_DEVICES, and "
        "that you may open /dev/kfd."
    )


def _has_instinct_gpus() -> bool:
    for path in SYSFS.glob("class/kfd/kfd/topology/nodes/*/properties"):
        with contextlib.suppress(OSError):
            if _INSTINCT.search(path.read_text()):
                return True
    return False


def hip_visibility(variables: Mapping[str, str], gpus: int) -> dict[str, str]:
    """Return what must be set beside CUDA_VISIBLE_DEVICES, so that ROCm shows only the first `gpus` of its GPUs.

    ROCm heeds CUDA's variable too, unless one of its own is among `variables`.
    """
    if "HIP_VISIBLE_DEVICES" not in variables and "ROCR_VISIBLE_DEVICES" not in variables:
        return {}
    visible = variables.get("HIP_VISIBLE_DEVICES") or variables.get("CUDA_VISIBLE_DEVICES")
    gpu_ids = visible.split(",") if visible else [str(index) for index in range(gpus)]
    return {"HIP_VISIBLE_DEVICES": ",".join(gpu_ids[:gpus]) or "-1"}  # Some releases take an empty value for unset.
