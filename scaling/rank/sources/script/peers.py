"""How a script's ranks agree: through its process group's store, so that no collective of ours comes among its own."""

import itertools
import json
from typing import Any

import torch.distributed as dist


class Peers:
    def __init__(self, rank: int, world_size: int) -> None:
        self._rank, self._world_size = rank, world_size
        self._store = dist.distributed_c10d._get_default_store() if world_size > 1 else None
        self._turns = itertools.count()

    def gather(self, value: Any) -> list[Any]:
        """Every rank's value, once all have given one."""
        if self._store is None:
            return [value]
        turn = next(self._turns)
        keys = [f"scaling/{turn}/{rank}" for rank in range(self._world_size)]
        self._store.set(keys[self._rank], json.dumps(value))
        self._store.wait(keys)
        return [json.loads(self._store.get(key)) for key in keys]

    def most(self, number: int) -> int:
        return int(max(self.gather(number)))
