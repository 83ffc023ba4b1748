"""What Linux's /proc says of processes. A node's Python may lack psutil."""

import contextlib
import os
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

# The fields of /proc/PID/stat, counted from the one after the program's name.
STATE_FIELD = 0
PARENT_FIELD = 1
START_TIME_FIELD = 19


class Status(NamedTuple):
    """The facts of one living process."""

    name: str  # of its program
    parent_pid: int
    started_s: float  # since its host booted


def status_of(pid: int) -> Status | None:
    """Return the status of a process, or None if there is no such process or it is a zombie."""
    with contextlib.suppress(OSError):
        # The program's name stands in brackets, and may itself hold brackets and spaces.
        up_to_name, _, after_name = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")
        fields = after_name.split()
        if fields and fields[STATE_FIELD] != b"Z":
            name = os.fsdecode(up_to_name.partition(b"(")[2])
            return Status(name, int(fields[PARENT_FIELD]), int(fields[START_TIME_FIELD]) / os.sysconf("SC_CLK_TCK"))
    return None


def descendants() -> list[int]:
    """Return the ids of this process's living children, of theirs, and so on, with each parent before its children."""
    children = defaultdict(list)
    for folder in Path("/proc").glob("[0-9]*"):
        status = status_of(int(folder.name))
        if status:
            children[status.parent_pid].append(int(folder.name))
    found = []
    to_visit = [os.getpid()]
    while to_visit:
        generation = children.pop(to_visit.pop(), [])
        found += generation
        to_visit += generation
    return found
