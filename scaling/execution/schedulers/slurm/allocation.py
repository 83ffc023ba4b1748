"""The SLURM allocation that this process is in, and how to start tasks on its nodes."""

import functools
import os
import re
import shutil
from dataclasses import dataclass

from scaling.errors import UsageError
from scaling.execution import proc
from scaling.execution.schedulers.local import local_starter
from scaling.execution.schedulers.protocol import Starter, Step
from scaling.execution.schedulers.slurm import commands

CORE_FLAGS = ("--cpu-bind", "--cpus-per-task")


@dataclass(frozen=True)
class SlurmAllocation:
    """The nodes of a running SLURM job."""

    job_id: str
    nodes: int
    cpus_per_node: int  # the least that any of its nodes has
    needs_srun: bool  # false on the only node, so that it works inside a container too
    scheduler_title: str = "SLURM"

    def is_exclusive(self) -> bool | None:
        """Return whether no other job shares the nodes, or None if SLURM does not say."""
        return commands.is_exclusive(self.job_id)

    def starter(self, step: Step) -> Starter:
        """Return the srun command that starts a step's tasks, each of which sees all the job's GPUs on its node."""
        if not (self.needs_srun or step.runtime.srun_flags or step.ranks_per_node):
            return local_starter()
        if not shutil.which("srun"):
            raise UsageError(
                f"SLURM job {self.job_id} has {self.nodes} node(s), and there is no srun here to reach them, as inside "
                "a container. Run outside it and give it as cluster.wrapper, or use this node alone with cluster=local."
            )
        flags = [
            *_placement_flags(step),
            "--export=ALL",
            "--input=all",  # Every task gets our standard input, through which we end it.
            *self._core_flags(step),
            *self._gpu_flags,
            "--cpu-bind=none",
            "--kill-on-bad-exit=0",  # A task that fails does not end the others.
            "--wait=0",  # Nor does one that exits early.
            *_users_flags(step),  # They come last, and so overrule ours.
        ]
        # srun would read the job's own variables, such as --gpus-per-task, as requests, so they are left out.
        # SLURM_OVERLAP lets this step share its CPUs with the step of an interactive shell.
        environment = commands.environment_outside_jobs() | {"SLURM_JOB_ID": self.job_id, "SLURM_OVERLAP": "1"}
        return Starter(["srun", *flags], environment, error_prefixes=("srun:", "slurmstepd:"))

    def _core_flags(self, step: Step) -> list[str]:
        """Return the flags of srun that give a node's single task all of the job's cores, and a rank's its share."""
        # If a job uses one hardware thread of each core, its count still has both, and a step could not have so many.
        # So the step then asks for no number, which gives it all that it may have.
        if "SLURM_THREADS_PER_CORE" in os.environ or os.environ.get("SLURM_HINT") == "nomultithread":
            return []
        cpus = self.cpus_per_node // step.slots_per_node
        return [f"--cpus-per-task={cpus}"] if cpus else ["--overcommit"]

    @functools.cached_property
    def _gpu_flags(self) -> list[str]:
        """Return the flags of srun that give a step all of the job's GPUs on each node."""
        gpus = commands.gpus_to_ask_per_node(self.job_id)
        return [f"--gres=gpu:{gpus}"] if gpus else []


def current_allocation() -> SlurmAllocation | None:
    """Return the SLURM job that this process is in, as its environment describes it, or None outside any job."""
    job_id = os.environ.get("SLURM_JOB_ID")
    if not job_id:
        return None
    _refuse_several_copies()
    nodes = int(os.environ.get("SLURM_JOB_NUM_NODES", 1))
    is_on_only_node = nodes == 1 and commands.on_compute_node()
    return SlurmAllocation(job_id, nodes, _min_cpus_per_node(), needs_srun=not is_on_only_node)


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
    parent = proc.status_of(os.getppid())
    is_typed_in_shell = "SLURM_PTY_PORT" in os.environ and parent and "slurmstepd" not in parent.name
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


def _placement_flags(step: Step) -> list[str]:
    """Return the flags of srun that put a step's tasks on its nodes, and number them node by node."""
    tasks_per_node = step.ranks_per_node or [1] * step.nodes
    flags = [f"--nodes={step.nodes}", f"--ntasks={sum(tasks_per_node)}"]
    if len(set(tasks_per_node)) > 1:  # srun would spread the tasks evenly, unless it is given the node of each.
        node_of_task = [name for name, tasks in zip(step.names, tasks_per_node, strict=True) for _ in range(tasks)]
        return [*flags, "--distribution=arbitrary", f"--nodelist={','.join(node_of_task)}"]
    flags.append(f"--ntasks-per-node={tasks_per_node[0]}")
    if step.ranks_per_node:
        flags.append("--distribution=block")
    if step.names:
        flags.append(f"--nodelist={','.join(step.names)}")
    return flags


def _users_flags(step: Step) -> list[str]:
    """Return those of `cluster.srun_flags` that apply to a step.

    Under cluster.launcher=srun, they may give each task one rank's cores. The probe must still see all of a node's.
    """
    is_probe_for_ranks = step.runtime.is_task_per_rank and not step.ranks_per_node
    if not is_probe_for_ranks:
        return step.runtime.srun_flags
    return [flag for flag in step.runtime.srun_flags if not flag.startswith(CORE_FLAGS)]
