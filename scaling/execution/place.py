"""Where launches run: this machine, or the nodes of an allocation."""

from dataclasses import dataclass

from scaling.data.clips import MUST_BE_SHARED
from scaling.errors import UsageError
from scaling.execution.schedulers.slurm.allocation import Allocation
from scaling.record import secrets
from scaling.record.machine import Machine


@dataclass(frozen=True)
class Place:
    machines: list[Machine]  # in the order in which they are filled
    allocation: Allocation | None = None
    exclusive: bool | None = None

    def check(self) -> None:
        for machine in self.machines:
            if machine.model_problem:
                raise UsageError(f"{f'On {machine.name}: ' if self.allocation else ''}{machine.model_problem}")
            if machine.missing_paths:
                raise UsageError(f"{machine.name} cannot read {machine.missing_paths[0]}. {MUST_BE_SHARED}")

    def cores(self, machine: Machine) -> int:
        """Where SLURM doesn't confine a job, it sees more cores than it was given."""
        return min(machine.cores, self.allocation.cpus_per_node) if self.allocation else machine.cores

    def slots(self, device: str, threads: int) -> list[int]:
        """The ranks that each node has room for."""
        if device == "cuda":  # where SLURM doesn't hide the other GPUs, they are still not ours
            return [min(len(machine.gpus), machine.allotted_gpus or len(machine.gpus)) for machine in self.machines]
        if self.allocation:
            by_cores = max(1, self.allocation.cpus_per_node // threads)
            return [machine.allotted_gpus or by_cores for machine in self.machines]
        return [max(1, machine.cores // threads) for machine in self.machines]

    def starter(self, nodes: int) -> tuple[list[str], dict[str, str]]:
        """What to put before a command to run it on the first `nodes` nodes, and its environment."""
        if self.allocation and self.allocation.needs_srun:
            return self.allocation.srun(nodes, [machine.name for machine in self.machines[:nodes]])
        return [], secrets.environment()
