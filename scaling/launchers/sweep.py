"""A sweep: its launches one after another, each with a stored result however it ends."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from scaling.analysis.launch import samples_per_s
from scaling.launchers.local import launch
from scaling.launchers.progress import SweepProgress
from scaling.launchers.signals import stop_on_signals
from scaling.study.records import save
from scaling.study.spec import Spec
from scaling.study.store import Run, create_run


@dataclass(frozen=True)
class SweepOutcome:
    runs: list[Run]
    signal_number: int | None  # that cut the sweep short


def run_sweep(study_dir: Path, specs: Sequence[Spec]) -> SweepOutcome:
    runs = []
    with stop_on_signals() as stop, SweepProgress(specs) as progress:
        for index, planned in enumerate(specs):
            if stop.requested():
                break
            progress.start(index)
            files, spec = create_run(study_dir, planned)
            result = launch(files, spec, stop.requested, progress.update)
            save(files.result, result)
            runs.append(Run(files, spec, result))
            if result.status == "ok":
                progress.finish(f"{samples_per_s(result):,.2f} samples/s", ok=True)
            else:
                progress.finish(f"{result.status}: {result.reason}\n  Log: {files.log}", ok=False)
    return SweepOutcome(runs, stop.signal_number)
