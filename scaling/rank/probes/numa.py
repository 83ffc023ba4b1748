"""`tune.bind_numa`: keeping a rank on the cores next to its GPU. Its loader workers and its memory follow."""

import contextlib
import os
from pathlib import Path

from scaling.errors import UsageError

SYSFS = Path("/sys")

bound_node: int | None = None  # The NUMA node that this process was bound to, if any.


def bind(pci_address: str | None) -> None:
    """Keep every thread of this process on those of the job's cores that are on the NUMA node of that GPU."""
    global bound_node
    try:
        node = int((SYSFS / f"bus/pci/devices/{pci_address}/numa_node").read_text())
    except OSError as error:
        raise UsageError("tune.bind_numa=true, but the GPU's NUMA node is unknown here. Leave the key out.") from error
    node = max(0, node)  # A machine with one NUMA node gives -1.
    core_folders = SYSFS.glob(f"devices/system/node/node{node}/cpu[0-9]*")
    cores_of_node = {int(folder.name.removeprefix("cpu")) for folder in core_folders}
    cores = cores_of_node & os.sched_getaffinity(0)
    if not cores:
        raise UsageError(
            f"tune.bind_numa=true, but none of this job's cores is on the GPU's NUMA node {node}. Ask for whole nodes "
            "with cluster.exclusive=true, or leave the key out."
        )
    for thread in Path("/proc/self/task").iterdir():
        with contextlib.suppress(ProcessLookupError):
            os.sched_setaffinity(int(thread.name), cores)
    bound_node = node
