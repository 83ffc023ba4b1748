"""Which job a rank belongs to. The ranks agree on its name through their store, where none waits for another."""

import time
import uuid
from dataclasses import dataclass

import torch.distributed as dist

from scaling import torch_private


@dataclass(frozen=True)
class Identity:
    """A rank's place in a job."""

    job_name: str  # such as "20270101-093000-n8-3fa9c1"
    rank: int
    world_size: int


def present_group_id() -> int | None:
    """Return a number that changes when the process joins or leaves its default process group."""
    group = dist.group.WORLD
    return None if group is None else id(group)


def identify() -> Identity:
    """Return this rank's place in the training that has just begun."""
    if not dist.is_initialized():
        return Identity(_new_name(world_size=1), rank=0, world_size=1)
    rank = dist.get_rank()
    world_size = dist.get_world_size()
    name = _new_name(world_size)
    if world_size > 1:
        name = _first_proposed(name, rank, world_size)
    return Identity(name, rank, world_size)


def _new_name(world_size: int) -> str:
    stamp = time.strftime("%Y%m%d-%H%M%S", time.gmtime())
    return f"{stamp}-n{world_size}-{uuid.uuid4().hex[:6]}"


def _first_proposed(name: str, rank: int, world_size: int) -> str:
    """Propose a name for the job, and return the one that the first rank to get here has proposed.

    A store may outlive a restart of the ranks, and serve several trainings. So a rank that finds a name which it has
    already taken proposes the next. torchrun's count of restarts would not do, since it differs from node to node.
    """
    store = torch_private.default_store()
    key = f"scaling/watch/{world_size}"
    latest: str = store.compare_set(key, "", name).decode()
    times_taken = store.add(f"{key}/{latest}/{rank}", 1)
    if times_taken > 1:
        latest = store.compare_set(key, latest, name).decode()
        store.add(f"{key}/{latest}/{rank}", 1)
    return latest
