"""The steps of a watched job that count: from the end of warm-up to the last step that every rank has recorded.

The rate is exact. In a long job, a sample stands for the single steps, and its window has that sample's length.
"""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from scaling.record.audio import audio_work
from scaling.record.result import InputTotals, StepMarks, Window
from scaling.record.watched.log import GroupTotals, RankLog, StepRow, Totals, lines_by_step, row_of, rows_of

START_UP_STEPS = 3  # DDP rebuilds its buckets in the second step.
MIN_COUNTED_STEPS = 5
MAX_WARMUP_SHARE = 1 / 4  # of the steps
SLOW_START = 1.5  # Warm-up goes on while steps take this many times as long as later ones.
MIN_SAMPLED = 16  # A group of pauses with fewer steps in the sample is too rare to be left to chance.
PHASES = ("input", "forward", "backward", "optimizer", "exchange", "buffers", "collectives", "transfers")


@dataclass(frozen=True)
class Counted:
    """The counted steps of all ranks."""

    warmup_steps: int
    steps: int
    totals: list[Totals]  # by rank, over those steps
    rows: list[list[StepRow]]  # by rank, the same steps on each

    @property
    def last_step(self) -> int:
        return self.warmup_steps + self.steps


def counted_steps(logs: Sequence[RankLog]) -> Counted | None:
    """Return the steps that count, or None if they are too few. Raise ValueError if a table is damaged."""
    totals_by_rank = [lines_by_step(log.totals) for log in logs]
    common = sorted(set.intersection(*(set(totals) for totals in totals_by_rank)))
    if not common or common[-1] < START_UP_STEPS + MIN_COUNTED_STEPS:
        return None
    last = common[-1]
    first = _end_of_warmup(logs, [row_of(totals_by_rank[0][step], Totals) for step in common])
    period = logs[0].exchange_period or 1  # Replicas may average their weights only now and then.
    whole_periods = [step for step in common if step >= first + MIN_COUNTED_STEPS and (step - first) % period == 0]
    if whole_periods and whole_periods[-1] - first >= (last - first) / 2:
        last = whole_periods[-1]
    totals = [_between(row_of(lines[first], Totals), row_of(lines[last], Totals)) for lines in totals_by_rank]
    rows = _representative_rows(logs, first, last)
    if not rows[0] or min(total.time_s for total in totals) <= 0:
        return None
    return Counted(first, last - first, totals, rows)


def window_of(log: RankLog, counted: Counted, unseen: list[str], neighbours: list[str]) -> Window:
    """Return a rank's counted steps in the form in which a launch stores its timed ones."""
    totals = counted.totals[log.rank]
    rows = counted.rows[log.rank]
    share = len(rows) / counted.steps  # 1, unless the rows are a sample
    window_s = share * totals.time_s
    work = {"tokens": share * totals.tokens} if totals.tokens else {}
    work |= audio_work(log.clips, share * totals.samples)
    return Window(
        started_unix_s=log.began_unix_s,
        window_s=window_s,
        step_s=[row.step_s for row in rows],
        loss=[],
        samples=max(1, round(share * totals.samples)),
        work=work,
        peak_memory_bytes=log.peak_memory_bytes,
        input=_input_totals(log, totals, counted.warmup_steps, share),
        warmup_steps=counted.warmup_steps,
        marks=StepMarks(
            input_s=[row.input_s for row in rows],
            own_s=[row.own_s for row in rows],
            wait_s=[row.wait_s for row in rows],
            totals_s={phase: share * getattr(totals, f"{phase}_s") for phase in PHASES},
            unseen=unseen,
            transfer_s=[row.transfer_s for row in rows] if totals.transfers_s else [],
        ),
        neighbours=neighbours,
        core_wait_s=None if log.core_wait_share is None else log.core_wait_share * window_s,
        input_sizes=[row.input_size for row in rows],
        batch_digests=log.training.batch_digests,
    )


def _input_totals(log: RankLog, totals: Totals, warmup_steps: int, share: float) -> InputTotals | None:
    """Return what the rank's loader cost, or None if it has none. The window has that `share` of the steps."""
    training = log.training
    if training.loader_workers is None:
        return None
    head_start = max(0, training.prefetch_batches - warmup_steps * _accumulation(log))
    return InputTotals(
        wait_s=share * totals.loader_wait_s,
        restarts=totals.loader_restarts,
        prefetch_batches=int(share * head_start),
        restart_s=share * totals.loader_restart_s,
        workers=training.loader_workers,
    )


def _accumulation(log: RankLog) -> int:
    script = log.training.workload.script
    return script.accumulation if script else 1


def _end_of_warmup(logs: Sequence[RankLog], totals: Sequence[Totals]) -> int:
    """Return the last step of warm-up, given rank 0's totals at each step at which all ranks have theirs.

    Warm-up has the first steps, those whose batches the loaders had ready after start-up, and any further steps in a
    row that are much slower than later ones, as under torch.compile.
    """
    last = totals[-1].step
    latest_end = max(START_UP_STEPS, MAX_WARMUP_SHARE * last)
    prefetched_steps = max(math.ceil(log.training.prefetch_batches / _accumulation(log)) for log in logs)
    earliest_end = max(START_UP_STEPS, min(1 + prefetched_steps, int(latest_end)))
    candidates = [row for row in totals if row.step >= earliest_end]
    later = [row for row in candidates if row.step >= last / 2]
    if len(later) < 2:
        return candidates[0].step if len(candidates) > 1 else START_UP_STEPS
    # A mean, since a loader with several workers may deliver in bursts.
    later_step_s = (later[-1].time_s - later[0].time_s) / (later[-1].step - later[0].step)
    end = candidates[0]
    for following in candidates[1:]:
        step_s = (following.time_s - end.time_s) / (following.step - end.step)
        if following.step > latest_end or step_s <= SLOW_START * later_step_s:
            break
        end = following
    return end.step


def _between(start: Totals, end: Totals) -> Totals:
    """Return the sums over the steps after `start`, up to and with `end`."""
    return Totals._make(after - before for before, after in zip(start, end, strict=True))


def _representative_rows(logs: Sequence[RankLog], first: int, last: int) -> list[list[StepRow]]:
    """Return, by rank, the rows of the steps after `first` up to `last`, or of a sample of them.

    A sample may hold a rare pause too often or not at all. So such pauses are taken out of it, and the latest of them
    are put in, scaled to the share of the time that they had in the whole job.
    """
    lines_by_rank = [lines_by_step(log.notable_steps) | lines_by_step(log.steps) for log in logs]
    on_all_ranks = set.intersection(*(set(lines) for lines in lines_by_rank))
    available = {step for step in on_all_ranks if first < step <= last}
    in_all_samples = set.intersection(*(set(lines_by_step(log.steps)) for log in logs))
    scale_by_step = dict.fromkeys(available & in_all_samples, 1.0)
    sampled_share = len(scale_by_step) / (last - first)
    if sampled_share < 1:
        leaders_rows = [row_of(lines_by_rank[0][step], StepRow) for step in sorted(available)]
        for group in rows_of(logs[0].groups, GroupTotals):
            members = [row for row in leaders_rows if row.group == group.group]
            if members and group.steps * sampled_share < MIN_SAMPLED:
                _put_in_fair_share(scale_by_step, members, group, sampled_share)
    steps = sorted(scale_by_step)
    return [[_scaled(row_of(lines[step], StepRow), scale_by_step[step]) for step in steps] for lines in lines_by_rank]


def _put_in_fair_share(
    scale_by_step: dict[int, float], members: Sequence[StepRow], group: GroupTotals, sampled_share: float
) -> None:
    """Replace a group's steps in a sample by its latest `members`, scaled to the group's share of the time."""
    for row in members:
        scale_by_step.pop(row.step, None)
    chosen = members[-max(1, round(group.steps * sampled_share)) :]
    scale = sampled_share * group.time_s / (len(chosen) * statistics.fmean(row.step_s for row in chosen))
    for row in chosen:
        scale_by_step[row.step] = scale


def _scaled(row: StepRow, scale: float) -> StepRow:
    """Return a step with its times multiplied by `scale`."""
    if scale == 1:
        return row
    return row._replace(
        step_s=scale * row.step_s,
        input_s=scale * row.input_s,
        own_s=scale * row.own_s,
        wait_s=scale * row.wait_s,
        transfer_s=scale * row.transfer_s,
    )
