"""Which ranks trained on batches of their own, as the digests of their first batches show."""

from scaling.record.result import Result, Window

MIN_DIGESTS = 2  # One batch does not show whether a rank goes through a data set.


def distinct_ranks(result: Result) -> list[int]:
    """Return the numbers of the ranks, leaving out each whose first batches have the same hashes as an earlier rank's.

    A rank is always kept if it recorded too few hashes, or if it got the same batch twice itself. It is then likely to
    be a benchmark that feeds a few fixed batches over and over, where equal batches are no mistake.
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
    """Return the record of the timed steps (the "window") of each rank whose samples count towards the throughput.

    A rank does not count if its DataLoader gave it the same batches as an earlier rank. If some rank has no DataLoader,
    all ranks count, since equal batches may then just be a benchmark's random numbers from one seed.
    """
    windows = [rank.window for rank in result.ranks]
    all_have_a_loader = all(window.input and window.input.workers is not None for window in windows)
    if not all_have_a_loader:
        return windows
    return [windows[rank] for rank in distinct_ranks(result)]


def repeats_samples(result: Result) -> bool:
    """Return whether some rank's samples don't count, because another rank trained on them too."""
    return len(counted_windows(result)) < len(result.ranks)
