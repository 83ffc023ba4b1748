"""Running a submitted job's launches, or its search, on the nodes that it was given.

After a requeue, the job goes on where it was.
"""

import contextlib
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from scaling.data.subset import load_subset
from scaling.dispatch.reporting import report_on
from scaling.errors import Interrupted, LaunchError, UsageError
from scaling.execution import here
from scaling.execution.launcher import DiskFull
from scaling.execution.place import Place
from scaling.execution.resolve_auto import settle
from scaling.execution.schedulers import registry
from scaling.record.jobs import HAD_ITS_TURN, Job, JobEnd, JobFiles
from scaling.record.machine import ProbeRequest
from scaling.record.result import Result
from scaling.record.searches import load_searches
from scaling.record.secrets import clean_text
from scaling.record.serial import RecordError, load, save
from scaling.record.spec import Spec
from scaling.record.store import create_run, finish_run, load_runs, stored_specs

if TYPE_CHECKING:
    from scaling.interface.results import Show


def run_job(folder: Path, show: "Show", show_last: "Show") -> int:
    """Run the job that is stored in a folder, show its result, and return how many of its launches failed.

    `show` is given the study's summary before its files are written, and `show_last` after that.
    """
    start_unix_s = time.time()
    files = JobFiles(folder)
    with _recording_the_end(files):
        job = load(files.job, Job)
        drafts = _remaining_launches(job, files.study_dir)
        place = _find_place(job, files)
        if job.launches[0].origin.trial:  # A job of scaling.tune holds one launch, from which its search starts.
            _run_search(job.launches[0], place, files.study_dir, start_unix_s, show)
            return 0
        specs = _settle_runnable(drafts, place, files.study_dir)
        runs = here.run_launches(files.study_dir, specs, place)
    mlflow = any(spec.requested.mlflow for spec in job.launches)
    show_last(report_on(files.study_dir, show, mlflow=mlflow))
    return sum(run.result.status != "ok" for run in runs)


@contextlib.contextmanager
def _recording_the_end(files: JobFiles) -> Iterator[None]:
    """Write to the job's `end.json` whether the block finished, failed or was interrupted."""
    files.end.unlink(missing_ok=True)
    try:
        yield
    except (Interrupted, DiskFull):
        with contextlib.suppress(OSError):  # the disk may be full
            save(files.end, JobEnd("interrupted"))
        raise
    except (UsageError, RecordError) as error:
        reason = clean_text(str(error))
        save(files.end, JobEnd("failed", reason))
        raise LaunchError(reason) from error
    save(files.end, JobEnd("finished"))


def _remaining_launches(job: Job, study_dir: Path) -> list[Spec]:
    """Return the job's launches that have yet to run, and store as lost any run that a requeue cut off.

    A launch that ran to its end, well or not, is not run again. A run is matched to its launch by an id, the slot.
    """
    drafts = {spec.origin.slot: spec for spec in job.launches}
    for run in load_runs(study_dir).launches:
        ran_to_its_end = run.result.status in HAD_ITS_TURN
        if ran_to_its_end:
            drafts.pop(run.spec.origin.slot, None)
        elif run.spec.origin.slot in drafts and not run.files.result.exists():
            save(run.files.result, Result("lost", "its job was requeued", time.time()))
    return list(drafts.values())


def _find_place(job: Job, files: JobFiles) -> Place:
    """Probe and return the job's nodes. Raise UsageError if they are too few, or lack the model or the data."""
    allocation = registry.current_allocation()
    if allocation is None or allocation.nodes < max(spec.place.nodes for spec in job.launches):
        queue = registry.named_queue(job.scheduler)
        how = f" with {queue.submit_program}" if queue else ""
        raise UsageError(f"This is not the allocation that {files.script} asks for. Submit that script{how}.")
    first = job.launches[0]
    models = [spec.model for spec in job.launches]
    request = ProbeRequest(models, _data_paths(job, files.study_dir), first.training.guard, first.place.runtime)
    place = here.find_place(request, first.timing.startup_timeout_s, allocation, files.folder)
    place.check()
    return place


def _data_paths(job: Job, study_dir: Path) -> list[str]:
    """Return files that every node must see: the first clip of each subset, and each file of decoded audio."""
    data_specs = [spec.training.data for spec in job.launches if spec.training.data]
    by_subset = {data.subset_file: data for data in data_specs}
    first_clips = [load_subset(data, study_dir).clips[0].path for data in by_subset.values()]
    decoded_files = {data.decoded_file for data in data_specs if data.decoded_file}
    return first_clips + sorted(decoded_files)


def _run_search(original: Spec, place: Place, study_dir: Path, start_unix_s: float, show: "Show") -> None:
    """Run the stored search of scaling.tune that starts from the launch `original`, and show its result."""
    from scaling.tune.api import search_in  # Imported late, so that other jobs do not wait for it.

    assert original.origin.trial
    search_id = original.origin.trial.tuning
    (search,) = (search for search in load_searches(study_dir) if search.id == search_id)
    start_spec = original.but(slot="")  # The slot is the id of the job's one launch, which no trial should inherit.
    show(search_in(place, search, start_spec, study_dir, start_unix_s))


def _settle_runnable(drafts: list[Spec], place: Place, study_dir: Path) -> list[Spec]:
    """Return the planned launches with each `auto` settled for these nodes. Raise UsageError if they cannot run one.

    A launch of a benchmark suite that the GPUs cannot run, as bf16 on a V100, is instead stored as failed and left out.
    """
    earlier = stored_specs(study_dir)
    has_gpus = all(machine.gpus for machine in place.machines)
    specs = []
    for draft in drafts:
        try:
            specs.append(settle(draft, place, earlier))
        except UsageError as error:
            may_fail_alone = draft.requested.is_suite and has_gpus  # Without any GPU, the whole job fails.
            if not may_fail_alone:
                raise
            files, spec = create_run(study_dir, draft)
            finish_run(files, spec, Result("failed", str(error), time.time()))
    return specs
