"""SLURM's commands, as they are called from a login node. It needs no accounting database."""

import contextlib
import os
import re
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from scaling.errors import UsageError
from scaling.record import secrets
from scaling.record.jobs import Job, JobState

TIMEOUT_S = 120
# These say which cluster, and not which job.
KEPT_VARIABLES = ("SLURM_CONF", "SLURM_CLUSTERS", "SLURM_JWT", "SLURM_WORKING_CLUSTER")
ENDED_STATES = (
    *("BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL"),
    *("OUT_OF_MEMORY", "PREEMPTED", "REVOKED", "TIMEOUT"),
)


class SlurmError(UsageError):
    """A command is missing, or SLURM refused."""


@dataclass(frozen=True)
class Node:
    name: str
    gpus: int
    cpus: int


def is_installed() -> bool:
    return shutil.which("sbatch") is not None


def environment_outside_jobs() -> dict[str, str]:
    """A job that is submitted from inside another would inherit its shape."""
    return {
        name: value
        for name, value in secrets.environment().items()
        if name.startswith(KEPT_VARIABLES) or not name.startswith(("SLURM_", "SLURMD_", "SRUN_"))
    }


def nodes_of(partition: str | None, gpu_type: str | None, clusters: str | None = None) -> list[Node]:
    """Of the named partitions, or else the default one."""
    wanted = partition or os.environ.get("SBATCH_PARTITION")
    listing = _call(["sinfo", "--noheader", "--all", "--Node", "--format=%N|%P|%c|%G", *clusters_flag(clusters)])
    return parse_nodes(listing, wanted, gpu_type)


def clusters_flag(clusters: str | None) -> list[str]:
    """sbatch's own choice of a cluster does not reach the other commands."""
    return [f"--clusters={clusters}"] if clusters else []


def _own_cluster() -> list[str]:
    """After salloc --clusters, only srun finds the job by itself. On a compute node, every command does."""
    name = os.environ.get("SLURM_WORKING_CLUSTER", "").partition(":")[0]
    return [] if "SLURMD_NODENAME" in os.environ else clusters_flag(name)


def parse_nodes(listing: str, partition: str | None, gpu_type: str | None) -> list[Node]:
    nodes = {}
    for row in (line.strip().split("|") for line in listing.splitlines()):
        if len(row) == 4 and (row[1].rstrip("*") in partition.split(",") if partition else row[1].endswith("*")):
            cpus = re.match(r"\d+", row[2])
            nodes[row[0]] = Node(row[0], _count_gpus(row[3], gpu_type), int(cpus[0]) if cpus else 1)
    return list(nodes.values())


def gpus_to_ask_per_node(job_id: str) -> int:
    """A step inherits its job's request, which suits one task per node only if it was made per node. After --gpus,
    --gpus-per-task or --exclusive alone, the step has to ask: for the least that any node has. Otherwise 0.
    """
    try:
        details = _call(["scontrol", *_own_cluster(), "show", "job", "--details", job_id])
    except SlurmError:
        return 0
    if re.search(r"^\s*TresPerNode=\S*gpu", details, re.MULTILINE):
        return 0
    return min(map(_count_gpus, re.findall(r"^\s*Nodes=.* GRES=(\S*)", details, re.MULTILINE)), default=0)


def _count_gpus(resources: str, gpu_type: str | None = None) -> int:
    """As in gpu:a100:4(S:0-1),gpu:2,shard:16."""
    kinds = re.findall(r"(?:^|,)gpu:(?:([^:,]+):)?(\d+)(?=,|$)", re.sub(r"\(.*?\)", "", resources))
    return sum(int(count) for kind, count in kinds if gpu_type in (None, kind))


def check_script(script: str, unset: Sequence[str]) -> None:
    _call(["sbatch", "--test-only"], script=script, unset=unset)


def submit(script: Path, unset: Sequence[str]) -> str:
    """Returns the job's id."""
    answer = _call(["sbatch", "--parsable", str(script)], unset=unset)
    if not (found := re.search(r"^(\d+)(;.*)?$", answer, re.MULTILINE)):
        raise SlurmError(f"sbatch answered {answer.strip()!r:.200}, and gave no job id. Look for the job with squeue.")
    return found[1]


def job_states(jobs: Sequence[Job]) -> Mapping[str, JobState]:
    """Empty where SLURM cannot be asked, as on a laptop."""
    names = ",".join(job.name for job in jobs)
    command = ["squeue", "--noheader", "--all", "--states=all", f"--name={names}", "--format=%i|%j|%T|%r"]
    try:
        listing = "".join(_call([*command, *clusters_flag(clusters)]) for clusters in {job.clusters for job in jobs})
    except SlurmError:
        return {}
    rows = [row for row in (line.strip().split("|", 3) for line in listing.splitlines()) if len(row) == 4]
    states = {job.name: JobState(False, "no longer known to SLURM") for job in jobs}
    for job in jobs:
        for slurm_id, name, state, reason in rows:
            if name == job.name and job.slurm_id in (None, slurm_id):
                why = f" ({reason})" if state == "PENDING" and reason != "None" else ""
                states[job.name] = JobState(state not in ENDED_STATES, state.lower().replace("_", " ") + why)
    return states


def is_exclusive(job_id: str) -> bool | None:
    with contextlib.suppress(SlurmError):  # from 26.05 on, squeue's %h is NO for a job on shared nodes too
        if found := re.search(r"\bExclusive=(\w+)", _call(["scontrol", *_own_cluster(), "show", "job", job_id])):
            return found[1] in ("NODE", "TOPO")
    try:
        sharing = _call(["squeue", *_own_cluster(), "--noheader", f"--jobs={job_id}", "--format=%h"]).strip()
    except SlurmError:
        return None
    return sharing in ("NO", "EXCLUSIVE") if sharing else None


def _call(command: list[str], *, script: str = "", unset: Sequence[str] = ()) -> str:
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
        raise SlurmError(f"There is no {command[0]} here") from error
    except subprocess.TimeoutExpired as error:
        raise SlurmError(f"{command[0]} did not answer within {TIMEOUT_S} s") from error
    if done.returncode != 0:
        lines = [re.sub(r"^\w+: (error|fatal): ", "", line).rstrip(".") for line in done.stderr.strip().splitlines()]
        raise SlurmError(f"{command[0]} says: {'; '.join(dict.fromkeys(lines)):.400}")
    return done.stdout
