"""The SLURM allocation that this process is in, and how to start a task on each of its nodes."""

import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass

import psutil

from scaling.errors import UsageError
from scaling.execution.schedulers.slurm.commands import environment_outside_jobs, gpus_to_ask_per_node


@dataclass(frozen=True)
class Allocation:
    job_id: str
    nodes: int
    cpus_per_node: int  # the least that any of its nodes has
    needs_srun: bool  # false on the only node, so that it works inside a container too
    step_flags: tuple[str, ...] = ()  # that give a task its node's cores and GPUs

    def srun(self, nodes: int, names: Sequence[str] = ()) -> tuple[list[str], dict[str, str]]:
        """The command's start, and its environment. One task on each node takes all that the job has there."""
        if not shutil.which("srun"):
            raise UsageError(
                f"SLURM job {self.job_id} has {self.nodes} node(s), and there is no srun here to reach them, as inside "
                "a container. Run outside the container, or use this node alone with cluster=local."
            )
        flags = [f"--nodes={nodes}", f"--ntasks={nodes}", "--ntasks-per-node=1", "--export=ALL", "--input=all"]
        flags += [*self.step_flags, "--cpu-bind=none", "--kill-on-bad-exit=0", "--wait=0"]
        flags += [f"--nodelist={','.join(names)}"] if names else []
        # srun would read the job's own variables, such as --gpus-per-task, as requests. It may overlap the step that
        # holds an interactive shell.
        environment = environment_outside_jobs() | {"SLURM_JOB_ID": self.job_id, "SLURM_OVERLAP": "1"}
        return ["srun", *flags], environment


def current_allocation() -> Allocation | None:
    if not (job_id := os.environ.get("SLURM_JOB_ID")):
        return None
    # Under srun --pty bash, only the first task keeps its shell.
    typed_once = "SLURM_PTY_PORT" in os.environ and "slurmstepd" not in psutil.Process(os.getppid()).name()
    if (tasks := int(os.environ.get("SLURM_STEP_NUM_TASKS", 1))) > 1 and not typed_once:
        raise UsageError(
            f"srun started {tasks} copies of this command, and each would run the whole study. Leave srun out: it "
            "starts its own ranks on every node."
        )
    nodes = int(os.environ.get("SLURM_JOB_NUM_NODES", 1))
    cpus = re.findall(r"(?:^|,)(\d+)", os.environ.get("SLURM_JOB_CPUS_PER_NODE", ""))  # as in 32(x2),16
    least_cpus = min(map(int, cpus), default=int(os.environ.get("SLURM_CPUS_ON_NODE", 1)))
    if nodes == 1 and on_compute_node():
        return Allocation(job_id, nodes, least_cpus, needs_srun=False)
    # A job that takes one thread of each core is still counted both. Given no number, a step takes all that it may.
    one_thread = "SLURM_THREADS_PER_CORE" in os.environ or os.environ.get("SLURM_HINT") == "nomultithread"
    flags = [] if one_thread else [f"--cpus-per-task={least_cpus}"]
    if gpus := gpus_to_ask_per_node(job_id):
        flags.append(f"--gres=gpu:{gpus}")
    return Allocation(job_id, nodes, least_cpus, needs_srun=True, step_flags=tuple(flags))


def on_compute_node() -> bool:
    return "SLURMD_NODENAME" in os.environ
