"""Submitted jobs on disk, and what has become of the launches that they hold."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from scaling.record.serial import RecordError, load
from scaling.record.spec import Spec
from scaling.record.store import FELL_SILENT, RUN_SUBFOLDERS, Run, Study, Unstarted, load_runs, quote_log
from scaling.record.watched.launches import load_watched

# A launch that ended so has had its turn. Any other is run again when its job is requeued.
HAD_ITS_TURN = ("ok", "spoilt", "failed", "oom", "timeout")


@dataclass(frozen=True)
class Job:
    """A submitted job, as its `job.json` stores it."""

    name: str  # as the scheduler shows it. With the id, it tells this job from any other cluster's
    launches: list[Spec]  # with `auto` not yet settled. Each has a slot: an id that its run will have too
    slurm_id: str | None = None  # the id that its scheduler gave it, whichever that is
    clusters: str | None = None  # the cluster that it was sent to, where that is not the usual one
    scheduler: str = "slurm"  # its name in the registry. Jobs that were stored without this field all went to SLURM


@dataclass(frozen=True)
class JobEnd:
    """How a job ended, as the job itself wrote to its `end.json`."""

    status: str  # "finished", "failed" or "interrupted"
    reason: str | None = None


class JobFiles:
    """The paths of one job's files."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.study_dir = folder.parent.parent
        self.job = folder / "job.json"
        self.end = folder / "end.json"
        self.script = folder / "job.sbatch"
        self.log = folder / "slurm.log"


class StoredJob(NamedTuple):
    """What a job's folder holds."""

    files: JobFiles
    job: Job
    end: JobEnd | None  # None until the job has written how it ended


@dataclass(frozen=True)
class JobState:
    """What a scheduler says of a job."""

    alive: bool
    text: str  # such as "pending (Resources)"


# The state of each job, by its name. A job is left out where no scheduler can be asked.
AskScheduler = Callable[[Sequence[Job]], Mapping[str, JobState]]


def load_study(folder: Path, ask_scheduler: AskScheduler = lambda jobs: {}) -> Study:
    """Return a study's runs with its watched jobs, and the launches of its submitted jobs that have no run.

    `ask_scheduler` gives the states of the jobs that may still be alive. A run that an ended job left unfinished is
    returned as lost.
    """
    stored_jobs, unreadable = _load_jobs(folder)
    # The scheduler is asked before the runs are read, since the runs of a job that it calls ended can no longer change.
    # An interrupted job may have been requeued.
    open_jobs = [job for _, job, end in stored_jobs if end is None or end.status == "interrupted"]
    states = ask_scheduler(open_jobs) if open_jobs else {}
    study = load_runs(folder)

    runs = study.launches
    unstarted = []
    for files, job, end in stored_jobs:
        if end and end.status == "finished":  # Any launch that it lacks was deleted on purpose.
            continue
        status, reason = _status_and_reason(files, job, end, states.get(job.name))
        is_alive = status == "queued"
        if not is_alive:
            slots = {spec.origin.slot for spec in job.launches}  # A slot is the id of one launch of a job.
            runs = [_lost_if_unfinished(run, reason) if run.spec.origin.slot in slots else run for run in runs]
        unstarted += [Unstarted(spec, status, reason) for spec in _launches_without_run(job, runs, is_alive=is_alive)]
    by_subfolder = {name: [run for run in runs if run.spec.subfolder == name] for name in RUN_SUBFOLDERS}
    watched, unreadable_jobs = load_watched(study.folder, runs[0].spec.origin.study_id if runs else None)
    by_subfolder["runs"] = sorted([*by_subfolder["runs"], *watched], key=lambda run: run.spec.origin.created_unix_s)
    unreadable |= study.unreadable | unreadable_jobs
    return Study(study.folder, unreadable=unreadable, unstarted=unstarted, **by_subfolder)


def _load_jobs(study_dir: Path) -> tuple[list[StoredJob], dict[str, str]]:
    """Return a study's submitted jobs, and the error for each job's folder that cannot be read."""
    stored_jobs = []
    unreadable = {}
    for folder in sorted(study_dir.glob("jobs/[!.]*/")):
        files = JobFiles(folder)
        try:
            job = load(files.job, Job)
            end = load(files.end, JobEnd) if files.end.exists() else None
            stored_jobs.append(StoredJob(files, job, end))
        except RecordError as error:
            unreadable[f"jobs/{folder.name}"] = str(error)
    return stored_jobs, unreadable


def _launches_without_run(job: Job, runs: Sequence[Run], *, is_alive: bool) -> list[Spec]:
    """Return the launches of a job that have no run among `runs`.

    While the job is alive, a run that was cut off does not count, since the job will launch it again.
    """
    if is_alive:
        runs = [run for run in runs if run.result.status in (*HAD_ITS_TURN, "running")]
    slots_with_run = {run.spec.origin.slot for run in runs}  # A slot is the id of one launch of a job.
    return [spec for spec in job.launches if spec.origin.slot not in slots_with_run]


def _status_and_reason(files: JobFiles, job: Job, end: JobEnd | None, state: JobState | None) -> tuple[str, str]:
    """Return the status of a job's launches that have no run, "queued", "failed" or "lost", and the reason for it.

    `end` is what the job wrote when it ended, and `state` what its scheduler says of it. Either may be unknown.
    """
    name = f"job {job.slurm_id or job.name}"
    if state and state.alive:
        return "queued", f"{name} is {state.text}"
    if end and end.status == "failed":
        return "failed", f"{name}: {end.reason}"
    scheduler_says_failed = state is not None and state.text == "failed"
    if scheduler_says_failed and not end:  # It failed before our code ran, as when a set-up line fails.
        return "failed", f"{name} failed. {quote_log(files.log) or 'It left no log: do its nodes see output_dir?'}"
    if state or end:
        how = f" ({state.text})" if state else ""
        return "lost", f"{name} ended first{how}: see jobs/{files.folder.name}/{files.log.name}, and add resume=true"
    return "queued", f"{name} has not ended, as far as this folder shows"


def _lost_if_unfinished(run: Run, reason: str) -> Run:
    """Return a run of an ended job with the status "lost" if it never stored a result, and otherwise unchanged."""
    is_unfinished = run.result.status == "running" or run.result.reason == FELL_SILENT
    if not is_unfinished:
        return run
    return dataclasses.replace(run, result=dataclasses.replace(run.result, status="lost", reason=reason))
