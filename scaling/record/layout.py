"""How the ranks of a launch divide a model and its samples among them.

A replica is the ranks that work on the same samples. Under plain data parallelism it is one rank.
"""

from collections.abc import Sequence
from dataclasses import dataclass

KINDS = ("tp", "pp", "cp", "ep")  # tensor, pipeline, context and expert parallelism


@dataclass(frozen=True, kw_only=True)
class Layout:
    """The sizes of a launch's kinds of parallelism, and one rank's place among them."""

    tp: int = 1
    pp: int = 1  # The ranks of a pipeline. Each may hold several stages.
    cp: int = 1
    ep: int = 1  # These ranks have samples of their own, so they are no part of `ranks_per_replica`.
    unnamed: int = 1  # A further factor of the user's `ranks_per_replica`, of a kind that the job did not show.
    replica: int | None = None  # Counts from 0. None if it is not known which ranks belong together.
    stage: int = 0  # The rank's first stage. Only stage 0 is given the samples.
    micro_batches: int | None = None  # In one run of a schedule of torch.distributed.pipelining.
    sequence_parts: int | None = 1  # Into which a sample is cut before the model gets it. None if not known.
    knows_parameters: bool = True  # Otherwise the rank's number of parameters is only that of its own part.

    def __post_init__(self) -> None:
        if min(self.tp, self.pp, self.cp, self.ep, self.unnamed) < 1 or self.sequence_parts == 0:
            raise ValueError("the sizes of a layout must be at least 1")

    @property
    def ranks_per_replica(self) -> int:
        return self.tp * self.pp * self.cp * self.unnamed

    @property
    def shares_operations(self) -> bool:
        """Return whether each rank can count its own share of the FLOPs. That takes knowing which weights are split."""
        return self.knows_parameters or self.tp == self.unnamed == 1

    @property
    def label(self) -> str | None:
        """Return the sizes above 1, as in "tp 2, pp 2", or None for plain data parallelism."""
        return label_of([self])


DATA_PARALLEL = Layout()


def label_of(layouts: Sequence[Layout]) -> str | None:
    """Return the name of the layouts of one curve, as in "tp 2, pp 1 to 4", or None for plain data parallelism."""
    parts = []
    for kind in KINDS:
        sizes = [getattr(layout, kind) for layout in layouts]
        if max(sizes) > 1:
            parts.append(f"{kind} {_range_of(sizes)}")
    if any(layout.unnamed > 1 for layout in layouts):
        parts.append(f"{_range_of([layout.ranks_per_replica for layout in layouts])} ranks a replica")
    return ", ".join(parts) or None


def _range_of(sizes: Sequence[int]) -> str:
    if min(sizes) == max(sizes):
        return str(sizes[0])
    return f"{min(sizes)} to {max(sizes)}"
