"""What a submitted job runs: `python -m scaling.job JOB_DIR`. After a requeue it goes on where it was."""

import contextlib
import time
from collections.abc import Callable
from pathlib import Path

from scaling.data.subset import load_subset
from scaling.errors import Interrupted, LaunchError, UsageError
from scaling.execution.here import find_place, run_launches
from scaling.execution.place import Place
from scaling.execution.resolve_auto import settle
from scaling.execution.schedulers.slurm.allocation import current_allocation
from scaling.execution.sweep import DiskFull
from scaling.record.jobs import HAD_ITS_TURN, Job, JobEnd, JobFiles
from scaling.record.machine import ProbeRequest
from scaling.record.result import Result
from scaling.record.secrets import clean_text
from scaling.record.serial import RecordError, load, save
from scaling.record.spec import Spec
from scaling.record.store import Run, create_run, finish_run, load_runs, stored_specs


def run_job(files: JobFiles, search: Callable[[Spec, Place], None]) -> tuple[Job, list[Run]]:
    """However it ends, `end.json` says so. A job of scaling.tune has one launch, from which `search` starts."""
    files.end.unlink(missing_ok=True)
    try:
        job = load(files.job, Job)
        runs = _run(files, job, search)
    except (Interrupted, DiskFull):
        with contextlib.suppress(OSError):  # the disk may be full
            save(files.end, JobEnd("interrupted"))
        raise
    except (UsageError, RecordError) as error:
        save(files.end, JobEnd("failed", clean_text(str(error))))
        raise LaunchError(clean_text(str(error))) from error
    save(files.end, JobEnd("finished"))
    return job, runs


def _run(files: JobFiles, job: Job, search: Callable[[Spec, Place], None]) -> list[Run]:
    drafts = {spec.origin.slot: spec for spec in job.launches}
    for run in load_runs(files.study_dir).launches:
        if run.result.status in HAD_ITS_TURN:
            drafts.pop(run.spec.origin.slot, None)
        elif run.spec.origin.slot in drafts and not run.files.result.exists():
            save(run.files.result, Result("lost", "its job was requeued", time.time()))
    allocation = current_allocation()
    if allocation is None or allocation.nodes < max(spec.place.nodes for spec in job.launches):
        raise UsageError(f"This is not the allocation that {files.script} asks for. Submit that script with sbatch.")
    data = {spec.training.data.subset_file: spec.training.data for spec in job.launches if spec.training.data}
    clips = [load_subset(subset, files.study_dir).clips[0].path for subset in data.values()]
    clips += sorted(
        {
            spec.training.data.decoded_file
            for spec in job.launches
            if spec.training.data and spec.training.data.decoded_file
        }
    )
    request = ProbeRequest([spec.model for spec in job.launches], clips, job.launches[0].training.guard)
    place = find_place(request, job.launches[0].timing.startup_timeout_s, allocation, files.folder)
    place.check()
    if job.launches[0].origin.trial:
        search(job.launches[0], place)
        return []
    return run_launches(files.study_dir, _settled(list(drafts.values()), place, files.study_dir), place)


def _settled(drafts: list[Spec], place: Place, study_dir: Path) -> list[Spec]:
    """A suite's cell that these nodes cannot run, as bf16 on a V100, fails alone. Without CUDA, the whole job does."""
    specs, earlier = [], stored_specs(study_dir)
    for draft in drafts:
        try:
            specs.append(settle(draft, place, earlier))
        except UsageError as error:
            if not draft.origin.config.get("suite") or not all(machine.gpus for machine in place.machines):
                raise
            finish_run(*create_run(study_dir, draft), Result("failed", str(error), time.time()))
    return specs
