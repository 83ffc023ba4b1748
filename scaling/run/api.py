"""`run`: carrying out a request here, or submitting it. A submitted job comes back in through `job`."""

import functools
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from scaling.config.compose import MULTIRUN_FLAGS
from scaling.config.flags import words_in
from scaling.config.hardware import Shape, shape_in, shape_on
from scaling.config.request import Request, command_line, read_requests
from scaling.config.specs import StudyPlan, open_study, plan_studies
from scaling.console import say, tell, warn
from scaling.converge.goals import with_goals
from scaling.errors import Interrupted
from scaling.execution import here as local
from scaling.execution import submit
from scaling.execution.follow import follow
from scaling.execution.place import Place
from scaling.execution.schedulers.slurm import commands as slurm
from scaling.execution.schedulers.slurm.allocation import current_allocation, on_compute_node
from scaling.interface.calls import api_call
from scaling.paths import summarize_command
from scaling.rank.probes.cuda_build import login_node_warning
from scaling.record.machine import Machine, ProbeRequest
from scaling.record.store import Run, load_runs
from scaling.record.work import numbered
from scaling.report.mlflow.location import is_sqlite
from scaling.suites.cells import Room, expand, room_in
from scaling.suites.keys import suite_of
from scaling.suites.stored import Suite, save_suite

if TYPE_CHECKING:
    from scaling.interface.results import Result, Show

# These say where results go, and nothing of what to measure.
PLACE_KEYS = ("study", "output_dir", "mlflow.enabled")


@dataclass
class Outcome:
    studies: list[Path] = field(default_factory=list)
    results: list["Result"] = field(default_factory=list)  # of those that were waited for
    failed: int = 0  # launches


def run(overrides: Sequence[str] | str = ()) -> "Result":
    """Measures, and returns the study's summary. A launch that fails raises nothing, and is among its `excluded`."""
    outcome = carry_out(words_in(overrides))
    if len(outcome.results) == 1:
        return outcome.results[0]
    from scaling.summarize.api import as_it_stands

    return as_it_stands(outcome.studies)


@api_call()
def carry_out(argv: Sequence[str], show: "Show | None" = None, *, to_goal: bool = False) -> Outcome:
    if not (requests := read_requests(argv, "converge" if to_goal else "run")):  # --help, or --cfg
        return Outcome()
    requests = with_goals(requests) if to_goal else requests
    for request in () if suite_of(requests) else requests:  # a suite's cell that cannot run is left empty
        request.check()
    first = requests[0]
    allocation = current_allocation() if first.cluster.name == "auto" else None
    models = ProbeRequest([request.spec.model for request in requests], [], first.spec.training.guard)
    place = local.find_place(models, first.spec.timing.startup_timeout_s, allocation, first.study_dir.parent)
    if first.cluster.name == "slurm":
        return _submit(requests, place, argv, show)

    machine = place.machines[0]
    if not machine.gpus and not (allocation and machine.allotted_gpus):
        no_gpu = no_gpu_found(machine)
        wants_gpus = any(one.spec.device == "cuda" or (one.spec.device == "auto" and one.gpus) for one in requests)
        if wants_gpus and first.cluster.name == "auto" and not allocation and slurm.is_installed():
            say(f"{no_gpu}This machine has sbatch, so the study goes to SLURM.")
            return _submit(requests, place, argv, show)
        if all(argument.partition("=")[0] in PLACE_KEYS for argument in argv):
            say(f"{no_gpu}Running experiment=quickstart: a small model on CPU ranks, with synthetic data.")
            argv = ["experiment=quickstart", *argv]
            requests = read_requests(argv)
        elif not wants_gpus and any(request.spec.device == "auto" for request in requests):
            say(f"{no_gpu}Measuring CPU ranks.")
    return _run_here(requests, place, argv, show)


def no_gpu_found(machine: Machine) -> str:
    """Return the start of a message, with the reason where a driver is there."""
    if machine.cuda_problem:
        return f"Found no GPU. {machine.cuda_problem}\n"
    return "Found no GPU. "


def _run_here(requests: Sequence[Request], place: Place, argv: Sequence[str], show: "Show | None") -> Outcome:
    place.check()
    plans, suite = _plan(requests, functools.partial(shape_in, place), room_in(place), argv)
    settled = [local.settle_all(numbered(plan.drafts, plan.earlier), place, plan.folder) for plan in plans]
    if place.allocation:
        say(f"Using SLURM job {place.allocation.job_id}: {', '.join(machine.name for machine in place.machines)}")
    outcome = Outcome()
    for plan, specs in zip(plans, settled, strict=True):
        _open(plan, suite, dry_run=requests[0].dry_run)
        if requests[0].dry_run:
            for spec in specs:
                tell(f"{spec.title}, {spec.training.precision} #{spec.origin.repeat}")
            continue
        runs = local.run_launches(plan.folder, specs, place)
        outcome.studies.append(plan.folder)
        outcome.results.append(report_on(plan.folder, show, mlflow=plan.mlflow))
        outcome.failed += sum(run.result.status != "ok" for run in runs)
        if not suite and not requests[0].spec.timing.goal:
            _suggest_another_count(outcome.results[-1], runs, argv)
    return outcome


def _submit(requests: Sequence[Request], login_node: Place, argv: Sequence[str], show: "Show | None") -> Outcome:
    cluster, dry_run, machine = requests[0].cluster, requests[0].dry_run, login_node.machines[0]
    submit.check_model(login_node, cluster.site)
    partition = submit.look_at_partition(cluster.site, dry_run=dry_run)
    room = Room(partition.gpus_per_node, partition.cpus_per_gpu)
    plans, suite = _plan(requests, functools.partial(shape_on, partition), room, argv)
    on_gpus = any(draft.device == "cuda" for plan in plans for draft in plan.drafts)
    if on_gpus and machine.build and (warning := login_node_warning(machine.build, machine.driver)):
        warn(warning)
    groups = {plan.folder: submit.group_into_jobs(plan.drafts, plan.earlier, resume=plan.resume) for plan in plans}
    for plan in plans:
        submit.show_jobs(plan.folder, groups[plan.folder], partition, dry_run=dry_run)
        _open(plan, suite, dry_run=dry_run)
    if dry_run:
        say("This was a dry run: nothing was submitted.")
        return Outcome()
    jobs = {folder: [submit.submit_job(folder, group, partition) for group in its] for folder, its in groups.items()}
    ids, where = [str(job.slurm_id) for its in jobs.values() for job in its], slurm.clusters_flag(cluster.site.clusters)
    cancel, outcome = shlex.join(["scancel", *where, *ids]), Outcome(list(jobs))
    if ids:
        tell(f"To watch: {shlex.join(['squeue', *where])} --jobs={','.join(ids)}\nTo cancel: {cancel}")
    for plan in plans:
        if not cluster.wait:
            tell(f"For the table, the plot and MLflow: {summarize_command(plan.folder)}")
            continue
        try:
            follow(plan.folder, jobs[plan.folder])
        except Interrupted:
            say(f"The jobs go on. To cancel them: {cancel}")
            raise
        outcome.results.append(report_on(plan.folder, show, mlflow=plan.mlflow))
        whole = {run.spec.origin.slot for run in load_runs(plan.folder).launches if run.result.status == "ok"}
        outcome.failed += sum(spec.origin.slot not in whole for job in jobs[plan.folder] for spec in job.launches)
    return outcome


def _plan(
    requests: Sequence[Request], shape_of: Callable[[Request], Shape], room: Room, argv: Sequence[str]
) -> tuple[list[StudyPlan], Suite | None]:
    asked = suite_of(requests)
    requests, suite = expand(asked, requests[0], room, argv) if asked else (requests, None)
    return plan_studies(requests, shape_of), suite


def _open(plan: StudyPlan, suite: Suite | None, *, dry_run: bool) -> None:
    open_study(plan, dry_run=dry_run)
    if suite and not dry_run:
        save_suite(suite, plan.folder)


def report_on(study_dir: Path, show: "Show | None", *, mlflow: bool) -> "Result":
    # Imported late, so that a request that is refused, or only submitted, doesn't wait for matplotlib.
    from scaling.summarize.api import summarize

    # SQLite's locks cannot be trusted across the nodes of a shared file system.
    postponed = mlflow and on_compute_node() and is_sqlite()
    result = summarize(study_dir, no_mlflow=postponed or not mlflow, show=show)
    if postponed:
        tell(f"For MLflow, run on a login node: {summarize_command(study_dir)}")
    return result


def _suggest_another_count(summary: "Result", runs: Sequence[Run], argv: Sequence[str]) -> None:
    alone = [curve.points[0] for curve in summary.curves if len(curve.points) == 1]
    alone = [point for point in alone if any(run.name in point.runs for run in runs)]
    if alone and len({run.spec.gpus for run in runs}) == 1:
        others = [argument for argument in argv if not argument.startswith("gpus=")]
        if not any("," in argument or "(" in argument for argument in others):
            others = [argument for argument in others if argument not in MULTIRUN_FLAGS]
        what, gpus = ("the baseline", 1) if alone[0].gpus > 1 else ("a larger count", 2)
        tell(f"For a speedup, add {what}: {command_line([*others, f'gpus={gpus}'])}")
