"""Running launches where this process is: on this machine, or across its allocation. Submitted jobs end up here too."""

from collections.abc import Sequence
from pathlib import Path

from scaling.console import say
from scaling.execution.launcher import open_launcher, say_what_was_discarded
from scaling.execution.pausing import runs_that_missed_pauses
from scaling.execution.place import Place
from scaling.execution.probing import probe
from scaling.execution.resolve_auto import settle
from scaling.execution.schedulers.protocol import Allocation
from scaling.execution.step_down import SteppingSweep
from scaling.record.machine import ProbeRequest
from scaling.record.spec import Spec
from scaling.record.store import Run, stored_specs
from scaling.record.work import setting_of


def find_place(request: ProbeRequest, timeout_s: float, allocation: Allocation | None, output_dir: Path) -> Place:
    """Probe this machine, or each node of the allocation, and return them as the place to launch on."""
    machines = probe(request, timeout_s, allocation, output_dir)
    return Place(machines, allocation, allocation.is_exclusive() if allocation else None)


def settle_all(drafts: Sequence[Spec], place: Place, study_dir: Path) -> list[Spec]:
    """Return the planned launches with each `auto` replaced by its value for these machines and this study."""
    earlier = stored_specs(study_dir)
    return [settle(draft, place, earlier) for draft in drafts]


def run_launches(study_dir: Path, specs: Sequence[Spec], place: Place) -> list[Run]:
    """Run a study's launches, and return their runs, without any that a later launch has replaced.

    A launch whose timed window missed its script's periodic pauses is done again. Raise Interrupted after a signal, and
    DiskFull if the study cannot be written.
    """
    with open_launcher(study_dir, place) as launcher:
        runs = SteppingSweep(launcher).run(specs)
        short_runs = runs_that_missed_pauses(runs, study_dir)
        if short_runs and not launcher.stop_requested():
            say(f"{len(short_runs)} launch(es) missed those pauses, and will be done again.")
            repeats = [_planned_spec(run, specs) for run in short_runs]
            runs = [run for run in runs if run not in short_runs]
            runs += SteppingSweep(launcher).run(repeats)
    say_what_was_discarded(runs)
    launcher.raise_if_stopped()
    return runs


def _planned_spec(run: Run, specs: Sequence[Spec]) -> Spec:
    """Return the spec that a run was launched from, as it was planned."""
    return next(spec for spec in specs if _is_launch_of(spec, run))


def _is_launch_of(spec: Spec, run: Run) -> bool:
    """Return whether a run has the setting, the count and the repeat number of a spec."""
    is_same_turn = spec.gpus == run.spec.gpus and spec.origin.repeat == run.spec.origin.repeat
    return is_same_turn and setting_of(spec) == setting_of(run.spec)
