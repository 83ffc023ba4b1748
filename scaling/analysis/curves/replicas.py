"""Which ranks trained on batches of their own, as the digests of their first batches show."""

from scaling.record.result import Result, Window

MIN_DIGESTS = 2  # One batch does not show whether a rank goes through a data set.


def distinct_ranks(result: Result) -> list[int]:
    """Return the ranks whose first batches are not the same as those of an earlier rank, going by their digests.

    A rank that repeats a batch, or has too few digests, always counts as distinct: a benchmark that feeds a few batches
    over and over is not training on a data set.
    """
    distinct = []
    seen_digests = set()
    for rank in result.ranks:
        digests = tuple(rank.window.batch_digests)
        reads_a_data_set = len(digests) >= MIN_DIGESTS and len(set(digests)) == len(digests)
        if reads_a_data_set and digests in seen_digests:
            continue
        seen_digests.add(digests)
        distinct.append(rank.rank)
    return distinct


def counted_windows(result: Result) -> list[Window]:
    """Return the timed window of each rank, without the ranks to which a DataLoader gave another rank's batches.

    Without DataLoaders all ranks count, since equal batches may be a benchmark's random numbers from one seed.
    """
    windows = [rank.window for rank in result.ranks]
    all_have_a_loader = all(window.input and window.input.workers is not None for window in windows)
    if not all_have_a_loader:
        return windows
    return [windows[rank] for rank in distinct_ranks(result)]


def repeats_samples(result: Result) -> bool:
    """Return whether some rank's samples don't count, because another rank trained on them too."""
    return len(counted_windows(result)) < len(result.ranks)
