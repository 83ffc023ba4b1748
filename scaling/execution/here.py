"""Running launches where this process is: on this machine, or across its allocation. Submitted jobs end up here too."""

from collections.abc import Sequence
from pathlib import Path

from scaling.console import say
from scaling.errors import Interrupted
from scaling.execution.guarding import say_what_was_discarded
from scaling.execution.pausing import too_short
from scaling.execution.place import Place
from scaling.execution.probing import probe
from scaling.execution.resolve_auto import settle
from scaling.execution.schedulers.slurm.allocation import Allocation
from scaling.execution.schedulers.slurm.commands import is_exclusive
from scaling.execution.signals import stop_on_signals
from scaling.execution.step_down import SteppingSweep
from scaling.execution.sweep import TO_GO_ON
from scaling.record.machine import ProbeRequest
from scaling.record.spec import Spec
from scaling.record.store import Run, stored_specs
from scaling.record.work import setting_of


def find_place(request: ProbeRequest, timeout_s: float, allocation: Allocation | None, output_dir: Path) -> Place:
    machines = probe(request, timeout_s, allocation, output_dir)
    return Place(machines, allocation, is_exclusive(allocation.job_id) if allocation else None)


def settle_all(drafts: Sequence[Spec], place: Place, study_dir: Path) -> list[Spec]:
    earlier = stored_specs(study_dir)
    return [settle(draft, place, earlier) for draft in drafts]


def run_launches(study_dir: Path, specs: Sequence[Spec], place: Place) -> list[Run]:
    """Raises Interrupted or DiskFull where it was cut short."""
    with stop_on_signals() as stop:
        runs = SteppingSweep(study_dir, place, stop.requested).run(specs)
        short = too_short(runs, study_dir)
        if short and not stop.requested():
            say(f"{len(short)} launch(es) missed those pauses, and will be done again.")
            again = [next(spec for spec in specs if _is_launch_of(spec, run)) for run in short]
            runs = [run for run in runs if run not in short]
            runs += SteppingSweep(study_dir, place, stop.requested).run(again)
    say_what_was_discarded(runs)
    if stop.signal_number:
        say(f"Stopped. {TO_GO_ON}")
        raise Interrupted(stop.signal_number)
    return runs


def _is_launch_of(spec: Spec, run: Run) -> bool:
    is_same_turn = spec.gpus == run.spec.gpus and spec.origin.repeat == run.spec.origin.repeat
    return is_same_turn and setting_of(spec) == setting_of(run.spec)
