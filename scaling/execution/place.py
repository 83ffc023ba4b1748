"""Where launches run: this machine, or the nodes of an allocation."""

import dataclasses
from dataclasses import dataclass

from scaling.data.clips import MUST_BE_SHARED
from scaling.errors import UsageError
from scaling.execution.node_command import starter_for
from scaling.execution.schedulers.protocol import Allocation, Starter, Step
from scaling.record.machine import Machine
from scaling.record.spec import Spec


@dataclass(frozen=True)
class Place:
    """The machines that launches run on, as the probe found them."""

    machines: list[Machine]  # in the order in which they are filled
    allocation: Allocation | None = None
    exclusive: bool | None = None  # whether no other job shares the nodes, where the scheduler says

    def check(self) -> None:
        """Raise UsageError if any machine cannot import the model or read the data."""
        for machine in self.machines:
            if machine.model_problem:
                where = f"On {machine.name}: " if self.allocation else ""
                raise UsageError(f"{where}{machine.model_problem}")
            if machine.missing_paths:
                raise UsageError(f"{machine.name} cannot read {machine.missing_paths[0]}. {MUST_BE_SHARED}")

    def cores(self, machine: Machine) -> int:
        """Return the number of cores that we may use on a machine. A job may see more than it was given."""
        return min(machine.cores, self.allocation.cpus_per_node) if self.allocation else machine.cores

    def slots(self, device: str, threads: int) -> list[int]:
        """Return the number of ranks that each node has room for, on a device and with so many threads a rank."""
        return [self._slots_on(machine, device, threads) for machine in self.machines]

    def _slots_on(self, machine: Machine, device: str, threads: int) -> int:
        """Return the number of ranks that a machine has room for: one for each GPU, or for every `threads` cores."""
        if device == "cuda":
            if machine.allotted_gpus:  # A scheduler may leave other jobs' GPUs visible.
                return min(len(machine.gpus), machine.allotted_gpus)
            return len(machine.gpus)
        if not self.allocation:
            return max(1, machine.cores // threads)
        if machine.allotted_gpus:  # In a job with GPUs, CPU ranks are laid out as GPU ranks would be.
            return machine.allotted_gpus
        return max(1, self.allocation.cpus_per_node // threads)

    def starter(self, spec: Spec) -> Starter:
        """Return how to start a launch's tasks on the first machines: one on each, or else one for each rank."""
        runtime = spec.place.runtime
        step = Step(spec.place.nodes, [machine.name for machine in self.machines[: spec.place.nodes]], runtime)
        if runtime.is_task_per_rank:  # A rank has the same cores at every count.
            slots = max(*spec.layout, *self.slots(spec.device, spec.training.threads))
            step = dataclasses.replace(step, ranks_per_node=spec.layout, slots_per_node=slots)
        return starter_for(self.allocation, step)
