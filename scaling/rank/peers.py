"""How the ranks agree with each other.

They use the process group's key-value store, so that no collective of ours comes between those of a user's script.
"""

import datetime
import itertools
import json
from typing import Any

import torch.distributed as dist

from scaling import torch_private
from scaling.errors import UsageError

FOR_EVER_S = 1e7  # The launcher has a timeout of its own.


class Peers:
    """Exchanges small values among all ranks of a launch. Each rank must make the same calls in the same order."""

    def __init__(self, rank: int, world_size: int) -> None:
        self.rank = rank
        self._world_size = world_size
        self._store = torch_private.default_store() if world_size > 1 else None
        self._rounds = itertools.count()
        self.timeout_s: float | None = None  # It is set where the ranks might never reach the same step.

    def gather(self, value: Any = None) -> list[Any]:
        """Wait until each rank has given a JSON value, and return them all, in the order of the ranks.

        Without a value it serves as a barrier. Never call it between two timed steps.
        """
        if self._store is None:
            return [value]
        round_number = next(self._rounds)
        keys = [f"scaling/{round_number}/{rank}" for rank in range(self._world_size)]
        self._store.set(keys[self.rank], json.dumps(value))
        try:
            self._store.wait(keys, datetime.timedelta(seconds=self.timeout_s or FOR_EVER_S))
        except dist.DistStoreError as error:
            late = ", ".join(str(rank) for rank, key in enumerate(keys) if not self._store.check([key]))
            raise UsageError(
                f"The ranks step unequally: rank {late} had not ended the same step {self.timeout_s:.0f} s later, as "
                "happens under join() with uneven inputs. Give every rank the same number of batches, as "
                "DistributedSampler does."
            ) from error
        return [json.loads(text) for text in self._store.multi_get(keys)]

    def maximum(self, number: int) -> int:
        """Wait until each rank has given a number, and return the largest."""
        return int(max(self.gather(number)))
