"""A site's settings for submitted jobs: the `cluster.*` keys, whichever scheduler takes them."""

import re
from dataclasses import dataclass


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
        return hours(self.time) or 0.0


def hours(time_limit: str) -> float | None:
    """Return a time limit in hours, or None unless it is written as M, M:S, H:M:S, D-H, D-H:M or D-H:M:S."""
    match = re.fullmatch(r"(?:(?P<days>[0-9]{1,4})-)?(?P<clock>[0-9]{1,7}(?::[0-9]{1,2}){0,2})", time_limit)
    if not match:
        return None
    clock = [int(part) for part in match["clock"].split(":")]
    starts_with_minutes = match["days"] is None and len(clock) < 3
    if starts_with_minutes:
        clock.insert(0, 0)
    clock_h = sum(part / 60**index for index, part in enumerate(clock))
    return 24 * int(match["days"] or 0) + clock_h
