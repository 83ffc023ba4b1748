"""What the loop needs of whatever takes the training steps: our trainer, for a factory, or a user's script."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import torch
from torch.nn.parallel import DistributedDataParallel

from scaling.errors import UsageError
from scaling.rank.balance import Imbalance
from scaling.rank.inputs import Inputs
from scaling.record.result import InputTotals, Traffic, WorkloadFacts


@dataclass(frozen=True, kw_only=True)
class WindowTotals:
    """What a source has counted since the timed window opened."""

    facts: WorkloadFacts
    samples: int
    input: InputTotals | None
    work: dict[str, float] = field(default_factory=dict)  # by unit, such as tokens
    loss: list[float] = field(default_factory=list)  # by step
    late_compilations: int = 0
    unseen: list[str] = field(default_factory=list)  # the shares of lost time that this source's marks cannot show


class StepWork(NamedTuple):
    samples: int
    tokens: int  # 0 if the input is not tokens


class StepSource(Protocol):
    """Something that takes training steps, and can tell what was in them."""

    device: torch.device
    inputs: Inputs
    imbalance: Imbalance | None = None

    @property
    def parameters(self) -> Sequence[torch.Tensor]:
        """Return the parameters that are trained."""

    @property
    def ddp(self) -> DistributedDataParallel | None:
        """Return the model's DDP wrapper, if it has one."""

    def traffic(self) -> Traffic | None:
        """Return what a step sends to other ranks beside DDP's buckets, or None if that is nothing or not known."""

    @property
    def position(self) -> int:
        """Return the number of the next step, in the order of batches that `imbalance` describes."""
        return 0

    def new_shapes(self) -> list[Hashable]:
        """Return the shapes of the batches since the last call. Only the warm-up asks."""

    def overflowed(self) -> bool:
        """Return whether fp16 has skipped an update since the last call."""

    def empty_loaders(self) -> int:
        """Empty the loaders of prefetched batches, and return how many steps may then wait for them to refill."""

    def steps_for(self, epochs: int) -> int:
        """Return the number of steps in that many epochs. Raise UsageError if an epoch's length is not known."""
        raise UsageError(f"epochs={epochs}, but this loop has no passes to count. Use steps.")

    def step_to_count(self) -> StepWork | None:
        """Return the last step's samples and tokens if its FLOPs must be counted, or None if they need not be."""
        return None

    def open_window(self) -> None:
        """Reset the totals, because the timed steps begin."""

    def steps_to_whole_periods(self, timed_steps: int, timed_s: float) -> int:
        """Return the steps that a window lacks to hold whole periods of the replicas' exchanges. All ranks must ask."""
        return 0

    def totals(self, mark_names: set[str]) -> WindowTotals:
        """Return the totals since the window opened. Raise UsageError if the figures would mislead.

        All ranks must call it at the same step. `mark_names` are those of the marks that the window's steps made.
        """
