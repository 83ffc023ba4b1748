"""A site's settings for submitted jobs: the `cluster.*` keys, whichever scheduler takes them."""

from dataclasses import dataclass

from scaling.record.durations import HOUR_S, parse_clock


@dataclass(frozen=True, kw_only=True)
class Site:
    """What to ask a scheduler for. conf/cluster/slurm.yaml describes each field."""

    gpus_per_node: int | None = None
    cpus_per_gpu: int | None = None
    gpu_flag: str = "gpus-per-node"  # or "gres", or "none"
    gpu_type: str | None = None
    partition: str | None = None
    account: str | None = None
    qos: str | None = None
    constraint: str | None = None
    time: str = "01:00:00"
    memory: str | None = None
    exclusive: bool = False
    setup: tuple[str, ...] = ()
    extra_flags: tuple[str, ...] = ()

    @property
    def time_limit_h(self) -> float:
        """Return the time limit of each job, in hours."""
        return (parse_clock(self.time) or 0.0) / HOUR_S
