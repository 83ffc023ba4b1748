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


def installed_queue() -> Queue | None:
    """Return the first queue that this machine has the commands to submit to."""
    return next((queue for queue in _queues() if queue.is_installed()), None)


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
    """Return each job's state by its name, without the jobs that no scheduler can be asked about.

    A stored job does not name its scheduler. So all are asked, and one that calls the job alive is believed.
    """
    states: dict[str, JobState] = {}
    for queue in _queues():
        for name, state in queue.job_states(jobs).items():
            if state.alive or name not in states:
                states[name] = state
    return states


def _queues() -> list[Queue]:
    return [scheduler.queue for scheduler in SCHEDULERS.values() if scheduler.queue]
