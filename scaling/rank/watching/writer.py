"""The thread that keeps a rank's file up to date, so that training never waits for the disk."""

import threading
import time
from collections.abc import Callable
from pathlib import Path

from scaling.record.serial import save
from scaling.record.watched.log import RankLog

MAX_INTERVAL_S = 16
AGE_PER_INTERVAL = 20  # A job that is killed loses at most this fraction of its steps.
MAX_FILES_PER_S = 32  # of all ranks together
LAST_WRITE_S = 5.0  # A file system that hangs holds up the job's exit for no longer than this.


class Writer:
    """Writes a rank's file at once, then at intervals, and a last time when it is told to finish."""

    def __init__(
        self, path: Path, world_size: int, snapshot: Callable[[float], RankLog], on_error: Callable[[Exception], None]
    ) -> None:
        """`snapshot` returns the file's contents, given the seconds until the next write."""
        self._path = path
        self._world_size = world_size
        self._snapshot = snapshot
        self._on_error = on_error
        self._began_s = time.monotonic()
        self._finishing = threading.Event()
        self._thread = threading.Thread(target=self._keep_writing, name="scaling.watch", daemon=True)
        self._thread.start()

    def finish(self, *, wait: bool) -> None:
        """Have the file written a last time. With `wait`, give that a few seconds."""
        self._finishing.set()
        if wait:
            self._thread.join(LAST_WRITE_S)

    def _keep_writing(self) -> None:
        try:
            self._path.parent.mkdir(exist_ok=True)  # but never the study's folder, which the user may have deleted
            while True:
                is_last = self._finishing.is_set()
                interval_s = self._interval_s()
                save(self._path, self._snapshot(interval_s), durable=False, indent=None)
                if is_last:
                    return
                # All ranks write at the same moments, so that their short stalls overlap and do not add up.
                self._finishing.wait(interval_s - time.time() % interval_s)
        except Exception as error:
            self._on_error(error)

    def _interval_s(self) -> float:
        """Return the time between two writes: a power of two that grows with the job's age and its number of ranks."""
        age_s = time.monotonic() - self._began_s
        wanted_s = max(min(age_s / AGE_PER_INTERVAL, MAX_INTERVAL_S), self._world_size / MAX_FILES_PER_S)
        interval_s = 1.0
        while 2 * interval_s <= wanted_s:
            interval_s *= 2
        return interval_s
