"""The environment that a site gives its ranks, and how they are started in it."""

import shlex
from dataclasses import dataclass, field

TORCHRUN = "torchrun"
SRUN = "srun"
LAUNCHERS = (TORCHRUN, SRUN)


@dataclass(frozen=True)
class Runtime:
    """The keys `cluster.wrapper`, `cluster.python`, `cluster.srun_flags` and `cluster.launcher`."""

    wrapper: list[str] = field(default_factory=list)  # the words before each node's Python
    python: str | None = None  # of the ranks, where it is not ours
    srun_flags: list[str] = field(default_factory=list)
    launcher: str = TORCHRUN

    @property
    def is_foreign(self) -> bool:
        """Return whether the ranks may have other software than this process. A flag of srun may name a container."""
        return bool(self.wrapper or self.python or self.srun_flags)

    @property
    def is_task_per_rank(self) -> bool:
        """Return whether each rank is started by itself, without torchrun."""
        return self.launcher == SRUN

    def changed_keys(self) -> dict[str, str]:
        """Return the value of each key that does not have its default, by the key's full name."""
        values = {
            "cluster.wrapper": shlex.join(self.wrapper),
            "cluster.python": self.python,
            "cluster.srun_flags": shlex.join(self.srun_flags),
            "cluster.launcher": self.launcher if self.is_task_per_rank else None,
        }
        return {key: value for key, value in values.items() if value}
