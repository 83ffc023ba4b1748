"""What `scaling.run` does with its requests: run them here, or submit them."""

import dataclasses
import functools
import shlex
from collections.abc import Callable, Sequence

from scaling.analysis.curves.summary import Summary
from scaling.config.compose import MULTIRUN_FLAGS
from scaling.config.hardware import Shape, shape_in
from scaling.config.request import Request, read_requests
from scaling.config.specs import StudyPlan, numbered, plan_studies
from scaling.console import say, stdout, warn
from scaling.errors import UsageError
from scaling.execution import local
from scaling.execution.place import Place
from scaling.execution.probing import ProbeRequest
from scaling.execution.slurm import commands as slurm
from scaling.execution.slurm import submit
from scaling.execution.slurm.allocation import current_allocation
from scaling.execution.slurm.follow import follow
from scaling.execution.sweep import SweepOutcome
from scaling.rank.probes.cuda_build import login_node_warning
from scaling.record.store import load_runs
from scaling.suites.cells import Room, expand, room_in

# These say where results go, and nothing of what to measure.
PLACE_KEYS = ("study", "output_dir", "mlflow.enabled")


def carry_out(requests: Sequence[Request], argv: Sequence[str]) -> int:
    """Returns the exit code."""
    first = requests[0]
    allocation = current_allocation() if first.cluster.name == "auto" else None
    models = ProbeRequest([request.model for request in requests], [])
    place = local.find_place(models, first.startup_timeout_s, allocation, first.study_dir.parent)
    if first.cluster.name == "slurm":
        return _submit(requests, place, argv)

    machine = place.machines[0]
    if not machine.gpus and not (allocation and machine.allotted_gpus):
        no_gpu = f"Found no GPU. {machine.cuda_problem}\n" if machine.cuda_problem else "Found no GPU. "
        wants_gpus = any(
            request.device == "cuda" or (request.device == "auto" and request.gpus) for request in requests
        )
        if wants_gpus and first.cluster.name == "auto" and not allocation and slurm.is_installed():
            say("Found no GPU. This machine has sbatch, so the study goes to SLURM.")
            return _submit(requests, place, argv)
        if all(argument.partition("=")[0] in PLACE_KEYS for argument in argv):
            say(f"{no_gpu}Running experiment=quickstart: a small model on CPU ranks, with synthetic data.")
            argv = ["experiment=quickstart", *argv]
            requests = read_requests(argv)
        elif not wants_gpus and any(request.device == "auto" for request in requests):
            say(f"{no_gpu}Measuring CPU ranks.")
    return _run_here(requests, place, argv)


def _run_here(requests: Sequence[Request], place: Place, argv: Sequence[str]) -> int:
    place.check()
    plans = _plan(requests, functools.partial(shape_in, place), room_in(place), argv)
    settled = [local.settle_all(numbered(plan.drafts, plan.earlier), place, plan.folder) for plan in plans]
    if place.allocation:
        say(f"Using SLURM job {place.allocation.job_id}: {', '.join(machine.name for machine in place.machines)}")
    exit_code = 0
    for plan, specs in zip(plans, settled, strict=True):
        local.open_study(plan, dry_run=requests[0].dry_run)
        if requests[0].dry_run:
            for spec in specs:
                stdout.print(f"{spec.title}, {spec.precision} #{spec.repeat}")
            continue
        outcome = local.run_launches(plan.folder, specs, place)
        if local.was_cut_short(outcome):
            return outcome.exit_code
        summary = local.report(plan.folder, mlflow=plan.mlflow)
        if not plan.suite:
            _suggest_another_count(summary, outcome, argv)
        exit_code = max(exit_code, outcome.exit_code)
    return exit_code


def _submit(requests: Sequence[Request], login_node: Place, argv: Sequence[str]) -> int:
    cluster, dry_run = requests[0].cluster, requests[0].dry_run
    submit.check_model(login_node, cluster.site)
    partition = submit.look_at_partition(cluster.site, dry_run=dry_run)
    plans = _plan(requests, partition.shape, Room(partition.gpus_per_node, partition.cpus_per_gpu), argv)
    machine, on_gpus = login_node.machines[0], any(draft.device == "cuda" for plan in plans for draft in plan.drafts)
    if on_gpus and machine.build and (warning := login_node_warning(machine.build, machine.driver)):
        warn(warning)
    groups = []
    for plan in plans:
        groups.append(submit.show_jobs(plan, partition, dry_run=dry_run))
        local.open_study(plan, dry_run=dry_run)
    if dry_run:
        say("This was a dry run: nothing was submitted.")
        return 0
    submitted = [
        (plan, [submit.submit_job(plan.folder, group, partition) for group in its_groups])
        for plan, its_groups in zip(plans, groups, strict=True)
    ]
    ids = [str(job.slurm_id) for _, jobs in submitted for job in jobs]
    where = slurm.clusters_flag(cluster.site.clusters)
    cancel = shlex.join(["scancel", *where, *ids])
    if ids:
        stdout.print(f"To watch: {shlex.join(['squeue', *where])} --jobs={','.join(ids)}\nTo cancel: {cancel}")
    exit_code = 0
    for plan, jobs in submitted:
        if not cluster.wait:
            stdout.print(f"For the table, the plot and MLflow: {local.summarize_command(plan.folder)}")
            continue
        if jobs and (signal_number := follow(plan.folder, jobs)):
            say(f"The jobs go on. To cancel them: {cancel}")
            return 128 + signal_number
        local.report(plan.folder, mlflow=plan.mlflow)
        whole = {run.spec.slot for run in load_runs(plan.folder).runs if run.result.status == "ok"}
        if any(spec.slot not in whole for job in jobs for spec in job.launches):
            exit_code = 1
    return exit_code


def _plan(
    requests: Sequence[Request], shape_of: Callable[[Request], Shape], room: Room, argv: Sequence[str]
) -> list[StudyPlan]:
    if not requests[0].suite:
        return plan_studies(requests, shape_of, _command(argv))
    cells, suite = expand(requests[0], room, argv)
    if not cells:
        reasons = "; ".join(dict.fromkeys(cell.absent or "" for cell in suite.cells))
        raise UsageError(f"No part of the suite can run ({reasons}). Check device, threads and the suite keys.")
    return [dataclasses.replace(plan, suite=suite) for plan in plan_studies(cells, shape_of, _command(argv))]


def _command(argv: Sequence[str]) -> str:
    return shlex.join(["python", "-m", "scaling.run", *argv])


def _suggest_another_count(summary: Summary, outcome: SweepOutcome, argv: Sequence[str]) -> None:
    ours = {run.name for run in outcome.runs}
    alone = [curve.points[0] for curve in summary.curves if len(curve.points) == 1]
    alone = [point for point in alone if ours.intersection(point.runs)]
    if alone and len({run.spec.gpus for run in outcome.runs}) == 1:
        others = [argument for argument in argv if not argument.startswith("gpus=")]
        if not any("," in argument or "(" in argument for argument in others):
            others = [argument for argument in others if argument not in MULTIRUN_FLAGS]
        what, gpus = ("the baseline", 1) if alone[0].gpus > 1 else ("a larger count", 2)
        stdout.print(f"For a speedup, add {what}: {_command([*others, f'gpus={gpus}'])}")
