"""Finding the collectives of a forward pass that start in C++, such as those in a compiled graph.

No hook sees those, but each process group counts the collectives that it has started.
"""

from collections import Counter

import torch.distributed as dist

from scaling import torch_private

MIN_STEPS = 2  # DDP agrees on its buckets in the forward pass of one early step.

Ranks = frozenset[int]


class HiddenCollectives:
    """Finds the groups of ranks that start collectives in the forward pass of every step, other than from Python."""

    def __init__(self) -> None:
        self._counts_before: dict[dist.ProcessGroup, int] | None = None  # None while nothing is being counted.
        self._in_pass: Counter[Ranks] = Counter()
        self._passes: list[Counter[Ranks]] = []  # Those of this step that have ended.
        self._harmless = 0  # Those of this step that are known to carry no part of a sequence.
        self._groups_by_step: list[set[Ranks]] = []

    @property
    def groups(self) -> set[Ranks]:
        """Return the groups that have had hidden collectives in every step so far."""
        if len(self._groups_by_step) < MIN_STEPS:
            return set()
        return set.intersection(*self._groups_by_step)

    def resume(self) -> None:
        """Count the collectives that start from now on."""
        if self._counts_before is None:
            self._counts_before = torch_private.collectives_by_group()

    def pause(self) -> None:
        """Stop counting, and keep what was counted for this forward pass."""
        counts_before = self._counts_before
        self._counts_before = None
        if counts_before is None:
            return
        for group, count in torch_private.collectives_by_group().items():
            started = count - counts_before.get(group, count)
            if started:
                self._in_pass[frozenset(dist.get_process_group_ranks(group))] += started

    def note_harmless(self) -> None:
        """Note that one of the hidden collectives, of whichever group, was seen to carry no part of a sequence."""
        self._harmless += 1

    def end_forward(self) -> None:
        """Add the collectives of a forward pass to those of the step."""
        self.pause()
        self._passes.append(self._in_pass)
        self._in_pass = Counter()

    def end_step(self) -> None:
        """Note the step's groups. A forward pass whose end was not seen is left out, since it may hold the backward."""
        if self._passes:
            in_step = sum(self._passes, start=Counter[Ranks]())
            all_are_harmless = in_step.total() <= self._harmless
            self._groups_by_step.append(set() if all_are_harmless else set(in_step))
        self._counts_before = None
        self._in_pass = Counter()
        self._passes = []
        self._harmless = 0
