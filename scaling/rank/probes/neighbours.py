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

KEPT_S = 86_400  # a file outlasts its rank, since a neighbour looks only when its own window has ended


class Neighbours:
    def __init__(self, files: RunFiles, environment: Environment) -> None:
        cores = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else [0]
        self._devices = [environment.device_uuid] if environment.device_uuid else cores
        self._launch = f"{files.study_dir.name}/runs/{files.folder.name}"
        self._folder = Path(tempfile.gettempdir(), f"scaling-{os.getuid()}-{environment.host}")
        self.started_unix_s, self._alive = 0.0, list[str]()
        self._core_wait_at_start_s: float | None = None
        with contextlib.suppress(OSError):  # without it, a launch is no less right
            self._folder.mkdir(mode=0o700, exist_ok=True)
            descriptor, _ = tempfile.mkstemp(prefix="rank-", suffix=".launch", dir=self._folder)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            os.write(descriptor, json.dumps([self._launch, self._devices]).encode())

    def start(self) -> None:
        self._alive, self.started_unix_s = list(self._others(time.time())), time.time()
        self._core_wait_at_start_s = process.core_wait_s()

    def core_wait_s(self) -> float | None:
        """Return how long this thread has waited for a core since `start`."""
        now_s = process.core_wait_s()
        if now_s is None or self._core_wait_at_start_s is None:
            return None
        return now_s - self._core_wait_at_start_s

    def since_start(self) -> list[str]:
        return sorted({*self._alive, *self._others(self.started_unix_s)})

    def _others(self, since: float) -> Iterator[str]:
        """Those that are alive, or began after that time."""
        for path in self._folder.glob("rank-*.launch"):
            with contextlib.suppress(OSError, ValueError), path.open() as file:
                (launch, devices), began = json.load(file), path.stat().st_mtime
                if began < since and not _is_locked(file.fileno()):
                    if began < since - KEPT_S:
                        path.unlink()
                elif launch != self._launch and not set(devices).isdisjoint(self._devices):
                    yield launch


def _is_locked(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    return False
