"""The SLURM allocation that this process is in, and how to start a task on each of its nodes."""

import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass

import psutil

from scaling.errors import UsageError
from scaling.execution.schedulers.local import local_starter
from scaling.execution.schedulers.protocol import Starter
from scaling.execution.schedulers.slurm import commands


@dataclass(frozen=True)
class SlurmAllocation:
    """The nodes of a running SLURM job."""

    job_id: str
    nodes: int
    cpus_per_node: int  # the least that any of its nodes has
    needs_srun: bool  # false on the only node, so that it works inside a container too
    step_flags: tuple[str, ...] = ()  # that give a task its node's cores and GPUs
    scheduler_title: str = "SLURM"

    def is_exclusive(self) -> bool | None:
        """Return whether no other job shares the nodes, or None if SLURM does not say."""
        return commands.is_exclusive(self.job_id)

    def starter(self, nodes: int, names: Sequence[str] = ()) -> Starter:
        """Return the srun command that starts one task on each node, with all the cores and GPUs of the job there."""
        if not self.needs_srun:
            return local_starter()
        if not shutil.which("srun"):
            raise UsageError(
                f"SLURM job {self.job_id} has {self.nodes} node(s), and there is no srun here to reach them, as inside "
                "a container. Run outside the container, or use this node alone with cluster=local."
            )
        flags = [
            f"--nodes={nodes}",
            f"--ntasks={nodes}",
            "--ntasks-per-node=1",
            "--export=ALL",
            "--input=all",  # Every task gets our standard input, through which we end it.
            *self.step_flags,
            "--cpu-bind=none",
            "--kill-on-bad-exit=0",  # A task that fails does not end the others.
            "--wait=0",  # Nor does one that exits early.
        ]
        if names:
            flags.append(f"--nodelist={','.join(names)}")
        # srun would read the job's own variables, such as --gpus-per-task, as requests, so they are left out.
        # SLURM_OVERLAP lets this step share its CPUs with the step of an interactive shell.
        environment = commands.environment_outside_jobs() | {"SLURM_JOB_ID": self.job_id, "SLURM_OVERLAP": "1"}
        return Starter(["srun", *flags], environment, error_prefixes=("srun:", "slurmstepd:"))


def current_allocation() -> SlurmAllocation | None:
    """Return the SLURM job that this process is in, as its environment describes it, or None outside any job."""
    job_id = os.environ.get("SLURM_JOB_ID")
    if not job_id:
        return None
    _refuse_several_copies()
    nodes = int(os.environ.get("SLURM_JOB_NUM_NODES", 1))
    cpus = _min_cpus_per_node()
    is_on_only_node = nodes == 1 and commands.on_compute_node()
    if is_on_only_node:
        return SlurmAllocation(job_id, nodes, cpus, needs_srun=False)
    return SlurmAllocation(job_id, nodes, cpus, needs_srun=True, step_flags=_step_flags(job_id, cpus))


def allotted_gpus() -> int:
    """Return the number of GPUs that SLURM has given to the job on this node, or 0 outside a job."""
    if "SLURM_GPUS_ON_NODE" in os.environ:
        return int(os.environ["SLURM_GPUS_ON_NODE"])
    indices = os.environ.get("SLURM_STEP_GPUS") or os.environ.get("SLURM_JOB_GPUS")  # before SLURM 21.08
    return len(indices.split(",")) if indices else 0


def _refuse_several_copies() -> None:
    """Raise UsageError if srun has started this command more than once."""
    tasks = int(os.environ.get("SLURM_STEP_NUM_TASKS", 1))
    # Under srun --pty bash, only the first task keeps its shell, so what is typed there runs once.
    is_typed_in_shell = "SLURM_PTY_PORT" in os.environ and "slurmstepd" not in psutil.Process(os.getppid()).name()
    if tasks > 1 and not is_typed_in_shell:
        raise UsageError(
            f"srun started {tasks} copies of this command, and each would run the whole study. Leave srun out: it "
            "starts its own ranks on every node."
        )


def _min_cpus_per_node() -> int:
    """Return the smallest number of CPUs that the current job has on any of its nodes."""
    listing = os.environ.get("SLURM_JOB_CPUS_PER_NODE", "")
    # "32(x2),16" means two nodes of 32 CPUs and one of 16. Take the number that each item starts with.
    counts = [int(count) for count in re.findall(r"(?:^|,)(\d+)", listing)]
    return min(counts, default=int(os.environ.get("SLURM_CPUS_ON_NODE", 1)))


def _step_flags(job_id: str, cpus: int) -> tuple[str, ...]:
    """Return the flags of srun that give a node's single task all of the job's cores and GPUs there."""
    flags = []
    # If a job uses one hardware thread of each core, `cpus` still counts both, and a step could not have so many.
    # So it then asks for no number, which gives it all that it may have.
    one_thread_per_core = "SLURM_THREADS_PER_CORE" in os.environ or os.environ.get("SLURM_HINT") == "nomultithread"
    if not one_thread_per_core:
        flags.append(f"--cpus-per-task={cpus}")
    if gpus := commands.gpus_to_ask_per_node(job_id):
        flags.append(f"--gres=gpu:{gpus}")
    return tuple(flags)
