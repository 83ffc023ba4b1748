"""From a login node: a job for each number of nodes, checked with the scheduler before any is submitted."""

import dataclasses
import itertools
import re
import shutil
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from scaling.console import answers, say, tell, warn
from scaling.errors import UsageError
from scaling.execution import batch_script
from scaling.execution.place import Place
from scaling.execution.schedulers import registry
from scaling.execution.schedulers.protocol import JobSize, ListedNode, Queue, SchedulerError
from scaling.execution.schedulers.site import Site
from scaling.record import secrets
from scaling.record.jobs import Job, JobFiles
from scaling.record.serial import digest, save, write_atomically
from scaling.record.spec import Spec
from scaling.record.work import numbered

DEFAULT_GPUS_PER_NODE = 8  # only for a dry run away from the cluster
DEFAULT_CPUS_PER_GPU = 4
MAX_AUTO_CPUS_PER_GPU = 8  # unless cluster.cpus_per_gpu asks for more
RUN_HERE = "To run on this machine, use cluster=local, with device=cpu if it has no GPU."
WAY_OUT = f"Check the cluster keys, such as cluster.cpus_per_gpu; dry_run=true shows the script. {RUN_HERE}"


@dataclass(frozen=True)
class Partition:
    """The nodes that jobs are submitted to, and the size that a job takes each of them to have."""

    queue: Queue
    site: Site
    gpus_per_node: int
    cpus_per_gpu: int
    nodes: int | None  # that are large enough, where the scheduler says
    max_gpus: int = 0  # on a node. An exclusive job is given them all, whatever it asks for


def check_model(login_node: Place, site: Site) -> None:
    """Raise UsageError if the login node finds a fault in the model or the data that a job would meet too.

    An import that fails here may work in the job, which has GPUs and the site's set-up lines. That is only a warning.
    """
    machine = login_node.machines[0]
    may_work_in_job = bool(site.setup) or re.search("CUDA|NVIDIA", machine.import_error or "")
    if machine.import_error and may_work_in_job:
        warn(f"On this login node, the model cannot be imported ({machine.import_error}). The job will try again.")
    else:
        login_node.check()


def look_at_partition(queue: Queue, site: Site, *, dry_run: bool) -> Partition:
    """Return the size of the partition's nodes: what the site's settings say, or else what the scheduler lists."""
    try:
        nodes = queue.list_nodes(site)
    except SchedulerError as error:
        return _assumed_partition(queue, site, error, dry_run=dry_run)

    gpu_counts = sorted({node.gpus for node in nodes if node.gpus})
    gpus_per_node = site.gpus_per_node or _only_gpu_count(gpu_counts, queue, site)
    asks_for_no_gpus = site.gpu_flag == "none"
    large_enough = [node for node in nodes if asks_for_no_gpus or node.gpus >= gpus_per_node]
    # If no GPUs are listed at all, only the scheduler can judge: some sites don't list them, or route jobs themselves.
    if gpu_counts and not large_enough:
        raise UsageError(f"cluster.gpus_per_node={gpus_per_node}, but the largest node has {gpu_counts[-1]}. Use that.")
    return Partition(
        queue,
        site,
        gpus_per_node,
        cpus_per_gpu=site.cpus_per_gpu or _auto_cpus_per_gpu(large_enough, gpus_per_node),
        nodes=len(large_enough) if large_enough else None,
        max_gpus=max(gpu_counts, default=0),
    )


def _assumed_partition(queue: Queue, site: Site, error: SchedulerError, *, dry_run: bool) -> Partition:
    """Return a partition from the site's settings alone, after listing the nodes has failed with `error`.

    If the settings do not give the GPUs of a node, a dry run assumes a number. Any other run raises UsageError.
    """
    if not site.gpus_per_node:
        if not dry_run:
            raise UsageError(f"{error}. Submit from a cluster's login node. {RUN_HERE}") from error
        warn(f"{error}, so this takes a node to have {DEFAULT_GPUS_PER_NODE} GPUs. Set cluster.gpus_per_node.")
    gpus_per_node = site.gpus_per_node or DEFAULT_GPUS_PER_NODE
    return Partition(queue, site, gpus_per_node, site.cpus_per_gpu or DEFAULT_CPUS_PER_GPU, nodes=None)


def _auto_cpus_per_gpu(nodes: Sequence[ListedNode], gpus_per_node: int) -> int:
    """Return the CPUs to ask for with each GPU: as many as each of these nodes has for one, up to a limit."""
    shares = [node.cpus // max(node.gpus, gpus_per_node) for node in nodes]
    smallest_share = min(shares, default=DEFAULT_CPUS_PER_GPU)
    return max(1, min(smallest_share, MAX_AUTO_CPUS_PER_GPU))


def _only_gpu_count(gpu_counts: Sequence[int], queue: Queue, site: Site) -> int:
    """Return the number of GPUs that the partition's nodes have. Raise UsageError if they differ, or have none."""
    if len(gpu_counts) == 1:
        return gpu_counts[0]
    if gpu_counts:
        nodes = f"nodes of {' and '.join(map(str, gpu_counts))} GPUs"
    else:
        nodes = f"no {site.gpu_type or 'GPU'} nodes"
    where = f"partition {site.partition}" if site.partition else "the default partition"
    raise UsageError(
        f"{queue.listing_program} shows {nodes} in {where}. Set cluster.partition or cluster.gpus_per_node."
    )


def group_into_jobs(drafts: Sequence[Spec], earlier: Sequence[Spec], *, resume: bool) -> list[list[Spec]]:
    """Split the planned launches into one job for each number of nodes, and return each job's launches.

    Each job also measures the baseline, which is the smallest count, since it runs on other nodes at another time. A
    resumed job does not. The launches get repeat numbers that go on from the study's `earlier` specs.
    """
    baselines: dict[str, Spec] = {}  # the smallest count, by setting
    for draft in sorted(drafts, key=lambda draft: draft.gpus):
        baselines.setdefault(draft.origin.setting, draft)
    groups = []
    for nodes in sorted({draft.place.nodes for draft in drafts}):
        group = [draft for draft in drafts if draft.place.nodes == nodes]
        groups.append(group if resume else _with_baselines(group, baselines))
    # They are numbered all together, so that no two jobs use one number, and then split up as before.
    launches = numbered([draft for group in groups for draft in group], earlier)
    jobs = []
    start = 0
    for group in groups:
        end = start + len(group)
        jobs.append(launches[start:end])
        start = end
    return jobs


def _with_baselines(job_specs: Sequence[Spec], baselines: dict[str, Spec]) -> list[Spec]:
    """Return a job's specs with the baseline added to each repeat: counts 8, 16, 8, 16 become 1, 8, 16, 1, 8, 16.

    `baselines` has the study's baseline for each combination of settings. A job on as few nodes has it already.
    """
    specs = []
    for spec in job_specs:
        baseline = baselines[spec.origin.setting]
        counts_in_job = [other.gpus for other in job_specs if other.origin.setting == spec.origin.setting]
        starts_a_repeat = spec.gpus == min(counts_in_job)
        if starts_a_repeat and baseline.place.nodes < spec.place.nodes:
            specs.append(baseline)
        specs.append(spec)
    return specs


def show_jobs(study_dir: Path, groups: Sequence[Sequence[Spec]], partition: Partition, *, dry_run: bool) -> None:
    """Print the jobs for these groups of launches, and the most GPU-hours that they can cost.

    A dry run also prints their batch scripts. Otherwise, raise UsageError if the scheduler would refuse any script.
    """
    if not groups:
        return
    total_gpu_hours = 0.0
    for files, group in zip(_free_folders(study_dir), groups, strict=False):
        size = _job_size(group, partition)
        held_gpus = _held_gpus_per_node(size, partition)
        gpu_hours = size.nodes * held_gpus * partition.site.time_limit_h
        total_gpu_hours += gpu_hours
        counts = ",".join(map(str, sorted({spec.gpus for spec in group})))
        launches = "launches" if len(group) > 1 else "launch"
        say(
            f"Job of {size.nodes} x {held_gpus} GPUs, for at most {partition.site.time} ({gpu_hours:,.1f} GPU-hours): "
            f"{len(group)} {launches} of gpus={counts}"
        )
        script = _script(files, group, partition)
        if dry_run:
            answers.get().file.write(script + "\n")
            continue
        try:
            partition.queue.check_script(script)
        except SchedulerError as error:
            raise UsageError(f"Nothing was submitted. {error}. {WAY_OUT}") from error
    total = f"At most {total_gpu_hours:,.1f} GPU-hours in all."
    if total_gpu_hours and groups[0][0].device == "cpu":
        total += " These are CPU ranks: cluster.gpu_flag=none asks for no GPUs."
    say(total)


def _held_gpus_per_node(size: JobSize, partition: Partition) -> int:
    """Return the GPUs on each node that a job keeps from other users, and so is charged for."""
    asked = 0 if partition.site.gpu_flag == "none" else size.gpus_per_node
    if partition.site.exclusive:
        return max(asked, partition.max_gpus)
    return asked


def submit_job(study_dir: Path, group: Sequence[Spec], partition: Partition) -> Job:
    """Store a job for these launches in a new folder of the study, submit it, and return it with its id."""
    files = _claim_folder(study_dir)
    # A launch's slot is an id by which its run is later matched to this job.
    launches = [spec.but(slot=uuid.uuid4().hex) for spec in group]
    job = Job(
        _job_name(files),
        launches,
        clusters=partition.queue.remote_cluster(partition.site),
        scheduler=registry.name_of(partition.queue),
    )
    script = _script(files, group, partition)
    save(files.job, job)
    write_atomically(files.script, script)
    # The batch script masks the secrets in the output of its set-up lines. It reads them from these variables.
    variables = {f"{secrets.PREFIX}KNOWN_{number}": secret for number, secret in enumerate(secrets.known_values())}
    secrets.pass_to_children(variables)
    try:
        job_id = partition.queue.submit(files.script)
    except SchedulerError as error:
        shutil.rmtree(files.folder)
        raise UsageError(f"{error}. To submit only the jobs that are missing, add resume=true.") from error
    job = dataclasses.replace(job, slurm_id=job_id)
    save(files.job, job)
    tell(f"Submitted job {job_id}. Log: {files.log}")
    return job


def _job_size(group: Sequence[Spec], partition: Partition) -> JobSize:
    """Return the hardware that a job needs for the largest of its launches."""
    ranks_per_node = max(spec.layout[0] for spec in group)
    if partition.site.exclusive:
        # The job holds the whole node anyway. Asking for all of it gives `auto` the same cores per GPU in every job.
        ranks_per_node = partition.gpus_per_node
    nodes = max(spec.place.nodes for spec in group)
    return JobSize(nodes, ranks_per_node, ranks_per_node * partition.cpus_per_gpu)


def _script(files: JobFiles, group: Sequence[Spec], partition: Partition) -> str:
    """Return the text of the batch script for a job of these launches."""
    header = partition.queue.script_header(partition.site, _job_size(group, partition), _job_name(files), files)
    return batch_script.render(header, partition.site, files, Path.cwd())


def _job_name(files: JobFiles) -> str:
    """Return the name that the scheduler shows for a job, which is made from the path of its folder."""
    return f"scaling-{digest(str(files.folder))[:8]}"


def _free_folders(study_dir: Path) -> Iterator[JobFiles]:
    """Yield the folders for a study's next jobs, numbered on from its last, without creating them."""
    taken = [int(path.name) for path in study_dir.glob("jobs/*") if path.name.isdecimal()]
    for number in itertools.count(max(taken, default=0) + 1):
        yield JobFiles(study_dir / "jobs" / f"{number:03d}")


def _claim_folder(study_dir: Path) -> JobFiles:
    """Create the folder of a study's next job, and return its files."""
    while True:
        files = next(_free_folders(study_dir))
        try:
            files.folder.mkdir(parents=True)
            return files
        except FileExistsError:  # another command took it just now
            continue
