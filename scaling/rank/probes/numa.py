"""`tune.bind_numa`: keeping a rank on the cores next to its GPU. Its loader workers and its memory follow."""

import contextlib
import os
from pathlib import Path

from scaling.errors import UsageError
from scaling.rank.probes.nvml import pci_address

SYSFS = Path("/sys")

bound_node: int | None = None  # of this process


def bind(gpu_uuid: str) -> None:
    global bound_node
    try:  # a machine with one node gives -1
        node = max(0, int((SYSFS / f"bus/pci/devices/{pci_address(gpu_uuid)}/numa_node").read_text()))
    except OSError as error:
        raise UsageError("tune.bind_numa=true, but the GPU's NUMA node is unknown here. Leave the key out.") from error
    near = {int(path.name[3:]) for path in SYSFS.glob(f"devices/system/node/node{node}/cpu[0-9]*")}
    if not (cores := near & os.sched_getaffinity(0)):
        raise UsageError(
            f"tune.bind_numa=true, but none of this job's cores is on the GPU's NUMA node {node}. Ask for whole nodes "
            "with cluster.exclusive=true, or leave the key out."
        )
    for thread in Path("/proc/self/task").iterdir():
        with contextlib.suppress(ProcessLookupError):
            os.sched_setaffinity(int(thread.name), cores)
    bound_node = node
