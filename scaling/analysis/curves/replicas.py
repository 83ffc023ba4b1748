"""Counting each sample and token of a launch once, however many ranks worked on it."""

from collections import defaultdict

from scaling.record.layout_evidence import reads_a_data_set
from scaling.record.result import RankResult, Result

AUDIO_UNITS = ("audio_s", "padded_audio_s")


def counted_samples(result: Result) -> float:
    """Return the samples that a launch trained on in its timed steps."""
    first_stage = [rank for rank in _counted_ranks(result) if not rank.layout.stage]
    return sum(rank.window.samples for rank in first_stage) / _ranks_per_stage(result)


def counted_work(result: Result) -> dict[str, float]:
    """Return the work of a launch's timed steps by unit, such as "tokens", without the units that are not known."""
    ranks = _counted_ranks(result)
    first_stage = [rank for rank in ranks if not rank.layout.stage]
    units = sorted({unit for rank in first_stage for unit in rank.window.work})
    work = {unit: sum(rank.window.work.get(unit, 0.0) for rank in first_stage) for unit in units}
    layout = ranks[0].layout
    measured_all_clips = all("audio_s" in rank.window.work for rank in first_stage)
    has_whole_clips = layout.ranks_per_replica == 1 or layout.sequence_parts == 1
    if ranks[0].workload.script and not (measured_all_clips and has_whole_clips):
        work = {unit: amount for unit, amount in work.items() if unit not in AUDIO_UNITS}
    if layout.ranks_per_replica == 1:
        return work
    for unit in work.keys() & AUDIO_UNITS:
        work[unit] /= _ranks_per_stage(result)
    tokens = work.pop("tokens", None)
    if tokens and layout.sequence_parts:
        work["tokens"] = tokens * layout.sequence_parts / _ranks_per_stage(result)
    work.pop("flops", None)
    if all("flops" in rank.window.work for rank in ranks) and layout.shares_operations:
        work["flops"] = sum(rank.window.work["flops"] for rank in ranks)
    return work


def repeating_ranks(result: Result) -> set[int]:
    """Return the ranks of each replica whose first batches have the same hashes as an earlier replica's.

    A replica never repeats another if it recorded too few hashes, or if it got the same batch twice itself. It is then
    likely to be a benchmark that feeds a few fixed batches over and over, where equal batches are no mistake.
    """
    repeating: set[int] = set()
    seen = set()
    for replica in _replicas(result):
        digests = tuple(tuple(rank.window.batch_digests) for rank in replica if not rank.layout.stage)
        if digests in seen and reads_a_data_set(digests[0]):
            repeating.update(rank.rank for rank in replica)
        seen.add(digests)
    return repeating


def repeats_samples(result: Result) -> bool:
    """Return whether some replica's samples don't count, because another trained on them too."""
    return len(_counted_ranks(result)) < len(result.ranks)


def _counted_ranks(result: Result) -> list[RankResult]:
    """Return the ranks of the replicas whose samples count towards the throughput.

    A replica does not count if its DataLoader gave it the same batches as an earlier one. If some have no DataLoader,
    all count, since equal batches may then just be a benchmark's random numbers from one seed.
    """
    first_stage = [rank.window for rank in result.ranks if not rank.layout.stage]
    all_have_a_loader = all(window.input and window.input.workers is not None for window in first_stage)
    repeating = repeating_ranks(result) if all_have_a_loader else set()
    return [rank for rank in result.ranks if rank.rank not in repeating]


def _replicas(result: Result) -> list[list[RankResult]]:
    """Return the ranks of each replica, or an empty list if it is not known which belong together."""
    if result.replicas == len(result.ranks):
        return [[rank] for rank in result.ranks]
    by_number = defaultdict(list)
    for rank in result.ranks:
        by_number[rank.layout.replica].append(rank)
    return [] if None in by_number else list(by_number.values())


def _ranks_per_stage(result: Result) -> int:
    """Return the ranks of a replica that are given each sample, or a part of it."""
    layout = result.ranks[0].layout
    return layout.ranks_per_replica // layout.pp
