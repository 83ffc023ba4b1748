"""What Linux knows of this process. Elsewhere, each figure is None."""

import contextlib
import os
import time
from pathlib import Path

START_TIME_FIELD = 19  # of /proc/self/stat, counted from the one after the program's name


def age_s() -> float | None:
    """Return the time since this process started."""
    with contextlib.suppress(OSError):
        # The program's name stands in brackets and may hold spaces, so count the fields from its end.
        _, _, after_name = Path("/proc/self/stat").read_bytes().rpartition(b")")
        fields = after_name.split()
        started_s = int(fields[START_TIME_FIELD]) / os.sysconf("SC_CLK_TCK")
        return time.clock_gettime(time.CLOCK_BOOTTIME) - started_s
    return None


def core_wait_s() -> float | None:
    """Return the time for which this thread has so far been ready to run, and had no core."""
    with contextlib.suppress(OSError):
        _running_ns, waiting_ns, *_ = Path("/proc/thread-self/schedstat").read_bytes().split()
        return int(waiting_ns) / 1e9
    return None
