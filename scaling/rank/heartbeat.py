"""Writing a rank's own file: its progress while it trains, and in the end its result or its failure."""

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
NODE_PID_VARIABLE = "SCALING_NODE_PID"  # the process of `scaling.node`, which is or has started the rank's launcher


class Heartbeat:
    """Writes a rank's progress to its file from a thread of its own, so that training never waits for the disk."""

    def __init__(self, path: Path, rank: int, launcher_pid: int) -> None:
        self._path = path
        self._rank = rank
        self._launcher_pid = launcher_pid
        self._node_pid = int(os.environ.get(NODE_PID_VARIABLE, launcher_pid))
        self.steps_done = 0
        self.startup_s: float | None = None  # from the start of the process to the end of its first step
        self.value: float | None = None  # the latest value of the metric that is to reach a target
        self._plan: StepPlan | None = None
        self._training_thread = threading.get_ident()
        self._finished = threading.Event()
        self._thread = threading.Thread(target=self._beat, name="heartbeat", daemon=True)
        self._thread.start()

    def count_step(self) -> None:
        """Count a training step that has ended. At the first, note how long the process took to get there."""
        if not self.steps_done:
            self.startup_s = process.age_s()
        self.steps_done += 1

    def expect(self, plan: StepPlan) -> None:
        """Add the planned numbers of steps to the reports from now on."""
        self._plan = plan

    def finish(
        self, *, result: RankResult | None = None, failure: RankFailure | None = None, learning: Learning | None = None
    ) -> None:
        """Stop reporting progress, and write the rank's final report."""
        self._finished.set()
        self._thread.join()
        save(self._path, RankReport(self._rank, self.steps_done, result, failure, time.time(), learning=learning))

    def _beat(self) -> None:
        """Write the progress at intervals until `finish` is called. End the process if it is orphaned."""
        previous_steps = None
        while not self._finished.wait(INTERVAL_S):
            if self._is_orphaned():  # Nobody will read the result, so give the GPU back.
                os._exit(1)
            steps = self.steps_done
            # If no step has ended since the last report, say where training is, in case it hangs.
            stuck_at = self._training_location() if steps == previous_steps else None
            previous_steps = steps
            report = RankReport(
                self._rank, steps, unix_s=time.time(), stuck_at=stuck_at, plan=self._plan, value=self.value
            )
            with contextlib.suppress(OSError):  # One missed report does no harm.
                save(self._path, report, durable=False)

    def _is_orphaned(self) -> bool:
        """Return whether this rank's launcher has died, or the process that started that."""
        try:
            os.kill(self._node_pid, 0)  # Signal 0 only asks whether the process is there.
        except ProcessLookupError:
            return True
        except PermissionError:  # It is there, and is another user's.
            pass
        return os.getppid() != self._launcher_pid

    def _training_location(self) -> str:
        """Return the function, file and line that the training thread is in."""
        frame = sys._current_frames()[self._training_thread]
        return f"{frame.f_code.co_name} ({Path(frame.f_code.co_filename).name}:{frame.f_lineno})"
