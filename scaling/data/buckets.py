"""Duration buckets: a few lengths to pad to, so that the model sees few shapes."""

import itertools
import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from scaling.record.spec import SAMPLE_RATE

GRID_SAMPLES = SAMPLE_RATE // 10  # a bucket ends on a tenth of a second


class _Split(NamedTuple):
    """A division of some clips into buckets."""

    padded_samples: int  # of all those clips together
    bucket_ends: list[int]


def bucket_lengths(lengths: Sequence[int], max_buckets: int) -> list[int]:
    """Return the ascending lengths to pad clips to that waste the least padding, found by dynamic programming.

    There is one for each second between the shortest and the longest clip, up to `max_buckets`. All are in samples.
    """
    clips_by_end = Counter(math.ceil(length / GRID_SAMPLES) * GRID_SAMPLES for length in lengths)
    ends = sorted(clips_by_end)
    span_s = math.ceil((max(lengths) - min(lengths)) / SAMPLE_RATE)
    buckets = max(1, min(max_buckets, len(ends), span_s))
    clips_up_to = list(itertools.accumulate(clips_by_end[end] for end in ends))

    # best[i] is the best split of the clips up to ends[i]: first into one bucket, and into one more each round.
    best = [_Split(clips * end, [end]) for clips, end in zip(clips_up_to, ends, strict=True)]
    for _ in range(buckets - 1):
        best = [_with_another_bucket(best, clips_up_to, index, end) for index, end in enumerate(ends)]
    return best[-1].bucket_ends


def _with_another_bucket(best: list[_Split], clips_up_to: list[int], index: int, end: int) -> _Split:
    """Return the way to split the shortest clips into buckets that pads least, if one more bucket is allowed.

    This is one step of a dynamic programme. `best[i]` is the best split of the `clips_up_to[i]` shortest clips, without
    that bucket. The result covers the `clips_up_to[index]` shortest, and its last bucket pads them to `end` samples.
    """
    if index == 0:  # These clips all have one padded length, so another bucket cannot help.
        return best[0]
    # Try each earlier split, and put the clips that it does not cover into the new bucket.
    totals = []
    for earlier in range(index):
        clips_in_new_bucket = clips_up_to[index] - clips_up_to[earlier]
        totals.append(best[earlier].padded_samples + clips_in_new_bucket * end)
    least_total = min(totals)
    tied_ends = [[*best[earlier].bucket_ends, end] for earlier in range(index) if totals[earlier] == least_total]
    return _Split(least_total, min(tied_ends))  # On a tie, take the split whose first buckets are shortest.
