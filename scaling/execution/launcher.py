"""The one way to run a launch. A command says which launch it wants next, and a Launcher sees to the rest.

That is the launch's folder and stored result, its progress, signals, and a full disk.
"""

import contextlib
import errno
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Protocol

from scaling.console import say
from scaling.errors import Interrupted, LaunchError
from scaling.execution.launch import launch
from scaling.execution.place import Place
from scaling.execution.progress import SweepProgress, outcome_line
from scaling.execution.signals import Stop, stop_on_signals
from scaling.record.result import Result
from scaling.record.serial import save
from scaling.record.spec import Spec
from scaling.record.store import Run, RunFiles, create_run, finish_run

TO_RESUME = "Finished launches are kept. To run the rest, add resume=true."


class DiskFull(LaunchError):
    """The study's disk or quota is full. Unlike a failed launch, this ends the command."""


class EarlyStop(Protocol):
    """A rule that may end a launch before it has finished."""

    def observe(self, steps_done: int) -> None:
        """Take note of the launch's progress."""

    def verdict(self) -> Result | None:
        """Return the result to end the launch with now, or None to let it go on."""


class Launcher:
    """Runs launches into one study, one at a time. Get one from `open_launcher`."""

    def __init__(self, study_dir: Path, place: Place, stop: Stop, to_resume: str) -> None:
        self.study_dir = study_dir
        self.place = place
        self._stop = stop
        self._to_resume = to_resume

    def stop_requested(self) -> bool:
        """Return whether a signal has asked this command to stop."""
        return self._stop.requested()

    def raise_if_stopped(self) -> None:
        """If a signal has come, tell the user how to go on later, and raise Interrupted."""
        if self._stop.signal_number:
            say(f"Stopped. {self._to_resume}")
            raise Interrupted(self._stop.signal_number)

    def measure(self, spec: Spec, progress: SweepProgress, early_stop: EarlyStop | None = None) -> Run:
        """Run a launch and show its progress. Store its result, however it ends, and return the stored run.

        `early_stop` is a rule that may end the launch before it has finished, and then gives its result.
        """

        def should_stop() -> bool:
            return self.stop_requested() or bool(early_stop and early_stop.verdict())

        def on_progress(steps_done: int) -> None:
            if early_stop:
                early_stop.observe(steps_done)
            progress.update(steps_done)

        with self._explaining_a_full_disk():
            files, spec = create_run(self.study_dir, spec)
            result = launch(files, spec, self.place, should_stop, on_progress, progress.on_rank_report)
            was_stopped_by_rule = result.status == "interrupted" and not self.stop_requested()
            if early_stop and was_stopped_by_rule:
                result = early_stop.verdict() or result
            run = finish_run(files, spec, result)
        is_ok = run.result.status == "ok"
        is_extra_long = spec.timing.stopping.looks_for_pauses
        progress.finish(outcome_line(run), is_ok, counts_for_time_left=not is_extra_long)
        return run

    def try_out(
        self, spec: Spec, *, among: str | None = None, on_start: Callable[[RunFiles], None] | None = None
    ) -> Result:
        """Run a launch whose timing does not count, such as a test of the network. Store and return its result.

        `among` names the study's subfolder to store it in, and `on_start` is given its files before it starts. No
        progress is shown, and the result stays "ok" even if another process used the GPU.
        """
        with self._explaining_a_full_disk():
            files, spec = create_run(self.study_dir, spec, among=among)
            if on_start:
                on_start(files)
            result = launch(files, spec, self.place, self.stop_requested, lambda steps_done: None)
            save(files.result, result)
        return result

    @contextlib.contextmanager
    def _explaining_a_full_disk(self) -> Iterator[None]:
        """Turn the system's error for a full disk or quota into DiskFull, which says how to go on."""
        try:
            yield
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            cause = f"{self.study_dir} cannot be written: {error.strerror}."
            raise DiskFull(f"{cause} Make room. {self._to_resume}") from error


@contextlib.contextmanager
def open_launcher(study_dir: Path, place: Place, to_resume: str = TO_RESUME) -> Iterator[Launcher]:
    """Yield a launcher for a study. Meanwhile, a signal ends the current launch in order, and not this process.

    `to_resume` is the sentence that tells the user how to go on after a signal or a full disk.
    """
    with stop_on_signals() as stop:
        yield Launcher(study_dir, place, stop, to_resume)


def say_what_was_discarded(runs: Sequence[Run]) -> None:
    """Tell the user, in one line, if the guard discarded any writes of these runs, and where the last list is."""
    lists = [run.files.discarded for run in runs if run.files.discarded.exists()]
    if lists:
        say(f"What the launches wrote outside {{run_dir}} was discarded. The last one's list: {lists[-1]}")
