"""What the loop needs of whatever takes the steps: our trainer, for a factory, or a user's script."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import torch
from torch.nn.parallel import DistributedDataParallel

from scaling.errors import UsageError
from scaling.rank.balance import Imbalance
from scaling.rank.inputs import Inputs
from scaling.record.result import InputTotals, Traffic, WorkloadFacts


@dataclass(frozen=True, kw_only=True)
class Totals:
    """Since the window opened."""

    facts: WorkloadFacts
    samples: int
    input: InputTotals | None
    work: dict[str, float] = field(default_factory=dict)
    loss: list[float] = field(default_factory=list)
    late_compilations: int = 0
    unseen: list[str] = field(default_factory=list)  # the parts of `lost` that its marks don't show


class Source(Protocol):
    device: torch.device
    inputs: Inputs
    imbalance: Imbalance | None = None

    @property
    def parameters(self) -> Sequence[torch.Tensor]: ...

    @property
    def ddp(self) -> DistributedDataParallel | None: ...

    def traffic(self) -> Traffic | None:
        """What it sends beside DDP's buckets, where that is known."""

    @property
    def position(self) -> int:
        """In the order of batches that `imbalance` knows."""
        return 0

    def shapes(self) -> list[Hashable]:
        """Of the batches since it was last asked, during warm-up."""

    def overflowed(self) -> bool:
        """Whether fp16 has skipped an update since it was last asked."""

    def empty_loaders(self) -> int:
        """Of the batches that they have ready. Returns the steps that may then wait for them to refill."""

    def steps_for(self, epochs: int) -> int:
        """Only a factory's passes are known."""
        raise UsageError(f"epochs={epochs}, but this loop has no passes to count. Use steps.")

    def uncounted_step(self) -> tuple[int, int] | None:
        """The last step's samples and tokens, if its FLOPs are wanted and the source cannot tell them."""
        return None

    def open_window(self) -> None: ...

    def totals(self, marked: set[str]) -> Totals:
        """All ranks ask at the same step. Raises UsageError where the figures would mislead."""
