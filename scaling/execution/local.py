"""Running launches where this process is: on this machine, or across its allocation. Submitted jobs end up here too."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from scaling.analysis.curves.summary import Summary
from scaling.config.data import cache_audio, describe
from scaling.config.hardware import settle
from scaling.config.specs import StudyPlan
from scaling.console import say, stdout
from scaling.data.subset import store_subset
from scaling.execution.largest_batch import settle_batch_sizes
from scaling.execution.place import Place
from scaling.execution.probing import ProbeRequest, probe
from scaling.execution.signals import stop_on_signals
from scaling.execution.slurm import commands as slurm
from scaling.execution.slurm.allocation import Allocation, on_compute_node
from scaling.execution.sweep import SweepOutcome, run_sweep
from scaling.paths import remember_study
from scaling.record.jobs import load_study
from scaling.record.spec import Spec
from scaling.record.store import stored_specs
from scaling.report.mlflow import location
from scaling.suites.stored import save_suite


def find_place(request: ProbeRequest, timeout_s: float, allocation: Allocation | None, output_dir: Path) -> Place:
    machines = probe(request, timeout_s, allocation, output_dir)
    return Place(machines, allocation, slurm.is_exclusive(allocation.job_id) if allocation else None)


def settle_all(drafts: Sequence[Spec], place: Place, study_dir: Path) -> list[Spec]:
    earlier = stored_specs(study_dir)
    return [settle(draft, place, earlier) for draft in drafts]


def open_study(plan: StudyPlan, *, dry_run: bool) -> None:
    for request, subset in plan.subsets.items():
        say(f"Data: {describe(request, subset)}")
    say(f"Study: {plan.folder}")
    if not plan.drafts:
        say("Nothing is missing: every launch is finished, or in a job that is still alive.")
    if not dry_run:
        (plan.folder / "runs").mkdir(parents=True, exist_ok=True)
        remember_study(plan.folder)
        if plan.suite:
            save_suite(plan.suite, plan.folder)
        for request, subset in plan.subsets.items():
            store_subset(subset, plan.folder)
            cache_audio(request, subset)


def run_launches(study_dir: Path, specs: Sequence[Spec], place: Place) -> SweepOutcome:
    with stop_on_signals() as stop:
        specs = settle_batch_sizes(specs, place, study_dir, stop.requested)
    return SweepOutcome([], stop.signal_number) if stop.requested() else run_sweep(study_dir, specs, place)


def was_cut_short(outcome: SweepOutcome) -> bool:
    """Says so, too."""
    if outcome.signal_number is None and not outcome.disk_problem:
        return False
    say(f"{outcome.disk_problem or 'Stopped'}. Finished launches are kept. To run the rest, add resume=true.")
    return True


def report(study_dir: Path, *, mlflow: bool) -> Summary:
    # Imported late, so that a request that is refused, or only submitted, doesn't wait for matplotlib.
    from scaling.analysis.curves.build import summarize_study
    from scaling.report.publish import publish

    study = load_study(study_dir, slurm.job_states)
    summary = summarize_study(study)
    # SQLite's locks cannot be trusted across the nodes of a shared file system.
    postponed = mlflow and on_compute_node() and location.is_sqlite()
    publish(summary, study_dir, [(study, summary)] if mlflow and not postponed else [], study=study)
    if postponed:
        stdout.print(f"For MLflow, run on a login node: {summarize_command(study_dir)}")
    return summary


def summarize_command(study_dir: Path) -> str:
    return f"python -m scaling.summarize {shlex.quote(str(study_dir))}"
