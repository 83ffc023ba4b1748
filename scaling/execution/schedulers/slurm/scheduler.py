"""`cluster=slurm`: SLURM behind the schedulers' protocol."""

import os
import re
import shlex
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from scaling.execution.schedulers.protocol import ComputeNode, JobSize, ListedNode
from scaling.execution.schedulers.site import Site
from scaling.execution.schedulers.slurm import allocation, commands, directives
from scaling.paths import shipped
from scaling.record.jobs import Job, JobFiles, JobState


class SlurmQueue:
    """SLURM as it is seen from a login node. `protocol.Queue` describes the methods."""

    title = "SLURM"
    submit_program = "sbatch"
    listing_program = "sinfo"

    def is_installed(self) -> bool:
        """Return whether this machine has sbatch."""
        return shutil.which(self.submit_program) is not None

    def tips(self) -> list[str]:
        """Return the notes that `doctor` shows on a login node."""
        return [
            "this checked one machine. To check compute nodes, run it inside salloc.",
            f"a batch script to submit by hand is at {shipped('launch') / 'study.sbatch'}",
        ]

    def list_nodes(self, site: Site) -> list[ListedNode]:
        """Return the nodes of the site's partition, as sinfo lists them."""
        return commands.list_nodes(site.partition, site.gpu_type, self.remote_cluster(site))

    def remote_cluster(self, site: Site) -> str | None:
        """Return the cluster that sbatch is told to submit to, by its variable or else by a flag, if any."""
        if os.environ.get("SBATCH_CLUSTERS"):
            return os.environ["SBATCH_CLUSTERS"]
        for flag in site.extra_flags:
            if re.match("--clusters?=", flag):
                return flag.partition("=")[2]
        return None

    def script_header(self, site: Site, size: JobSize, name: str, files: JobFiles) -> list[str]:
        """Return the #SBATCH lines of a job of this size and name."""
        return directives.sbatch_lines(site, size, name, files)

    def check_script(self, script: str) -> None:
        """Raise SchedulerError if sbatch would refuse this batch script. Submit nothing."""
        commands.check_script(script, unset=directives.overruling_variables(script))

    def submit(self, script_path: Path) -> str:
        """Submit a batch script, and return the job's id."""
        script = script_path.read_text(errors="replace")
        return commands.submit(script_path, unset=directives.overruling_variables(script))

    def job_states(self, jobs: Sequence[Job]) -> Mapping[str, JobState]:
        """Return each job's state by its name, or no states if squeue does not answer."""
        return commands.job_states(jobs)

    def watch_command(self, jobs: Sequence[Job]) -> str:
        """Return the squeue command that shows these jobs, which are all on one cluster."""
        squeue = shlex.join(["squeue", *commands.clusters_flag(jobs[0].clusters)])
        job_ids = ",".join(str(job.slurm_id) for job in jobs)
        return f"{squeue} --jobs={job_ids}"

    def cancel_command(self, jobs: Sequence[Job]) -> str:
        """Return the scancel command that ends these jobs, which are all on one cluster."""
        job_ids = [str(job.slurm_id) for job in jobs]
        return shlex.join(["scancel", *commands.clusters_flag(jobs[0].clusters), *job_ids])


class Slurm:
    """The scheduler SLURM."""

    queue = SlurmQueue()

    def current_allocation(self) -> allocation.SlurmAllocation | None:
        return allocation.current_allocation()

    def compute_node(self) -> ComputeNode | None:
        """Return the node that SLURM has started this process on, if it has."""
        if not commands.on_compute_node():
            return None
        task = os.environ.get("SLURM_PROCID")
        local_task = os.environ.get("SLURM_LOCALID")
        return ComputeNode(
            os.environ["SLURMD_NODENAME"],
            index=int(task) if task else None,
            allotted_gpus=allocation.allotted_gpus(),
            local_index=int(local_task) if local_task else None,
        )
