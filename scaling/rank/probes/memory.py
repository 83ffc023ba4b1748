"""A rank's memory: its peak, running out of it, and the largest batch that fits."""

import contextlib
import gc
import re
import resource
from collections.abc import Callable, Iterator
from pathlib import Path

import torch

GPU_SHARE = 0.9  # the rest is for NCCL's buffers on more ranks, and for fragmentation
HOST_SHARE = 0.7  # the rest is for loaders, the launcher and the page cache
FIRST_TRY = 32
FINEST_STEP = 32  # the search ends within a 32nd of the limit, which also keeps large batches round


def peak_memory(device: torch.device) -> int | None:
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    # Not getrusage, whose peak starts at that of the process that forked this one.
    return _kernel_bytes("/proc/self/status", "VmHWM")


def is_out_of_memory(error: BaseException) -> bool:
    signs = "out of memory|allocate memory|ALLOC_FAILED|bad_alloc"
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or bool(re.search(signs, str(error)))


@contextlib.contextmanager
def headroom(device: torch.device, ranks_on_node: int) -> Iterator[None]:
    """On the host it also turns running out into an error, where the kernel would have killed some process."""
    soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    if device.type == "cuda":
        torch.cuda.set_per_process_memory_fraction(GPU_SHARE, device)
    elif room := _host_room():
        limit = (_kernel_bytes("/proc/self/status", "VmData") or 0) + int(HOST_SHARE * room / ranks_on_node)
        resource.setrlimit(resource.RLIMIT_DATA, (limit if soft == resource.RLIM_INFINITY else min(limit, soft), hard))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, (soft, hard))
        if device.type == "cuda":
            torch.cuda.set_per_process_memory_fraction(1.0, device)


def largest_that_fits(fits: Callable[[int], bool], most: int) -> int:
    """Doubles, and then bisects. 0 if nothing fits."""
    low, high, size = 0, most + 1, min(FIRST_TRY, most)  # low fits, and high doesn't
    while True:
        low, high = (size, high) if fits(size) else (low, size)
        if low == most or high - low <= max(1, low // FINEST_STEP):
            return low
        size = min(2 * low, most) if high > most else (low + high) // 2


def release(device: torch.device) -> None:
    gc.collect()
    if device.type == "cuda":
        torch.cuda.empty_cache()


def _host_room() -> int | None:
    """What is available, or less where a job or a container has a limit."""
    limits = [_kernel_bytes("/proc/meminfo", "MemAvailable")]
    with contextlib.suppress(OSError):
        for controllers, group in re.findall(r"^\d+:(|memory):/(.*)$", Path("/proc/self/cgroup").read_text(), re.M):
            name = "memory.limit_in_bytes" if controllers else "memory.max"
            for folder in (Path(group), *Path(group).parents):
                with contextlib.suppress(OSError, ValueError):  # no such file, or "max"
                    limits.append(int(Path("/sys/fs/cgroup", controllers, folder, name).read_text()))
    return min(filter(None, limits), default=None)


def _kernel_bytes(file: str, name: str) -> int | None:
    found = re.search(rf"{name}:\s*(\d+) kB", Path(file).read_text()) if Path(file).exists() else None
    return int(found[1]) * 1024 if found else None
