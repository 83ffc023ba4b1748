"""SLURM's commands, as they are called from a login node. It needs no accounting database."""

import contextlib
import dataclasses
import os
import re
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from scaling.execution.schedulers.protocol import ListedNode, SchedulerError
from scaling.record import secrets
from scaling.record.jobs import Job, JobState

TIMEOUT_S = 120
# These say which cluster, and not which job.
KEPT_VARIABLES = ("SLURM_CONF", "SLURM_CLUSTERS", "SLURM_JWT", "SLURM_WORKING_CLUSTER")
ENDED_STATES = (
    *("BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL"),
    *("OUT_OF_MEMORY", "PREEMPTED", "REVOKED", "TIMEOUT"),
)


def on_compute_node() -> bool:
    """Return whether SLURM has started this process on one of a job's nodes."""
    return "SLURMD_NODENAME" in os.environ


def environment_outside_jobs() -> dict[str, str]:
    """Return this process's environment without SLURM's variables about the current job.

    A new job or step would take them as requests, and inherit the current job's nodes and tasks.
    """
    return {
        name: value
        for name, value in secrets.environment().items()
        if name.startswith(KEPT_VARIABLES) or not name.startswith(("SLURM_", "SLURMD_", "SRUN_"))
    }


def list_nodes(partition: str | None, gpu_type: str | None, clusters: str | None = None) -> list[ListedNode]:
    """Return the nodes of the named partitions, or else of the default one, without their reserved cores."""
    wanted = partition or os.environ.get("SBATCH_PARTITION")
    listing = _call(["sinfo", "--noheader", "--all", "--Node", "--format=%N|%P|%c|%G", *clusters_flag(clusters)])
    nodes = parse_nodes(listing, wanted, gpu_type)
    try:  # sinfo counts the reserved cores too, and only scontrol shows them.
        details = _call(["scontrol", *clusters_flag(clusters), "--all", "--oneliner", "show", "nodes"])
    except SchedulerError:
        return nodes
    cores = unreserved_cores(details)
    return [dataclasses.replace(node, cpus=cores.get(node.name, node.cpus)) for node in nodes]


def unreserved_cores(details: str) -> dict[str, int]:
    """Return the cores that a job can have on each node that reserves some, from scontrol's line for each node.

    They are whole cores, and not hardware threads. A site may give jobs one thread of each core, as LUMI does, and a
    job that asks for more CPUs than there are free cores then never starts.
    """
    cores = {}
    for line in details.splitlines():
        fields = dict(re.findall(r"\b(NodeName|CPUTot|CPUEfctv|ThreadsPerCore|CoreSpecCount|CPUSpecList)=(\S+)", line))
        with contextlib.suppress(KeyError, ValueError, ZeroDivisionError):
            threads_per_core = int(fields["ThreadsPerCore"])
            reserved_cpus = _reserved_cpus(fields)
            if reserved_cpus:
                cores[fields["NodeName"]] = (int(fields["CPUTot"]) - reserved_cpus) // threads_per_core
    return cores


def _reserved_cpus(fields: Mapping[str, str]) -> int:
    """Return the CPUs that a node keeps for its system, from the fields that scontrol shows for it."""
    if "CPUEfctv" in fields:  # since SLURM 22.05
        return int(fields["CPUTot"]) - int(fields["CPUEfctv"])
    if "CPUSpecList" not in fields:
        return int(fields.get("CoreSpecCount", 0)) * int(fields["ThreadsPerCore"])
    reserved = 0
    for span in fields["CPUSpecList"].split(","):  # such as 0-1,16
        first, _, last = span.partition("-")
        reserved += int(last or first) - int(first) + 1
    return reserved


def clusters_flag(clusters: str | None) -> list[str]:
    """Return the flag that sends one of SLURM's commands to the named cluster, or no flag for None."""
    return [f"--clusters={clusters}"] if clusters else []


def _own_cluster_flag() -> list[str]:
    """Return the flag that sends a command to the current job's cluster, or no flag where none is needed.

    After salloc --clusters, only srun finds the job by itself. On a compute node, every command does.
    """
    if on_compute_node():
        return []
    cluster, _, _ = os.environ.get("SLURM_WORKING_CLUSTER", "").partition(":")
    return clusters_flag(cluster)


def parse_nodes(listing: str, partition: str | None, gpu_type: str | None) -> list[ListedNode]:
    """Return the nodes of a partition from sinfo's lines of NAME|PARTITION|CPUS|RESOURCES.

    `partition` may name several, with commas. With None, it is the default one, which sinfo marks with a star.
    """
    nodes = {}
    for line in listing.splitlines():
        fields = line.strip().split("|")
        if len(fields) != 4:
            continue
        name, listed_partition, cpus, resources = fields
        if partition:
            is_wanted = listed_partition.rstrip("*") in partition.split(",")
        else:
            is_wanted = listed_partition.endswith("*")
        if is_wanted:
            digits = re.match(r"\d+", cpus)  # sinfo may add a sign, as in 32+
            nodes[name] = ListedNode(name, _count_gpus(resources, gpu_type), int(digits[0]) if digits else 1)
    return list(nodes.values())


def gpus_to_ask_per_node(job_id: str) -> int:
    """Return the GPUs that a step of this job must ask for on each node, or 0 if it need not ask.

    A step inherits its job's request, which suits one task per node only if it was made per node. After --gpus,
    --gpus-per-task or --exclusive alone, the step has to ask, for the least that any node has.
    """
    try:
        details = _call(["scontrol", *_own_cluster_flag(), "show", "job", "--details", job_id])
    except SchedulerError:
        return 0
    if re.search(r"^\s*TresPerNode=\S*gpu", details, re.MULTILINE):
        return 0  # The job asked per node, and the step inherits that.
    resources_by_node = re.findall(r"^\s*Nodes=.* GRES=(\S*)", details, re.MULTILINE)
    return min(map(_count_gpus, resources_by_node), default=0)


def _count_gpus(resources: str, gpu_type: str | None = None) -> int:
    """Count the GPUs of one type, or of any if it is None, in a list such as gpu:a100:4(S:0-1),gpu:2,shard:16."""
    without_sockets = re.sub(r"\(.*?\)", "", resources)
    # Find each item that reads gpu:TYPE:COUNT or gpu:COUNT. The second form gives an empty type.
    items = re.findall(r"(?:^|,)gpu:(?:([^:,]+):)?(\d+)(?=,|$)", without_sockets)
    return sum(int(count) for listed_type, count in items if gpu_type is None or listed_type == gpu_type)


def check_script(script: str, unset: Sequence[str]) -> None:
    """Raise SchedulerError if sbatch would refuse the script. It runs without the variables in `unset`."""
    _call(["sbatch", "--test-only"], script=script, unset=unset)


def submit(script: Path, unset: Sequence[str]) -> str:
    """Submit a batch script without the variables in `unset`, and return the job's id."""
    answer = _call(["sbatch", "--parsable", str(script)], unset=unset)
    match = re.search(r"^(?P<job_id>\d+)(;.*)?$", answer, re.MULTILINE)
    if not match:
        raise SchedulerError(
            f"sbatch answered {answer.strip()!r:.200}, and gave no job id. Look for the job with squeue."
        )
    return match["job_id"]


def job_states(jobs: Sequence[Job]) -> Mapping[str, JobState]:
    """Return each job's state by its name. Return no states where SLURM cannot be asked, as on a laptop."""
    names = ",".join(job.name for job in jobs)
    command = ["squeue", "--noheader", "--all", "--states=all", f"--name={names}", "--format=%i|%j|%T|%r"]
    clusters = {job.clusters for job in jobs}
    try:
        listing = "".join(_call([*command, *clusters_flag(cluster)]) for cluster in clusters)
    except SchedulerError:
        return {}
    return {job.name: _state_in(listing, job) for job in jobs}


def _state_in(listing: str, job: Job) -> JobState:
    """Return a job's state from the last of squeue's lines of ID|NAME|STATE|REASON that is about it."""
    for line in reversed(listing.splitlines()):
        fields = line.strip().split("|", 3)
        if len(fields) != 4:
            continue
        slurm_id, name, state, reason = fields
        id_matches = job.slurm_id in (None, slurm_id)  # A job has no id if its command died while submitting it.
        if name == job.name and id_matches:
            text = state.lower().replace("_", " ")
            if state == "PENDING" and reason != "None":
                text += f" ({reason})"
            return JobState(alive=state not in ENDED_STATES, text=text)
    return JobState(alive=False, text="no longer known to SLURM")


def is_exclusive(job_id: str) -> bool | None:
    """Return whether a job has its nodes to itself, or None if SLURM does not say."""
    # scontrol comes first: from 26.05 on, squeue's %h is NO for a job on shared nodes too.
    with contextlib.suppress(SchedulerError):
        details = _call(["scontrol", *_own_cluster_flag(), "show", "job", job_id])
        if match := re.search(r"\bExclusive=(\w+)", details):
            return match[1] in ("NODE", "TOPO")
    try:
        sharing = _call(["squeue", *_own_cluster_flag(), "--noheader", f"--jobs={job_id}", "--format=%h"]).strip()
    except SchedulerError:
        return None
    if not sharing:
        return None
    return sharing in ("NO", "EXCLUSIVE")


def _call(command: list[str], *, script: str = "", unset: Sequence[str] = ()) -> str:
    """Run one of SLURM's commands with `script` as its input, and return its output. Raise SchedulerError if it fails.

    It runs without the environment variables in `unset`.
    """
    # A user's SQUEUE_* and SINFO_* variables would filter what we are shown.
    environment = {
        name: value
        for name, value in environment_outside_jobs().items()
        if name not in unset and not name.startswith(("SQUEUE_", "SINFO_"))
    }
    try:
        done = subprocess.run(
            command, input=script, env=environment, capture_output=True, errors="replace", timeout=TIMEOUT_S
        )
    except FileNotFoundError as error:
        raise SchedulerError(f"There is no {command[0]} here") from error
    except subprocess.TimeoutExpired as error:
        raise SchedulerError(f"{command[0]} did not answer within {TIMEOUT_S} s") from error
    if done.returncode != 0:
        lines = [re.sub(r"^\w+: (error|fatal): ", "", line).rstrip(".") for line in done.stderr.strip().splitlines()]
        complaint = "; ".join(dict.fromkeys(lines))  # each line once
        raise SchedulerError(f"{command[0]} says: {complaint:.400}")
    return done.stdout
