"""How ranks agree: through the process group's store, so that no collective of ours comes among a script's own."""

import datetime
import itertools
import json
from typing import Any

import torch.distributed as dist

from scaling.errors import UsageError


class Peers:
    def __init__(self, rank: int, world_size: int) -> None:
        self.rank, self._world_size = rank, world_size
        self._store = dist.distributed_c10d._get_default_store() if world_size > 1 else None
        self._turns = itertools.count()
        self.patience_s: float | None = None  # set where the ranks might not reach the same step

    def gather(self, value: Any = None) -> list[Any]:
        """Every rank's value, once all have given one. Never call it between two timed steps."""
        if self._store is None:
            return [value]
        turn = next(self._turns)
        keys = [f"scaling/{turn}/{rank}" for rank in range(self._world_size)]
        self._store.set(keys[self.rank], json.dumps(value))
        try:
            self._store.wait(keys, datetime.timedelta(seconds=self.patience_s or 1e7))  # the launcher has a timeout
        except dist.DistStoreError as error:
            late = ", ".join(str(rank) for rank, key in enumerate(keys) if not self._store.check([key]))
            raise UsageError(
                f"The ranks step unequally: rank {late} had not ended the same step {self.patience_s:.0f} s later, as "
                "happens under join() with uneven inputs. Give every rank the same number of batches, as "
                "DistributedSampler does."
            ) from error
        return [json.loads(value) for value in self._store.multi_get(keys)]

    def most(self, number: int) -> int:
        return int(max(self.gather(number)))
