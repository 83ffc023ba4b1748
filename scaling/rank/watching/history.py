"""What a rank keeps of its steps. It stays small however long the job runs.

The totals are exact. Of single steps it keeps a sample, which each rank draws alike from the steps' numbers alone, and
the latest pauses of each kind. The training thread adds to it, and the writer's thread reads it without a lock: each
table is copied or replaced in one operation.
"""

import collections
import math
import statistics

from scaling.record.pauses import MIN_STEPS, pause_threshold_s
from scaling.record.watched.log import Event, GroupTotals, MemoryRow, StepRow, Totals, line_of

EARLY_STEPS = 64  # Their totals are all kept, since warm-up may end at any of them.
MAX_TOTALS = 128  # of later steps
MAX_SAMPLE = 2048  # steps of one rank
MIN_SAMPLE = 256
SAMPLE_OF_ALL_RANKS = 131_072
MAX_OF_GROUP = 32  # notable steps
MAX_MEMORY_ROWS = 128
RECENT_STEPS = 64  # from which a usual step is known
REFRESH_STEPS = 16  # after which that is worked out again
LENGTH_RATIO = 4  # between one group of unexplained pauses and the next
MAX_LENGTH_GROUPS = 8
WORD = 2**64


class History:
    """The tables of a rank's file."""

    def __init__(self, world_size: int) -> None:
        self._latest: Totals | None = None
        self._totals: dict[int, str] = {}  # by step
        self._totals_stride = 1
        self._sample: dict[int, str] = {}
        self._max_sample = max(MIN_SAMPLE, min(MAX_SAMPLE, SAMPLE_OF_ALL_RANKS // world_size))
        self._sample_limit = WORD  # A step is in the sample if the hash of its number is below this.
        self._notable: dict[int, collections.deque[str]] = {}  # by group
        self._groups: dict[int, GroupTotals] = {}
        self._memory: list[str] = []
        self._recent_s: collections.deque[float] = collections.deque(maxlen=RECENT_STEPS)
        self._usual_s = 0.0
        self._threshold_s = math.inf

    def add_totals(self, totals: Totals) -> None:
        """Note the sums up to a step that has just ended."""
        self._latest = totals
        if not self._keeps_totals_of(totals.step):
            return
        self._totals[totals.step] = line_of(totals)
        if len(self._totals) > EARLY_STEPS + MAX_TOTALS:
            self._totals_stride *= 2
            self._totals = {step: line for step, line in self._totals.items() if self._keeps_totals_of(step)}

    def add_step(self, row: StepRow, events: int) -> None:
        """Note a step that has just ended, and held those `Event` flags. This fills in its excess and its group."""
        row = self._classified(row, events)
        self._note_time(row)
        if row.group:
            self._add_notable(row)
        if _hash_of(row.step) >= self._sample_limit:
            return
        self._sample[row.step] = line_of(row)
        if len(self._sample) > self._max_sample:
            self._sample_limit //= 2
            self._sample = {step: line for step, line in self._sample.items() if _hash_of(step) < self._sample_limit}

    def add_memory(self, row: MemoryRow) -> bool:
        """Note a reading of the memory. Return whether every second reading has now been dropped, to make room."""
        self._memory.append(line_of(row))
        if len(self._memory) <= MAX_MEMORY_ROWS:
            return False
        self._memory = self._memory[::2]
        return True

    def tables(self) -> dict[str, str]:
        """Return each table's text, by its field in `RankLog`."""
        latest = self._latest  # It is read first, so that the other tables reach at least as far.
        totals = self._totals.copy()
        if latest:
            totals[latest.step] = line_of(latest)
        return {
            "totals": "\n".join(totals.values()),
            "steps": "\n".join(self._sample.copy().values()),
            "notable_steps": "\n".join("\n".join(lines.copy()) for lines in self._notable.copy().values()),
            "groups": "\n".join(line_of(group) for group in self._groups.copy().values()),
            "memory": "\n".join(self._memory.copy()),
        }

    def _keeps_totals_of(self, step: int) -> bool:
        return step <= EARLY_STEPS or step % self._totals_stride == 0

    def _classified(self, row: StepRow, events: int) -> StepRow:
        """Return the row with its excess and its group, if the step held an event or was far longer than usual."""
        is_long = row.step_s > self._threshold_s
        if not self._usual_s or not (events or is_long):
            return row
        excess_s = row.step_s - self._usual_s
        if not events and row.input_s > excess_s / 2:
            events = Event.INPUT_STALL
        if events:
            return row._replace(excess_s=excess_s, group=int(events))
        length = int(math.log(row.step_s / self._usual_s, LENGTH_RATIO))
        return row._replace(excess_s=excess_s, group=-min(MAX_LENGTH_GROUPS, 1 + length))

    def _note_time(self, row: StepRow) -> None:
        """Add a step to the recent ones, and now and then work out again what is usual and what is a pause."""
        self._recent_s.append(row.step_s)
        is_due = row.step <= REFRESH_STEPS or row.step % REFRESH_STEPS == 0
        if is_due and len(self._recent_s) >= MIN_STEPS:
            recent_s = list(self._recent_s)
            self._usual_s = statistics.median(recent_s)
            self._threshold_s = pause_threshold_s(recent_s)

    def _add_notable(self, row: StepRow) -> None:
        """Keep a notable step among the latest of its group, and add it to the group's sums."""
        if row.group not in self._notable:
            self._notable[row.group] = collections.deque([line_of(row)], maxlen=MAX_OF_GROUP)
            self._groups[row.group] = GroupTotals(row.group, 1, row.step_s)
            return
        self._notable[row.group].append(line_of(row))
        earlier = self._groups[row.group]
        self._groups[row.group] = GroupTotals(row.group, earlier.steps + 1, earlier.time_s + row.step_s)


def _hash_of(step: int) -> int:
    """Return a number below WORD that looks random, and is the same for that step on every rank. It is SplitMix64's."""
    mixed = step * 0x9E3779B97F4A7C15 % WORD
    mixed = (mixed ^ mixed >> 30) * 0xBF58476D1CE4E5B9 % WORD
    mixed = (mixed ^ mixed >> 27) * 0x94D049BB133111EB % WORD
    return mixed ^ mixed >> 31
