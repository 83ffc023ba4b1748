"""A sweep: a list of launches, one after another, under one progress bar."""

from collections.abc import Callable, Sequence

from scaling.execution.launcher import Launcher
from scaling.execution.pausing import with_known_pauses
from scaling.execution.progress import SweepProgress
from scaling.record.spec import Spec
from scaling.record.store import Run


def run_sweep(launcher: Launcher, specs: Sequence[Spec], ends_sweep: Callable[[Run], bool]) -> list[Run]:
    """Run the launches in order, up to a signal or the first that `ends_sweep` is true of. Return those that ran."""
    runs: list[Run] = []
    with SweepProgress(specs) as progress:
        for index, planned in enumerate(specs):
            if launcher.stop_requested():
                break
            progress.start(index)
            spec = with_known_pauses(planned, specs[index:], launcher.study_dir)
            run = launcher.measure(spec, progress)
            runs.append(run)
            if ends_sweep(run):
                break
    return runs
