"""A rank's memory: its peak, running out of it, and the largest batch that fits."""

import contextlib
import gc
import re
import resource
from collections.abc import Callable, Iterator
from pathlib import Path

import torch

# The shares of the memory that the search for the largest batch may use.
GPU_SHARE = 0.9  # The rest is for NCCL's buffers on more ranks, and for fragmentation.
HOST_SHARE = 0.7  # The rest is for loaders, the launcher and the page cache.

FIRST_TRY = 32
FINEST_STEP = 32  # The search ends within a 32nd of the limit, which also keeps large batches round.


def peak_memory(device: torch.device) -> int | None:
    """Return the most bytes that tensors have held on the GPU, or on the CPU this process's peak resident memory."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    # Not getrusage, whose peak starts at that of the process that forked this one.
    return _read_proc_bytes("/proc/self/status", "VmHWM")


def resident_bytes() -> int | None:
    """Return this process's resident memory, or None where the system does not tell."""
    with contextlib.suppress(OSError):
        _size, resident_pages, *_ = Path("/proc/self/statm").read_bytes().split()
        return int(resident_pages) * resource.getpagesize()
    return None


def own_resident_bytes() -> int:
    """Return this process's resident memory without the files that it has mapped, which the system can drop."""
    return sum(_read_proc_bytes("/proc/self/status", name) or 0 for name in ("RssAnon", "RssShmem"))


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether the error, by its type or its message, says that the GPU or the host ran out of memory."""
    signs = "out of memory|allocate memory|ALLOC_FAILED|bad_alloc"
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or bool(re.search(signs, str(error)))


@contextlib.contextmanager
def headroom(device: torch.device, ranks_on_node: int) -> Iterator[None]:
    """Inside the context, limit this rank to a share of its device's memory, so that what fits has room to spare.

    On the host the limit also turns running out into an error, where the kernel would have killed some process.
    """
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_DATA)
    if device.type == "cuda":
        torch.cuda.set_per_process_memory_fraction(GPU_SHARE, device)
    elif available_bytes := available_host_bytes():
        used_bytes = _read_proc_bytes("/proc/self/status", "VmData") or 0
        limit = used_bytes + int(HOST_SHARE * available_bytes / ranks_on_node)
        if soft_limit != resource.RLIM_INFINITY:
            limit = min(limit, soft_limit)
        resource.setrlimit(resource.RLIMIT_DATA, (limit, hard_limit))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, (soft_limit, hard_limit))
        if device.type == "cuda":
            torch.cuda.set_per_process_memory_fraction(1.0, device)


def largest_that_fits(fits: Callable[[int], bool], most: int) -> int:
    """Return about the largest size up to `most` for which `fits(size)` is true, or 0 if there is none.

    It doubles the size until one does not fit, and then bisects.
    """
    largest_fit = 0
    smallest_misfit = most + 1
    size = min(FIRST_TRY, most)
    while True:
        if fits(size):
            largest_fit = size
        else:
            smallest_misfit = size
        tolerance = max(1, largest_fit // FINEST_STEP)
        if largest_fit == most or smallest_misfit - largest_fit <= tolerance:
            return largest_fit
        all_have_fitted = smallest_misfit > most
        size = min(2 * largest_fit, most) if all_have_fitted else (largest_fit + smallest_misfit) // 2


def release(device: torch.device) -> None:
    """Free unreachable tensors, and give the GPU memory that torch has cached back to the driver."""
    gc.collect()
    if device.type == "cuda":
        torch.cuda.empty_cache()


def available_host_bytes() -> int | None:
    """Return the host's available memory, or the limit of the job or container if that is less, or None if unknown."""
    limits = [_read_proc_bytes("/proc/meminfo", "MemAvailable"), *_cgroup_memory_limits()]
    return min((limit for limit in limits if limit), default=None)


def _cgroup_memory_limits() -> list[int]:
    """Return the memory limits, in bytes, of this process's control groups and of all the groups above them."""
    try:
        memberships = Path("/proc/self/cgroup").read_text()
    except OSError:
        return []
    limits = []
    # A line is "4:memory:/GROUP" under version 1 of cgroups, and "0::/GROUP" under version 2.
    for controller, group in re.findall(r"^\d+:(|memory):/(.*)$", memberships, re.MULTILINE):
        is_version_1 = controller == "memory"
        file_name = "memory.limit_in_bytes" if is_version_1 else "memory.max"
        for folder in (Path(group), *Path(group).parents):
            with contextlib.suppress(OSError, ValueError):  # The file may be missing, or may say "max".
                limits.append(int(Path("/sys/fs/cgroup", controller, folder, file_name).read_text()))
    return limits


def _read_proc_bytes(file: str, name: str) -> int | None:
    """Return, in bytes, the figure on the line "NAME: 123 kB" of a file in /proc. Return None if there is none."""
    if not Path(file).exists():
        return None
    match = re.search(rf"{name}:\s*(\d+) kB", Path(file).read_text())
    return int(match[1]) * 1024 if match else None
