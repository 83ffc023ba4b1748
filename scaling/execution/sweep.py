"""A sweep: its launches one after another, each with a stored result however it ends."""

import errno
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from scaling.analysis.curves.figures import samples_per_s
from scaling.execution.launch import launch
from scaling.execution.place import Place
from scaling.execution.progress import SweepProgress
from scaling.execution.signals import stop_on_signals
from scaling.record.spec import Spec
from scaling.record.store import Run, create_run, finish_run


@dataclass(frozen=True)
class SweepOutcome:
    runs: list[Run]
    signal_number: int | None = None  # that cut the sweep short
    disk_problem: str | None = None  # that did

    @property
    def exit_code(self) -> int:
        if self.signal_number is not None:
            return 128 + self.signal_number
        return 1 if self.disk_problem or any(run.result.status != "ok" for run in self.runs) else 0


def run_sweep(study_dir: Path, specs: Sequence[Spec], place: Place) -> SweepOutcome:
    runs: list[Run] = []
    with stop_on_signals() as stop, SweepProgress(specs) as progress:
        for index, planned in enumerate(specs):
            if stop.requested():
                break
            progress.start(index)
            try:
                files, spec = create_run(study_dir, planned)
                result = launch(files, spec, place, stop.requested, progress.update, progress.expect)
                runs.append(finish_run(files, spec, result))
            except OSError as error:
                if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                    raise
                return SweepOutcome(runs, disk_problem=f"{study_dir} cannot be written: {error.strerror}. Make room")
            progress.finish(outcome_line(runs[-1]), ok=result.status == "ok")
    return SweepOutcome(runs, stop.signal_number)


def outcome_line(run: Run) -> str:
    if run.result.status == "ok":
        return f"{samples_per_s(run.result):,.2f} samples/s"
    return f"{run.result.status}: {run.result.reason}\n  Log: {run.files.log}"
