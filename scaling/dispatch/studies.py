"""Carrying out requests: planning their studies, and running or submitting the launches that each still needs."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from scaling.config.hardware import Shape, shape_in
from scaling.config.request import Request, read_requests
from scaling.config.specs import StudyPlan, open_study, plan_studies
from scaling.console import say, say_wrapped, tell
from scaling.dispatch.destination import asks_for_gpus, choose_destination, no_gpu_found
from scaling.dispatch.reporting import report_on
from scaling.dispatch.submission import Submission
from scaling.execution import here
from scaling.execution.place import Place
from scaling.execution.submit import group_into_jobs
from scaling.paths import summarize_command
from scaling.record.jobs import Job
from scaling.record.store import Run, load_runs
from scaling.record.work import numbered
from scaling.suites.cells import Room, expand, room_in
from scaling.suites.keys import suite_of
from scaling.suites.stored import Suite, save_suite

if TYPE_CHECKING:
    from scaling.interface.results import CommandResult, Show

# These say where results go, and nothing of what to measure.
OUTPUT_KEYS = ("study", "output_dir", "mlflow.enabled")

# Is given a study's summary, the launches that just ran, and the overrides that asked for them.
AfterSweep = Callable[["CommandResult", Sequence[Run], Sequence[str]], None]


@dataclass
class StudiesOutcome:
    """What became of a command's studies."""

    studies: list[Path] = field(default_factory=list)
    results: list["CommandResult"] = field(default_factory=list)  # the summaries of those that were waited for
    failed: int = 0  # launches


def carry_out(
    requests: Sequence[Request], argv: Sequence[str], show: "Show | None" = None, after_sweep: AfterSweep | None = None
) -> StudiesOutcome:
    """Run or submit the launches of these requests, which were read from the overrides `argv`.

    `show` is given each study's summary. `after_sweep` is called for each study that ran here and is not a suite.
    On a machine without GPUs, overrides that name nothing to measure run the small quickstart experiment.
    """
    if not suite_of(requests):  # A suite's cell that cannot run is left empty.
        for request in requests:
            request.check()
    destination = choose_destination(requests, "study")
    place = destination.place
    requests = [_with_software_of(place, request) for request in requests]
    if destination.queue:
        return _submit(requests, Submission(destination.queue, place, requests[0]), argv, show)

    machine = place.machines[0]
    job_was_given_gpus = place.allocation and machine.allotted_gpus
    expects_gpus = machine.gpus or job_was_given_gpus
    if not expects_gpus:
        if _says_nothing_to_measure(argv):
            quickstart = "Running experiment=quickstart: a small model on CPU ranks, with synthetic data."
            say_wrapped(f"{no_gpu_found(machine)}{quickstart}")
            argv = ["experiment=quickstart", *argv]
            requests = [_with_software_of(place, request) for request in read_requests(argv)]
        elif not asks_for_gpus(requests) and any(request.spec.device == "auto" for request in requests):
            say_wrapped(f"{no_gpu_found(machine)}Measuring CPU ranks.")
    return _run_here(requests, place, argv, show, after_sweep)


def _with_software_of(place: Place, request: Request) -> Request:
    """Return a request whose spec has the software that the probe found in the ranks' Python, for `resume`."""
    return dataclasses.replace(request, spec=request.spec.but(software=place.machines[0].software))


def _says_nothing_to_measure(argv: Sequence[str]) -> bool:
    """Return whether the KEY=VALUE overrides, if there are any, only say where the results go."""
    keys = [argument.partition("=")[0] for argument in argv]
    return all(key in OUTPUT_KEYS for key in keys)


def _run_here(
    requests: Sequence[Request], place: Place, argv: Sequence[str], show: "Show | None", after_sweep: AfterSweep | None
) -> StudiesOutcome:
    """Run each study's launches on the machines at hand, and summarize it. A dry run only lists the launches."""
    dry_run = requests[0].dry_run
    place.check()
    plans, suite = _plan(requests, functools.partial(shape_in, place), room_in(place), argv)
    # Give the launches repeat numbers and resolve each `auto`, for all studies first, so that errors come early.
    specs_by_study = [here.settle_all(numbered(plan.drafts, plan.earlier), place, plan.folder) for plan in plans]
    if place.allocation:
        names = ", ".join(machine.name for machine in place.machines)
        say(f"Using {place.allocation.scheduler_title} job {place.allocation.job_id}: {names}")
    outcome = StudiesOutcome()
    for plan, specs in zip(plans, specs_by_study, strict=True):
        _open_study_and_suite(plan, suite, dry_run=dry_run)
        if dry_run:
            for spec in specs:
                tell(f"{spec.title}, {spec.training.precision} #{spec.origin.repeat}")
            continue
        runs = here.run_launches(plan.folder, specs, place)
        summary = report_on(plan.folder, show, mlflow=plan.mlflow)
        outcome.studies.append(plan.folder)
        outcome.results.append(summary)
        outcome.failed += sum(run.result.status != "ok" for run in runs)
        if after_sweep and not suite:
            after_sweep(summary, runs, argv)
    return outcome


def _submit(
    requests: Sequence[Request], submission: Submission, argv: Sequence[str], show: "Show | None"
) -> StudiesOutcome:
    """Submit each study's launches as jobs. Under cluster.wait, also follow them and summarize the study."""
    dry_run = requests[0].dry_run
    room = Room(submission.partition.gpus_per_node, submission.partition.cpus_per_gpu)
    plans, suite = _plan(requests, submission.shape_of, room, argv)
    groups = {plan.folder: group_into_jobs(plan.drafts, plan.earlier, resume=plan.resume) for plan in plans}
    for plan in plans:
        submission.preview(plan.folder, groups[plan.folder])
        _open_study_and_suite(plan, suite, dry_run=dry_run)
    if dry_run:
        say("This was a dry run: nothing was submitted.")
        return StudiesOutcome()

    submission.submit(groups)
    outcome = StudiesOutcome(studies=list(groups))
    for plan in plans:
        if requests[0].cluster.wait:
            submission.follow(plan.folder)
            outcome.results.append(report_on(plan.folder, show, mlflow=plan.mlflow))
            outcome.failed += _count_failed(plan.folder, submission.jobs[plan.folder])
        else:
            tell(f"For the table, the plot and MLflow: {summarize_command(plan.folder)}")
    return outcome


def _count_failed(study_dir: Path, jobs: Sequence[Job]) -> int:
    """Return how many launches of these jobs have no run that ended well.

    A run is matched to its launch by an id that both have, the `slot`.
    """
    ok_slots = {run.spec.origin.slot for run in load_runs(study_dir).launches if run.result.status == "ok"}
    launches = [spec for job in jobs for spec in job.launches]
    return sum(spec.origin.slot not in ok_slots for spec in launches)


def _plan(
    requests: Sequence[Request], shape_of: Callable[[Request], Shape], room: Room, argv: Sequence[str]
) -> tuple[list[StudyPlan], Suite | None]:
    """Return the plan of each study, and the benchmark suite if the requests name one.

    A suite is first expanded into a request for each cell of its tables, as far as `room` has hardware for them.
    `shape_of` gives a request's device and ranks per node.
    """
    suite = None
    if suite_request := suite_of(requests):
        requests, suite = expand(suite_request, requests[0], room, argv)
    return plan_studies(requests, shape_of), suite


def _open_study_and_suite(plan: StudyPlan, suite: Suite | None, *, dry_run: bool) -> None:
    """Announce a study, and unless this is a dry run, create its folder with its data and its suite."""
    open_study(plan, dry_run=dry_run)
    if suite and not dry_run:
        save_suite(suite, plan.folder)
