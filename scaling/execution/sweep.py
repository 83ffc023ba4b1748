"""A sweep: its launches one after another, each with a stored result however it ends."""

import errno
from collections.abc import Callable, Sequence
from pathlib import Path

from scaling.analysis.curves.figures import samples_per_s, work_per_sample
from scaling.errors import LaunchError
from scaling.execution.launch import launch
from scaling.execution.pausing import with_known_pauses
from scaling.execution.place import Place
from scaling.execution.progress import SweepProgress
from scaling.record.missed_pauses import missed_pauses
from scaling.record.spec import Spec
from scaling.record.store import Run, create_run, finish_run

TO_GO_ON = "Finished launches are kept. To run the rest, add resume=true."


class DiskFull(LaunchError):
    """Unlike a failed launch, it ends the sweep."""


def run_sweep(
    study_dir: Path,
    specs: Sequence[Spec],
    place: Place,
    stopped: Callable[[], bool],
    ends_sweep: Callable[[Run], bool],
) -> list[Run]:
    """Run the launches in order, up to the first that `ends_sweep` is true of, and return those that ran."""
    runs: list[Run] = []
    with SweepProgress(specs) as progress:
        for index, planned in enumerate(specs):
            if stopped():
                break
            progress.start(index)
            try:
                files, spec = create_run(study_dir, with_known_pauses(planned, specs[index:], study_dir))
                result = launch(files, spec, place, stopped, progress.update, progress.hear)
                runs.append(finish_run(files, spec, result))
            except OSError as error:
                if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                    raise
                raise DiskFull(f"{study_dir} cannot be written: {error.strerror}. Make room. {TO_GO_ON}") from error
            is_ok = runs[-1].result.status == "ok"
            progress.finish(outcome_line(runs[-1]), is_ok, is_typical=not spec.timing.stopping.looks_for_pauses)
            if ends_sweep(runs[-1]):
                break
    return runs


def outcome_line(run: Run) -> str:
    if learning := run.result.learning:
        return "; ".join(f"{one.ending} after {one.steps:,.0f} steps at lr {one.lr:.3g}" for one in learning.attempts)
    if run.result.status == "ok":
        rate, tokens = samples_per_s(run.result), work_per_sample([run], run.spec.model.per_sample).get("tokens")
        search = run.result.ranks[0].pause_search
        if search and search.cycle and missed_pauses([run]):
            return f"found {search.cycle}"
        return f"{rate * tokens:,.0f} tokens/s" if tokens else f"{rate:,.2f} samples/s"
    return f"{run.result.status}: {run.result.reason}\n  Log: {run.files.log}"
