"""Duration buckets: a few lengths to pad to, so that the model sees few shapes."""

import itertools
import math
from collections import Counter
from collections.abc import Sequence

from scaling.record.spec import SAMPLE_RATE

GRID_SAMPLES = SAMPLE_RATE // 10  # a bucket ends on a tenth of a second


def bucket_lengths(lengths: Sequence[int], max_buckets: int) -> list[int]:
    """The lengths that waste the least padding: one for each second that the clips span, up to `max_buckets`."""
    counts = Counter(math.ceil(length / GRID_SAMPLES) * GRID_SAMPLES for length in lengths)
    ends = sorted(counts)
    wanted = max(1, min(max_buckets, len(ends), math.ceil((max(lengths) - min(lengths)) / SAMPLE_RATE)))
    clips_up_to = list(itertools.accumulate(counts[end] for end in ends))

    # best[i]: the least padded total, and its buckets, for the clips up to ends[i]. Each round allows a bucket more.
    best = [(clips * end, [end]) for clips, end in zip(clips_up_to, ends, strict=True)]
    for _ in range(wanted - 1):
        best = [
            min(
                ((best[j][0] + (clips_up_to[i] - clips_up_to[j]) * end, [*best[j][1], end]) for j in range(i)),
                default=best[i],
            )
            for i, end in enumerate(ends)
        ]
    return best[-1][1]
