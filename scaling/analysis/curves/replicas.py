"""Which ranks trained on batches of their own, as the digests of their first batches show."""

from scaling.record.result import Result, Window

MIN_DIGESTS = 2


def distinct_ranks(result: Result) -> list[int]:
    """Return the ranks whose batches are not those of an earlier rank.

    A benchmark that feeds a few batches over and over is not training on a data set, so all of its ranks count.
    """
    first_with: dict[tuple[str, ...] | int, int] = {}
    for rank in result.ranks:
        digests = tuple(rank.window.batch_digests)
        is_a_stream = len(set(digests)) == len(digests) >= MIN_DIGESTS
        first_with.setdefault(digests if is_a_stream else rank.rank, rank.rank)
    return list(first_with.values())


def counted_windows(result: Result) -> list[Window]:
    """Return the windows whose samples count. A sample that a DataLoader gave to several ranks counts once.

    Without a DataLoader, equal batches may as well be a benchmark's random numbers from one seed.
    """
    windows = [rank.window for rank in result.ranks]
    if not all(window.input and window.input.workers is not None for window in windows):
        return windows
    return [windows[rank] for rank in distinct_ranks(result)]


def repeats_samples(result: Result) -> bool:
    """Return whether some rank's samples don't count, because another rank trained on them too."""
    return len(counted_windows(result)) < len(result.ranks)
