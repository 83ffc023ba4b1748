"""What a script's own collectives carry: activations, which ranks of one replica pass on, or weights and gradients."""

import itertools
import statistics
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

from scaling.rank.inputs import tensors_in
from scaling.rank.marks import FUNCTIONAL, STARTED
from scaling.rank.sources.script.hidden_collectives import HiddenCollectives
from scaling.record.watched.log import LARGE_COLLECTIVE

KEPT_EXCHANGES = 6
# The fewest dimensions of a tensor that is taken for a part of a sequence. Contrastive losses gather matrices, and
# attention's keys have more.
MIN_SEQUENCE_DIMENSIONS = 3

TRANSFER = "transfer"
SUM = "sum"
GATHER = "gather"
ALL_TO_ALL = "all to all"
KIND_BY_WORD = {  # in the name of a process group's method
    "send": TRANSFER,
    "recv": TRANSFER,
    "reduce": SUM,
    "allgather": GATHER,
    "all_gather": GATHER,
    "alltoall": ALL_TO_ALL,
    "all_to_all": ALL_TO_ALL,
}


class Passing(NamedTuple):
    """One way in which a rank passes on tensors that may be activations."""

    kind: str
    ranks: frozenset[int]
    dimensions: int  # of the tensor
    is_in_forward: bool


class Collectives:
    """Listens to the collectives that a script starts from Python. Of the others, `hidden` finds only the groups.

    `inner_groups` are the groups of ranks that are known to work together. An exchange is a large collective outside
    the forward pass that goes beyond them.
    """

    def __init__(self, is_in_forward: Callable[[], bool], inner_groups: list[set[int]], largest_weight: int) -> None:
        self._is_in_forward = is_in_forward
        self._inner_groups = inner_groups
        self._min_exchange = min(LARGE_COLLECTIVE, largest_weight)
        self._ranks_by_group: dict[str, list[int]] = {}
        self._step_has_exchange = False
        self.notes_passings = True
        self.hidden = HiddenCollectives()
        self.passings: set[Passing] = set()
        self.exchange_steps: tuple[int, ...] = ()  # the latest. It is replaced whole, since another thread may read it

    @property
    def exchange_period(self) -> int | None:
        """Return the usual number of steps from one exchange to the next, or None before the second."""
        gaps = [after - before for before, after in itertools.pairwise(self.exchange_steps)]
        return statistics.median_high(gaps) if gaps else None

    def end_step(self, step: int) -> None:
        """Note that the step with this number has ended."""
        if self.notes_passings:
            self.hidden.end_step()
        if self._step_has_exchange:
            self.exchange_steps = (*self.exchange_steps, step)[-KEPT_EXCHANGES:]
        self._step_has_exchange = False

    def on_collective(self, name: str, group: Any, arguments: Any) -> None:
        """Take one of the calls that `marks` makes to its listeners."""
        if name == FUNCTIONAL:
            self._on_functional(arguments)
        elif name != STARTED:
            self.hidden.pause()
            self._on_start(name, group, arguments)
        elif self.notes_passings and self._is_in_forward():
            self.hidden.resume()

    def _on_start(self, name: str, group: Any, arguments: Any) -> None:
        """Note a collective, a send or a receive that is being started from Python."""
        if self._step_has_exchange and not self.notes_passings:
            return
        tensors = [tensor for tensor in tensors_in(arguments) if _may_hold_weights(tensor)]
        if not tensors or group.size() == 1:
            return
        kind = next((kind for word, kind in KIND_BY_WORD.items() if word in name), None)
        ranks = self._ranks_of(group)
        is_in_forward = self._is_in_forward()
        if kind == TRANSFER:
            peers = [ranks[value] for value in arguments[0][1:2] if name != "recv_anysource"]
            ranks = [dist.get_rank(), *peers]
        dimensions = max(tensor.ndim for tensor in tensors)
        if self.notes_passings and kind and (is_in_forward or kind == TRANSFER):
            self.passings.add(Passing(kind, frozenset(ranks), dimensions, is_in_forward))
        if is_in_forward or (kind == TRANSFER and dimensions > 1):  # Those are activations, or their gradients.
            return
        is_large = max(tensor.numel() for tensor in tensors) >= self._min_exchange
        if is_large and not any(inner.issuperset(ranks) for inner in self._inner_groups):
            self._step_has_exchange = True

    def _on_functional(self, result: torch.Tensor) -> None:
        """Note a functional collective whose result the forward pass uses, if that is too flat to be a sequence."""
        if self.notes_passings and self._is_in_forward() and result.ndim < MIN_SEQUENCE_DIMENSIONS:
            self.hidden.note_harmless()

    def _ranks_of(self, group: Any) -> list[int]:
        """Return the global number of each rank of a process group."""
        if group.group_name not in self._ranks_by_group:
            try:
                self._ranks_by_group[group.group_name] = dist.get_process_group_ranks(group)
            except KeyError:  # A library has made the group by itself.
                return list(range(group.size()))
        return self._ranks_by_group[group.group_name]


def _may_hold_weights(tensor: torch.Tensor) -> bool:
    """Return whether a tensor has the type of weights or activations, and not that of tokens or a pickled object."""
    return tensor.is_floating_point() or tensor.dtype == torch.int8
