"""A rank's own file: its progress, written off the training thread, and at last its outcome."""

import contextlib
import os
import threading
from pathlib import Path

from scaling.study.records import save
from scaling.study.result import RankFailure, RankReport, RankResult

INTERVAL_S = 0.5


class Heartbeat:
    def __init__(self, path: Path, rank: int, launcher_pid: int | None) -> None:
        self._path, self._rank, self._launcher_pid = path, rank, launcher_pid
        self._torchrun_pid = os.getppid()
        self._steps_done = 0
        self._finished = threading.Event()
        self._thread = threading.Thread(target=self._beat, name="heartbeat", daemon=True)
        self._thread.start()

    def count_step(self) -> None:
        self._steps_done += 1

    def finish(self, *, result: RankResult | None = None, failure: RankFailure | None = None) -> None:
        self._finished.set()
        self._thread.join()
        save(self._path, RankReport(self._rank, self._steps_done, result, failure))

    def _beat(self) -> None:
        while not self._finished.wait(INTERVAL_S):
            if self._orphaned():  # nobody will read the result, so give the GPU back
                os._exit(1)
            with contextlib.suppress(OSError):  # one missed beat does no harm
                save(self._path, RankReport(self._rank, self._steps_done), durable=False)

    def _orphaned(self) -> bool:
        try:
            if self._launcher_pid is not None:
                os.kill(self._launcher_pid, 0)  # signal 0 only asks whether it exists
        except OSError:
            return True
        return os.getppid() != self._torchrun_pid
