"""A watched job's pauses by their cause, each with its length and its period."""

import itertools
import statistics
from collections.abc import Sequence

from scaling.record.pauses import IRREGULARITY, MAX_PAUSE_RATIO
from scaling.record.watched.facts import PauseKind
from scaling.record.watched.log import Event, GroupTotals, RankLog, StepRow, lines_by_step, row_of, rows_of
from scaling.record.watched.window import Counted

CAUSES = {
    Event.EVALUATION: "evaluation",
    Event.CHECKPOINT: "checkpoint",
    Event.NEW_EPOCH: "new epoch",
    Event.INPUT_STALL: "input stall",
}
UNKNOWN = "unknown"
MIN_PAUSE_STEPS = 0.25  # An event that adds less than this much of a step is no pause.
MIN_IRREGULAR_SHARE = 0.03  # of the time. Unexplained pauses that take less, at no period, are a machine's hiccups.
MIN_REGULAR_SHARE = 0.75  # of the gaps between pauses, that must be of one length


def pause_kinds(logs: Sequence[RankLog], counted: Counted) -> list[PauseKind]:
    """Return the kinds of pause in a job's counted steps, the costliest first.

    Ranks wait for one another, so each sees all pauses. They are read from the rank that saw most of their causes.
    """
    witness = max(logs, key=_causes_seen)
    notable = _NotableSteps(witness, counted)
    lines_by_rank = [lines_by_step(log.notable_steps) for log in logs]
    mean_step_s = counted.totals[witness.rank].time_s / counted.steps
    usual_step_s = min(mean_step_s, statistics.median(row.step_s for row in counted.rows[witness.rank]))

    kinds = []
    for cause, rows, pause_s in [*_explained(notable.rows), *_unexplained(notable.rows)]:
        count = notable.count_of(rows)
        is_explained = cause not in (UNKNOWN, CAUSES[Event.INPUT_STALL])
        period = _period(notable.without_gaps(rows), min_gaps=1 if is_explained else 2)
        is_costly = count * pause_s >= MIN_IRREGULAR_SHARE * mean_step_s * counted.steps
        if pause_s >= MIN_PAUSE_STEPS * usual_step_s and (is_explained or period or is_costly):
            rank = _awaited_rank(lines_by_rank, rows, pause_s)
            if cause == UNKNOWN and rank is not None:  # That rank may have seen more.
                cause = _cause_on(lines_by_rank[rank], rows)
            kinds.append(PauseKind(cause=cause, count=count, pause_s=pause_s, period=period, rank=rank))
    return sorted(kinds, key=lambda kind: kind.count * kind.pause_s, reverse=True)


class _NotableSteps:
    """The notable steps that one rank has kept, which are only the latest of each group."""

    def __init__(self, log: RankLog, counted: Counted) -> None:
        kept = rows_of(log.notable_steps, StepRow)
        self.rows = [row for row in kept if counted.warmup_steps < row.step <= counted.last_step]
        self._dropped: dict[int, int] = {}  # by group, the number of steps that are no longer kept
        for group in rows_of(log.groups, GroupTotals):
            self._dropped[group.group] = max(0, group.steps - sum(row.group == group.group for row in kept))

    def count_of(self, rows: Sequence[StepRow]) -> int:
        """Return how many steps those rows stand for, with their part of those that their groups have dropped."""
        count = float(len(rows))
        for group in {row.group for row in rows}:
            part = sum(row.group == group for row in rows) / sum(row.group == group for row in self.rows)
            count += part * self._dropped.get(group, 0)
        return round(count)

    def without_gaps(self, rows: Sequence[StepRow]) -> list[int]:
        """Return the numbers of those rows' steps, from where none of their groups has dropped any."""
        first_by_group: dict[int, int] = {}
        for row in rows:
            first_by_group.setdefault(row.group, row.step)
        start = max((step for group, step in first_by_group.items() if self._dropped.get(group)), default=0)
        return [row.step for row in rows if row.step >= start]


def _causes_seen(log: RankLog) -> int:
    """Return how many kinds of event a rank has seen, not counting stalls of its input."""
    events = 0
    for group in rows_of(log.groups, GroupTotals):
        events |= max(0, group.group)
    return (events & ~Event.INPUT_STALL).bit_count()


def _explained(rows: Sequence[StepRow]) -> list[tuple[str, list[StepRow], float]]:
    """Return each cause that was seen, with its steps and the time that it adds to one.

    Causes that always come together are one. Where a checkpoint comes with every second evaluation, its length is what
    those steps take beyond an evaluation, so the most frequent cause is worked out first.
    """
    causes_by_steps: dict[tuple[StepRow, ...], list[str]] = {}
    for event, cause in CAUSES.items():
        with_event = tuple(row for row in rows if row.group > 0 and row.group & event)
        if with_event:
            causes_by_steps.setdefault(with_event, []).append(cause)
    unexplained_s = {row: row.excess_s for row in rows}
    remaining = sorted(causes_by_steps, key=len, reverse=True)
    explained = []
    while remaining:
        steps = remaining.pop(0)
        with_rarer_causes = {row for other in remaining for row in other}
        alone = [row for row in steps if row not in with_rarer_causes] or steps
        pause_s = statistics.fmean(unexplained_s[row] for row in alone)
        for row in steps:
            unexplained_s[row] -= pause_s
        explained.append((" and ".join(causes_by_steps[steps]), list(steps), pause_s))
    return explained


def _unexplained(rows: Sequence[StepRow]) -> list[tuple[str, list[StepRow], float]]:
    """Return the long steps that held no known event, in sets of about one length, each with its mean excess."""
    remaining = [row for row in rows if row.group < 0]
    sets = []
    while remaining:
        shortest_s = max(row.excess_s for row in remaining) / MAX_PAUSE_RATIO
        alike = [row for row in remaining if row.excess_s >= shortest_s] or remaining
        remaining = [row for row in remaining if row not in alike]
        sets.append((UNKNOWN, alike, statistics.fmean(row.excess_s for row in alike)))
    return sets


def _cause_on(lines_by_step: dict[int, str], rows: Sequence[StepRow]) -> str:
    """Return the cause that a rank has seen most often in those steps, given its own notable steps."""
    groups = [row_of(lines_by_step[row.step], StepRow).group for row in rows if row.step in lines_by_step]
    events = max(0, statistics.mode(groups))
    return " and ".join(cause for event, cause in CAUSES.items() if events & event) or UNKNOWN


def _period(steps: Sequence[int], min_gaps: int) -> int | None:
    """Return the number of steps between those pauses, or None unless most of the gaps are of one length."""
    gaps = [after - before for before, after in itertools.pairwise(steps)]
    if len(gaps) < min_gaps:
        return None
    period = statistics.median_low(gaps)
    regular = sum(abs(gap - period) <= IRREGULARITY * period for gap in gaps)
    is_one_long_pause = period == 1
    return period if regular >= MIN_REGULAR_SHARE * len(gaps) and not is_one_long_pause else None


def _awaited_rank(lines_by_rank: Sequence[dict[int, str]], rows: Sequence[StepRow], pause_s: float) -> int | None:
    """Return the rank that alone kept all others waiting in those steps, or None if there is no such rank."""
    if len(lines_by_rank) == 1:
        return None
    busy_sets = []
    for row in rows:
        if all(row.step in lines for lines in lines_by_rank):
            waits_s = [row_of(lines[row.step], StepRow).wait_s for lines in lines_by_rank]
            busy_below_s = min(waits_s) + pause_s / 2
            busy_sets.append({rank for rank, wait_s in enumerate(waits_s) if wait_s < busy_below_s})
    if busy_sets and all(busy == busy_sets[0] for busy in busy_sets) and len(busy_sets[0]) == 1:
        return busy_sets[0].pop()
    return None
