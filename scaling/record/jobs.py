"""Submitted jobs on disk, and what has become of the launches that they hold."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from scaling.record.serial import RecordError, load
from scaling.record.spec import Spec
from scaling.record.store import FELL_SILENT, RUN_SUBFOLDERS, Run, Study, Unstarted, load_runs, quote_log

# A launch that ended so has had its turn. Any other is run again when its job is requeued.
HAD_ITS_TURN = ("ok", "spoilt", "failed", "oom", "timeout")


@dataclass(frozen=True)
class Job:
    """A submitted job, as its `job.json` stores it."""

    name: str  # as the scheduler shows it. With the id, it tells this job from any other cluster's
    launches: list[Spec]  # drafts, each with its slot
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


@dataclass(frozen=True)
class JobState:
    """What a scheduler says of a job."""

    alive: bool
    text: str  # such as "pending (Resources)"


# The state of each job, by its name. A job is left out where no scheduler can be asked.
AskScheduler = Callable[[Sequence[Job]], Mapping[str, JobState]]


def load_study(folder: Path, ask_scheduler: AskScheduler = lambda jobs: {}) -> Study:
    """Return a study's runs, and the launches of its jobs that have no run: queued, failed or lost."""
    jobs = []
    unreadable = {}
    for files in map(JobFiles, sorted(folder.glob("jobs/[!.]*/"))):
        try:
            job = load(files.job, Job)
            end = load(files.end, JobEnd) if files.end.exists() else None
            jobs.append((files, job, end))
        except RecordError as error:
            unreadable[f"jobs/{files.folder.name}"] = str(error)
    # The scheduler first: the runs of a job that it calls ended can no longer change.
    open_jobs = [job for _, job, end in jobs if end is None or end.status == "interrupted"]
    states = ask_scheduler(open_jobs) if open_jobs else {}
    study = load_runs(folder)

    runs = study.launches
    unstarted = []
    for files, job, end in jobs:
        if end and end.status == "finished":  # any launch that it lacks was deleted on purpose
            continue
        status, reason = _fate(files, job, end, states.get(job.name))
        slots = {spec.origin.slot for spec in job.launches}
        if status != "queued":
            runs = [_lost(run, reason) if run.spec.origin.slot in slots else run for run in runs]
        # In a live job, a launch that was cut off is queued again.
        taken = {
            run.spec.origin.slot
            for run in runs
            if status != "queued" or run.result.status in (*HAD_ITS_TURN, "running")
        }
        unstarted += [Unstarted(spec, status, reason) for spec in job.launches if spec.origin.slot not in taken]
    shelves = {shelf: [run for run in runs if run.spec.subfolder == shelf] for shelf in RUN_SUBFOLDERS}
    return Study(study.folder, unreadable=study.unreadable | unreadable, unstarted=unstarted, **shelves)


def _fate(files: JobFiles, job: Job, end: JobEnd | None, state: JobState | None) -> tuple[str, str]:
    """Return the status of a job's launches that have no run, and the reason for it."""
    name = f"job {job.slurm_id or job.name}"
    if state and state.alive:
        return "queued", f"{name} is {state.text}"
    if end and end.status == "failed":
        return "failed", f"{name}: {end.reason}"
    if state and state.text == "failed" and not end:  # as when a set-up line fails
        return "failed", f"{name} failed. {quote_log(files.log) or 'It left no log: do its nodes see output_dir?'}"
    if state or end:
        how = f" ({state.text})" if state else ""
        return "lost", f"{name} ended first{how}: see jobs/{files.folder.name}/{files.log.name}, and add resume=true"
    return "queued", f"{name} has not ended, as far as this folder shows"


def _lost(run: Run, reason: str) -> Run:
    """Return a run of an ended job as lost if it still seems to be running or fell silent, and else unchanged."""
    if run.result.status != "running" and run.result.reason != FELL_SILENT:
        return run
    return dataclasses.replace(run, result=dataclasses.replace(run.result, status="lost", reason=reason))
