"""A rank's own file: its progress, written off the training thread, and at last its outcome."""

import contextlib
import os
import sys
import threading
import time
from pathlib import Path

from scaling.rank.probes import process
from scaling.record.result import Learning, RankFailure, RankReport, RankResult, StepPlan
from scaling.record.serial import save

INTERVAL_S = 0.5


class Heartbeat:
    def __init__(self, path: Path, rank: int, torchrun_pid: int) -> None:
        self._path, self._rank, self._torchrun_pid = path, rank, torchrun_pid
        self.steps_done = 0
        self.startup_s: float | None = None
        self.value: float | None = None
        self._plan: StepPlan | None = None
        self._training_thread = threading.get_ident()
        self._finished = threading.Event()
        self._thread = threading.Thread(target=self._beat, name="heartbeat", daemon=True)
        self._thread.start()

    def count_step(self) -> None:
        if not self.steps_done:
            self.startup_s = process.age_s()
        self.steps_done += 1

    def expect(self, plan: StepPlan) -> None:
        self._plan = plan

    def finish(
        self, *, result: RankResult | None = None, failure: RankFailure | None = None, learning: Learning | None = None
    ) -> None:
        self._finished.set()
        self._thread.join()
        save(self._path, RankReport(self._rank, self.steps_done, result, failure, time.time(), learning=learning))

    def _beat(self) -> None:
        before = None
        while not self._finished.wait(INTERVAL_S):
            if os.getppid() != self._torchrun_pid:  # nobody will read the result, so give the GPU back
                os._exit(1)
            steps = self.steps_done
            stuck_at, before = self._whereabouts() if steps == before else None, steps
            report = RankReport(
                self._rank, steps, unix_s=time.time(), stuck_at=stuck_at, plan=self._plan, value=self.value
            )
            with contextlib.suppress(OSError):  # one missed beat does no harm
                save(self._path, report, durable=False)

    def _whereabouts(self) -> str:
        frame = sys._current_frames()[self._training_thread]
        return f"{frame.f_code.co_name} ({Path(frame.f_code.co_filename).name}:{frame.f_lineno})"
