"""From a login node: a job for each number of nodes, checked with SLURM before any is submitted."""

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
from scaling.execution.place import Place
from scaling.execution.schedulers.slurm import batch_script
from scaling.execution.schedulers.slurm import commands as slurm
from scaling.execution.schedulers.slurm.batch_script import JobSize, Site
from scaling.record import secrets
from scaling.record.jobs import Job, JobFiles
from scaling.record.serial import digest, save, write_atomically
from scaling.record.spec import Spec
from scaling.record.work import numbered

USUAL_GPUS_PER_NODE = 8  # only for a dry run away from the cluster
USUAL_CPUS_PER_GPU = 4
MOST_CPUS_PER_GPU_UNASKED = 8
RUN_HERE = "To run on this machine, use cluster=local, with device=cpu if it has no GPU."
WAY_OUT = f"Check the cluster keys, such as cluster.cpus_per_gpu; dry_run=true shows the script. {RUN_HERE}"


@dataclass(frozen=True)
class Partition:
    site: Site
    gpus_per_node: int
    cpus_per_gpu: int
    nodes: int | None  # that are large enough, where SLURM says
    most_gpus: int = 0  # on a node. An exclusive job is given them all, whatever it asks for


def check_model(login_node: Place, site: Site) -> None:
    """An import that fails here may work in the job, which has GPUs and the site's set-up lines, and checks again."""
    machine = login_node.machines[0]
    if machine.import_error and (site.setup or re.search("CUDA|NVIDIA", machine.import_error)):
        warn(f"On this login node, the model cannot be imported ({machine.import_error}). The job will try again.")
    else:
        login_node.check()


def look_at_partition(site: Site, *, dry_run: bool) -> Partition:
    try:
        nodes = slurm.nodes_of(site.partition, site.gpu_type, site.clusters)
    except slurm.SlurmError as error:
        if not site.gpus_per_node and not dry_run:
            raise UsageError(f"{error}. Submit from a cluster's login node. {RUN_HERE}") from error
        if not site.gpus_per_node:
            warn(f"{error}, so this takes a node to have {USUAL_GPUS_PER_NODE} GPUs. Set cluster.gpus_per_node.")
        return Partition(site, site.gpus_per_node or USUAL_GPUS_PER_NODE, site.cpus_per_gpu or USUAL_CPUS_PER_GPU, None)
    sizes = sorted({node.gpus for node in nodes} - {0})
    if not site.gpus_per_node and len(sizes) != 1:
        has = f"nodes of {' and '.join(map(str, sizes))} GPUs" if sizes else f"no {site.gpu_type or 'GPU'} nodes"
        where = f"partition {site.partition}" if site.partition else "the default partition"
        raise UsageError(f"sinfo shows {has} in {where}. Set cluster.partition or cluster.gpus_per_node.")
    gpus_per_node = site.gpus_per_node or sizes[0]
    # Some sites route a job to a partition themselves, or don't list their GPUs: then SLURM alone can judge.
    fit = [node for node in nodes if node.gpus >= gpus_per_node or site.gpu_flag == "none"]
    if sizes and not fit:
        raise UsageError(f"cluster.gpus_per_node={gpus_per_node}, but the largest node has {sizes[-1]}. Use that.")
    cpus = min((node.cpus // max(node.gpus, gpus_per_node) for node in fit), default=USUAL_CPUS_PER_GPU)
    cpus_per_gpu = site.cpus_per_gpu or max(1, min(cpus, MOST_CPUS_PER_GPU_UNASKED))
    return Partition(site, gpus_per_node, cpus_per_gpu, len(fit) or None, max(sizes, default=0))


def group_into_jobs(drafts: Sequence[Spec], earlier: Sequence[Spec], *, resume: bool) -> list[list[Spec]]:
    """Each job measures the baseline again, in turns with its own counts, since it has other nodes at another time."""
    baselines: dict[str, Spec] = {}
    for draft in sorted(drafts, key=lambda draft: draft.gpus):
        baselines.setdefault(draft.origin.setting, draft)
    groups = []
    for nodes in sorted({draft.place.nodes for draft in drafts}):
        own = [draft for draft in drafts if draft.place.nodes == nodes]
        group = []
        for draft in own:
            baseline = baselines[draft.origin.setting]
            opens_a_turn = draft.gpus == min(
                other.gpus for other in own if other.origin.setting == draft.origin.setting
            )
            group += [baseline, draft] if opens_a_turn and baseline.place.nodes < nodes and not resume else [draft]
        groups.append(group)
    launches = iter(numbered([draft for group in groups for draft in group], earlier))
    return [list(itertools.islice(launches, len(group))) for group in groups]


def show_jobs(study_dir: Path, groups: Sequence[Sequence[Spec]], partition: Partition, *, dry_run: bool) -> None:
    """Prints the jobs and the most that they can cost. A dry run prints their scripts, and any other tests them."""
    site, total = partition.site, 0.0
    for files, group in zip(_free_folders(study_dir), groups, strict=False):
        size = _size(group, partition)
        held = 0 if site.gpu_flag == "none" else size.gpus_per_node
        held = max(held, partition.most_gpus) if site.exclusive else held
        total += (gpu_hours := size.nodes * held * (batch_script.hours(site.time) or 0))
        counts = ",".join(map(str, sorted({spec.gpus for spec in group})))
        say(
            f"Job of {size.nodes} x {held} GPUs, for at most {site.time} ({gpu_hours:,.1f} GPU-hours): "
            f"{len(group)} launch{'es' * (len(group) > 1)} of gpus={counts}"
        )
        script = _script(files, group, partition)
        if dry_run:
            answers.get().file.write(script + "\n")
            continue
        try:
            slurm.check_script(script, batch_script.overruling_variables(script))
        except slurm.SlurmError as error:
            raise UsageError(f"Nothing was submitted. {error}. {WAY_OUT}") from error
    if groups:
        on_cpu = " These are CPU ranks: cluster.gpu_flag=none asks for no GPUs." * (groups[0][0].device == "cpu")
        say(f"At most {total:,.1f} GPU-hours in all.{on_cpu if total else ''}")


def submit_job(study_dir: Path, group: Sequence[Spec], partition: Partition) -> Job:
    files = _claim_folder(study_dir)
    launches = [spec.but(slot=uuid.uuid4().hex) for spec in group]
    job, script = Job(_name(files), launches, clusters=partition.site.clusters), _script(files, group, partition)
    save(files.job, job)
    write_atomically(files.script, script)
    # Under these names, the script takes them out of its set-up lines' output.
    secrets.hand_on({f"{secrets.PREFIX}KNOWN_{number}": secret for number, secret in enumerate(secrets.known())})
    try:
        job = dataclasses.replace(job, slurm_id=slurm.submit(files.script, batch_script.overruling_variables(script)))
    except slurm.SlurmError as error:
        shutil.rmtree(files.folder)
        raise UsageError(f"{error}. To submit only the jobs that are missing, add resume=true.") from error
    save(files.job, job)
    tell(f"Submitted job {job.slurm_id}. Log: {files.log}")
    return job


def _size(group: Sequence[Spec], partition: Partition) -> JobSize:
    # An exclusive job holds the whole node anyway, and each job then settles `auto` from the same cores per GPU.
    ranks = partition.gpus_per_node if partition.site.exclusive else max(spec.layout[0] for spec in group)
    return JobSize(max(spec.place.nodes for spec in group), ranks, ranks * partition.cpus_per_gpu)


def _script(files: JobFiles, group: Sequence[Spec], partition: Partition) -> str:
    return batch_script.render(partition.site, _size(group, partition), _name(files), files, Path.cwd())


def _name(files: JobFiles) -> str:
    return f"scaling-{digest(str(files.folder))[:8]}"


def _free_folders(study_dir: Path) -> Iterator[JobFiles]:
    taken = [int(path.name) for path in study_dir.glob("jobs/*") if path.name.isdecimal()]
    return (JobFiles(study_dir / "jobs" / f"{number:03d}") for number in itertools.count(max(taken, default=0) + 1))


def _claim_folder(study_dir: Path) -> JobFiles:
    while True:
        files = next(_free_folders(study_dir))
        try:
            files.folder.mkdir(parents=True)
            return files
        except FileExistsError:  # another command took it just now
            continue
