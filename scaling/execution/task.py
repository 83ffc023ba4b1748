"""Which of a launch's ranks one process of `scaling.node` starts."""

import itertools
from dataclasses import dataclass

from scaling.errors import UsageError
from scaling.execution.schedulers.registry import compute_node
from scaling.record.spec import Spec

NOT_OF_THIS_LAUNCH = "This launch has ended, or has no node {}. Use the command that scaling.run printed last."


@dataclass(frozen=True)
class Task:
    """The ranks that one process starts: all those of its node or, under cluster.launcher=srun, just one."""

    node: int
    ranks: range
    ranks_of_node: range

    @property
    def leads_node(self) -> bool:
        """Return whether this task speaks for its node, which the one with the node's first rank does."""
        return self.ranks.start == self.ranks_of_node.start


def find_task(spec: Spec, node: int | None) -> Task:
    """Return this process's task. `node` is its node's number, or None if the scheduler has numbered the tasks."""
    ends = list(itertools.accumulate(spec.layout))
    ranks_by_node = [range(end - count, end) for end, count in zip(ends, spec.layout, strict=True)]
    if node is None:
        scheduled = compute_node()
        if scheduled is None or scheduled.index is None:
            raise UsageError("No scheduler has numbered this node. Give its number with --node.")
        if spec.place.runtime.is_task_per_rank:
            return _task_of_rank(scheduled.index, scheduled.local_index, ranks_by_node)
        node = scheduled.index
    if not 0 <= node < len(ranks_by_node):
        raise UsageError(NOT_OF_THIS_LAUNCH.format(node))
    return Task(node, ranks_by_node[node], ranks_by_node[node])


def _task_of_rank(rank: int, local_rank: int | None, ranks_by_node: list[range]) -> Task:
    """Return the task of one rank. Raise UsageError if the scheduler has not put it where the launch expects it."""
    for node, ranks in enumerate(ranks_by_node):
        if rank in ranks and local_rank == rank - ranks.start:
            return Task(node, range(rank, rank + 1), ranks)
    layout = " + ".join(str(len(ranks)) for ranks in ranks_by_node)
    raise UsageError(
        f"The launch fills its nodes in turn with {layout} ranks, but task {rank} is number {local_rank} on its "
        "node. Leave any option that places tasks out of cluster.srun_flags."
    )
