"""The schedulers by name, and the questions that are put to all of them."""

from collections.abc import Sequence

from scaling.execution.schedulers.local import Local
from scaling.execution.schedulers.protocol import Allocation, ComputeNode, Queue, Scheduler
from scaling.execution.schedulers.slurm.scheduler import Slurm
from scaling.record.jobs import Job, JobState

# By the value of the key `cluster`. Under cluster=auto, they are asked in this order.
SCHEDULERS: dict[str, Scheduler] = {
    "local": Local(),
    "slurm": Slurm(),
}


def named_queue(cluster_name: str) -> Queue | None:
    """Return the queue that `cluster=NAME` always submits to. There is none for auto, local and manual."""
    scheduler = SCHEDULERS.get(cluster_name)
    return scheduler.queue if scheduler else None


def name_of(queue: Queue) -> str:
    """Return the name of the scheduler that a queue belongs to, such as "slurm"."""
    return next(name for name, registered in _queues().items() if registered is queue)


def installed_queue() -> Queue | None:
    """Return the first queue that this machine has the commands to submit to."""
    return next((queue for queue in _queues().values() if queue.is_installed()), None)


def current_allocation() -> Allocation | None:
    """Return the allocation that this process is in, whichever scheduler gave it."""
    for scheduler in SCHEDULERS.values():
        if allocation := scheduler.current_allocation():
            return allocation
    return None


def compute_node() -> ComputeNode | None:
    """Return the node that a scheduler has started this process on, or None on any other machine."""
    for scheduler in SCHEDULERS.values():
        if node := scheduler.compute_node():
            return node
    return None


def job_states(jobs: Sequence[Job]) -> dict[str, JobState]:
    """Return each job's state by its name, as the scheduler that it was submitted to reports it.

    A job is left out if its scheduler cannot be asked here, or is not one that we know.
    """
    states: dict[str, JobState] = {}
    for scheduler_name, queue in _queues().items():
        submitted_there = [job for job in jobs if job.scheduler == scheduler_name]
        if submitted_there:
            states.update(queue.job_states(submitted_there))
    return states


def _queues() -> dict[str, Queue]:
    """Return the queue of each scheduler that has one, by the scheduler's name."""
    return {name: scheduler.queue for name, scheduler in SCHEDULERS.items() if scheduler.queue}
