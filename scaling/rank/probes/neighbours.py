"""Other launches on a rank's devices. Each rank leaves a file on its host, and holds a lock on it while it lives."""

import contextlib
import fcntl
import json
import os
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from scaling.rank.probes import process
from scaling.record.result import Environment
from scaling.record.store import RunFiles

# A file is kept for a day after its rank began, since a neighbour looks only when its own timed steps have ended.
KEPT_S = 86_400


class Neighbours:
    """Finds the other launches that use this rank's GPU, or its cores, while it is being timed."""

    def __init__(self, files: RunFiles, environment: Environment) -> None:
        """Leave a file on this host that names the rank's launch and devices, and lock it until the process ends."""
        cores = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else [0]
        self._devices = [environment.device_uuid] if environment.device_uuid else cores
        self._launch = f"{files.study_dir.name}/runs/{files.folder.name}"
        self._folder = Path(tempfile.gettempdir(), f"scaling-{os.getuid()}-{environment.host}")
        self.started_unix_s = 0.0
        self._alive_at_start: list[str] = []
        self._core_wait_at_start_s: float | None = None
        with contextlib.suppress(OSError):  # A launch that cannot leave its file is still measured rightly.
            self._folder.mkdir(mode=0o700, exist_ok=True)
            descriptor, _ = tempfile.mkstemp(prefix="rank-", suffix=".launch", dir=self._folder)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            os.write(descriptor, json.dumps([self._launch, self._devices]).encode())

    def start(self) -> None:
        """Begin to watch: note the time, the launches that are alive now, and this thread's wait for a core so far."""
        self._alive_at_start = list(self._other_launches(time.time()))
        self.started_unix_s = time.time()
        self._core_wait_at_start_s = process.core_wait_s()

    def core_wait_s(self) -> float | None:
        """Return how long this thread has waited for a core since `start`."""
        now_s = process.core_wait_s()
        if now_s is None or self._core_wait_at_start_s is None:
            return None
        return now_s - self._core_wait_at_start_s

    def since_start(self) -> list[str]:
        """Return the names of the other launches that have used this rank's devices since `start`."""
        return sorted({*self._alive_at_start, *self._other_launches(self.started_unix_s)})

    def _other_launches(self, since_unix_s: float) -> Iterator[str]:
        """Yield the names of other launches on this rank's devices that are running, or began after `since_unix_s`.

        Each rank on this host leaves a file with its launch and devices, and locks it while it lives. On the way,
        delete the files of ranks that have ended and that began long ago.
        """
        for path in self._folder.glob("rank-*.launch"):
            with contextlib.suppress(OSError, ValueError), path.open() as file:
                launch, devices = json.load(file)
                began_unix_s = path.stat().st_mtime
                if began_unix_s >= since_unix_s or _is_locked(file.fileno()):
                    shares_a_device = not set(devices).isdisjoint(self._devices)
                    if shares_a_device and launch != self._launch:
                        yield launch
                elif began_unix_s < since_unix_s - KEPT_S:
                    path.unlink()


def _is_locked(descriptor: int) -> bool:
    """Return whether someone else holds an exclusive lock on the open file."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    return False
