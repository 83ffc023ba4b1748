"""Memory that keeps growing while a watched job trains."""

import itertools
from collections.abc import Sequence

from scaling.record.watched.facts import MemoryCreep
from scaling.record.watched.log import MemoryRow, RankLog, rows_of

PARTS = 4  # into which the readings are divided
MIN_READINGS = 2 * PARTS
MIN_GROWTH_BYTES = {"GPU": 8e6, "host": 32e6}  # from the second part to the last
MIN_GROWTH_SHARE = 0.02  # of what is held
MIN_EVENNESS = 0.25  # The smallest rise from one part to the next must be this much of the largest.


def memory_creep(logs: Sequence[RankLog]) -> MemoryCreep | None:
    """Return the fastest steady growth of any rank's memory, a GPU's before the host's, or None if none grows."""
    creeps = []
    for log in logs:
        rows = rows_of(log.memory, MemoryRow)
        for memory in MIN_GROWTH_BYTES:
            if creep := _creep_of(log, rows, memory):
                creeps.append(creep)
    return max(creeps, key=lambda creep: (creep.memory == "GPU", creep.bytes_per_step), default=None)


def _creep_of(log: RankLog, rows: Sequence[MemoryRow], memory: str) -> MemoryCreep | None:
    """Return the growth of a rank's "GPU" or "host" memory, if its lowest reading rises evenly from part to part.

    The lowest readings ignore what is held for a moment. Caches that fill at the start give one rise, and no more.
    """
    if len(rows) < MIN_READINGS:
        return None
    readings = [(row.device_bytes if memory == "GPU" else row.host_bytes, row.step) for row in rows]
    bounds = [part * len(readings) // PARTS for part in range(PARTS + 1)]
    lowest = [min(readings[start:end]) for start, end in itertools.pairwise(bounds)][1:]
    rises = [after - before for (before, _), (after, _) in itertools.pairwise(lowest)]
    first_bytes, first_step = lowest[0]
    last_bytes, last_step = lowest[-1]
    growth = last_bytes - first_bytes
    is_large = growth >= max(MIN_GROWTH_BYTES[memory], MIN_GROWTH_SHARE * first_bytes)
    if not is_large or min(rises) < MIN_EVENNESS * max(rises) or last_step <= first_step:
        return None
    bytes_per_step = growth / (last_step - first_step)
    capacity = log.training.environment.memory_bytes
    steps_left = None
    if memory == "GPU" and capacity and log.peak_memory_bytes:
        steps_left = max(0, int((capacity - log.peak_memory_bytes) / bytes_per_step))
    held_bytes, _ = readings[-1]
    return MemoryCreep(
        rank=log.rank, memory=memory, bytes_per_step=bytes_per_step, held_bytes=held_bytes, steps_left=steps_left
    )
