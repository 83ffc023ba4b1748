"""Whether a build of torch suits a machine's driver and GPUs, and the command that installs one that does."""

import importlib.util
import platform
import re
import shlex
import sys
from collections.abc import Sequence

from scaling.record.machine import OLDEST_DRIVER, Build

# Compute capabilities, as (major, minor).
VOLTA = (7, 0)  # The oldest for which the default CUDA 12 build has kernels.
BLACKWELL = (10, 0)  # The first for which the CUDA 12.6 build has none.


def driver_problem(build: Build, driver: str) -> str | None:
    """Return why the build of torch cannot use that NVIDIA driver, and the way out. Return None if it can."""
    if build.rocm:  # Somebody chose it, so no command of ours may replace it.
        return f"This machine has an NVIDIA driver, and {build}, which is for AMD's GPUs. Use a node that has those."
    if build.cuda and _major_version(driver) >= build.oldest_driver:
        return None
    needs = f", which needs driver {build.oldest_driver} or later" if build.cuda else ""
    return f"The NVIDIA driver is {driver}, and {build}{needs}. To mend that, run: {install_command(driver)}"


def kernel_problem(build: Build, name: str, capability: tuple[int, int], architectures: Sequence[str]) -> str | None:
    """Return a message with the way out if the build of torch has no kernels for the named GPU, or else None.

    `architectures` are those that the build was compiled for. torch calls a GPU available even without kernels for it.
    """
    targets = re.findall(r"(sm|compute)_(\d+)", " ".join(architectures))
    if not targets or any(_runs_on(kind, int(number), capability) for kind, number in targets):
        return None
    return f"{build}, and has no kernels for {name}. To mend that, run: {install_command(capability=capability)}"


def _runs_on(kind: str, number: int, capability: tuple[int, int]) -> bool:
    """Return whether kernels for an architecture such as sm_86 or compute_90 run on a GPU of that compute capability.

    `sm` kernels are binaries for one major version. `compute` ones are compiled by any GPU that is at least as new.
    """
    major, minor = divmod(number, 10)
    gpu_major, _ = capability
    if (major, minor) > capability:
        return False
    return kind == "compute" or major == gpu_major


def login_node_warning(build: Build, driver: str | None) -> str | None:
    """Return a warning if this build of torch may not work on a cluster's compute nodes, or else None.

    A job uses this very build, but the compute nodes' driver cannot be seen from here. `driver` is the login node's.
    """
    if build.rocm:  # A build for AMD's GPUs does not depend on NVIDIA's driver.
        return None
    if not build.cuda:
        return f"{build}, so the jobs will find no GPU. To mend that, run: {install_command(driver)}"
    if driver:
        problem = driver_problem(build, driver)
        if problem is None:
            return None
        return f"The jobs will fail if the compute nodes are like this one. {problem}"
    if build.oldest_driver <= OLDEST_DRIVER[12]:  # Nearly every cluster's driver is new enough for CUDA 12.
        return None
    return (
        f"{build}, which needs driver {build.oldest_driver} or later on the compute nodes. If nvidia-smi shows an "
        f"older one there, first run: {install_command()}"
    )


def install_command(driver: str | None = None, capability: tuple[int, int] = VOLTA) -> str:
    """Return the shell command that installs a build of torch for that NVIDIA driver and compute capability.

    2.10 is the last release whose default x86 build is for CUDA 12. For any other build, uv knows the index.
    """
    versions = {"torch": "2.10.0", "torchaudio": "2.10.0"}
    if importlib.util.find_spec("torchvision"):  # It would no longer load beside another torch.
        versions["torchvision"] = "0.25.0"
    pip = [sys.executable, "-m", "pip", "install"]
    is_too_old_for_cuda_12 = bool(driver and _major_version(driver) < OLDEST_DRIVER[12])
    default_build_suits = platform.machine() == "x86_64" and capability >= VOLTA and not is_too_old_for_cuda_12
    if default_build_suits:
        pinned = [f"{name}=={version}" for name, version in versions.items()]
        return shlex.join([*pip, "--force-reinstall", *pinned])
    if is_too_old_for_cuda_12:
        backend = "cu118"
    elif capability < BLACKWELL:
        backend = "cu126"
    else:
        backend = "cu130"
    uv = [sys.executable, "-m", "uv", "pip", "install", "--reinstall", f"--torch-backend={backend}", *versions]
    return f"{shlex.join([*pip, 'uv'])} && {shlex.join(uv)}"


def _major_version(version: str) -> int:
    return int(version.partition(".")[0])
