"""What a scheduler must do. All other code reaches a scheduler through these types."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from scaling.errors import UsageError
from scaling.execution.schedulers.site import Site
from scaling.record.jobs import Job, JobFiles, JobState
from scaling.record.runtime import Runtime


class SchedulerError(UsageError):
    """One of a scheduler's commands is missing, or the scheduler refused."""


@dataclass(frozen=True)
class ListedNode:
    """A node that jobs can be given, as the scheduler lists it."""

    name: str
    gpus: int
    cpus: int


@dataclass(frozen=True)
class ComputeNode:
    """The node that a scheduler has started this process on."""

    name: str
    index: int | None  # of this task, among those that run the same command, from 0
    allotted_gpus: int = 0  # that the job was given on this node, whether or not CUDA finds them
    local_index: int | None = None  # of this task, among those on this node


@dataclass(frozen=True)
class JobSize:
    """The hardware that a job asks for."""

    nodes: int
    gpus_per_node: int
    cpus_per_node: int


@dataclass(frozen=True)
class Step:
    """The tasks that are to run one command in an allocation: one on each node, or one for each rank."""

    nodes: int
    names: Sequence[str] = ()  # of those nodes, where it matters which they are
    runtime: Runtime = field(default_factory=Runtime)
    ranks_per_node: Sequence[int] = ()  # set for one task a rank
    slots_per_node: int = 1  # the ranks that a full node has, each of which gets an equal share of its cores


@dataclass(frozen=True)
class Starter:
    """How to start a step's tasks. It must pass standard input on to every task."""

    prefix: list[str]  # goes before the command. With none, the command runs on this machine
    environment: dict[str, str]
    error_prefixes: tuple[str, ...] = ()  # which tell the starter's own errors from the command's


class Allocation(Protocol):
    """The nodes of a job that is running."""

    @property
    def scheduler_title(self) -> str:
        """Return the scheduler's name for messages."""

    @property
    def job_id(self) -> str: ...

    @property
    def nodes(self) -> int: ...

    @property
    def cpus_per_node(self) -> int:
        """Return the smallest number of CPUs that the job has on any of its nodes."""

    def is_exclusive(self) -> bool | None:
        """Return whether no other job shares the nodes, or None if the scheduler does not say."""

    def starter(self, step: Step) -> Starter:
        """Return how to start a step's tasks on the job's nodes."""


class Queue(Protocol):
    """Where batch jobs are submitted from a login node. A method that the scheduler refuses raises SchedulerError."""

    title: str  # the scheduler's name for messages
    submit_program: str  # such as sbatch
    listing_program: str  # that lists the nodes, such as sinfo

    def is_installed(self) -> bool:
        """Return whether this machine has the commands to submit a job."""

    def tips(self) -> list[str]:
        """Return the notes that `doctor` shows on a login node."""

    def list_nodes(self, site: Site) -> list[ListedNode]:
        """Return the nodes that a job with these settings may be given."""

    def remote_cluster(self, site: Site) -> str | None:
        """Return the cluster that the jobs go to, or None for the login node's own."""

    def script_header(self, site: Site, size: JobSize, name: str, files: JobFiles) -> list[str]:
        """Return the lines of a batch script that ask for the nodes, and send the output to `files.log`."""

    def check_script(self, script: str) -> None:
        """Raise SchedulerError if the scheduler would refuse this batch script. Submit nothing."""

    def submit(self, script_path: Path) -> str:
        """Submit a batch script, and return the job's id."""

    def job_states(self, jobs: Sequence[Job]) -> Mapping[str, JobState]:
        """Return each job's state by its name. Return no states, and raise nothing, if the scheduler cannot say."""

    def watch_command(self, jobs: Sequence[Job]) -> str:
        """Return the shell command with which a user can watch these jobs."""

    def cancel_command(self, jobs: Sequence[Job]) -> str:
        """Return the shell command with which a user can cancel these jobs."""


class Scheduler(Protocol):
    """A source of nodes to launch on."""

    @property
    def queue(self) -> Queue | None:
        """Return the queue for batch jobs, or None if launches start at once."""

    def current_allocation(self) -> Allocation | None:
        """Return the allocation that this process is in, if this scheduler has given it one."""

    def compute_node(self) -> ComputeNode | None:
        """Return the node that this process runs on, if this scheduler has started it there."""
