"""Which clips each rank reads in each step."""

import bisect
import functools
import itertools
import math
import random
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

GOLDEN_RATIO = (math.sqrt(5) - 1) / 2


class Draw(NamedTuple):
    """The clips of one forward pass."""

    padded_samples: int
    clips: list[int]  # their indices


@dataclass(frozen=True)
class BucketSampler:
    """An endless, seeded sampler that draws each step's clips from one duration bucket.

    Every rank works out the same global batches, and takes its own slice of each, so no rank waits for a longer batch.
    The order of buckets doesn't depend on the number of ranks.
    """

    lengths: Sequence[int]  # of the clips, in audio samples
    bucket_samples: Sequence[int]
    micro_batch: int
    accumulation: int = 1
    rank: int = 0
    world_size: int = 1
    seed: int = 0
    warmup: int = 0

    def __iter__(self) -> Iterator[Draw]:
        return self.draws(self._bucket_order(), str(self.seed))

    @property
    def global_batch(self) -> int:
        return self.micro_batch * self.accumulation * self.world_size

    def members(self) -> list[list[int]]:
        """Return the indices of the clips in each bucket. A clip is in the shortest bucket that it fits into."""
        members: list[list[int]] = [[] for _ in self.bucket_samples]
        for clip, length in enumerate(self.lengths):
            members[bisect.bisect_left(self.bucket_samples, length)].append(clip)
        return members

    def draws(self, buckets: Iterable[int], seed: str) -> Iterator[Draw]:
        """Yield this rank's micro-batches for one optimizer step from each of `buckets`, in turn."""
        streams = [_shuffled_forever(clips, f"{seed}/{bucket}") for bucket, clips in enumerate(self.members())]
        clips_per_rank = self.micro_batch * self.accumulation
        rank_start = self.rank * clips_per_rank
        for bucket in buckets:
            global_batch = list(itertools.islice(streams[bucket], self.global_batch))
            for start in range(rank_start, rank_start + clips_per_rank, self.micro_batch):
                yield Draw(self.bucket_samples[bucket], global_batch[start : start + self.micro_batch])

    def imbalance(self, start: int, steps: int) -> float:
        """Return how much longer than average the padded clips are in a window of steps, as a fraction: 0.02 for 2%.

        The window has `steps` steps, from step `start` on. The average is over all clips.
        """
        counts = self._clip_counts
        total_samples = sum(count * samples for count, samples in zip(counts, self.bucket_samples, strict=True))
        overall_mean = total_samples / sum(counts)
        buckets = itertools.islice(self._bucket_order(), start, start + steps)
        mean_of_steps = sum(self.bucket_samples[bucket] for bucket in buckets) / steps
        return mean_of_steps / overall_mean - 1

    @functools.cached_property
    def _clip_counts(self) -> list[int]:
        """Return the number of clips in each bucket."""
        return [len(clips) for clips in self.members()]

    def _bucket_order(self) -> Iterator[int]:
        """Yield each step's bucket, for ever. After warm-up, buckets come in proportion to their numbers of clips."""
        counts = self._clip_counts
        # Warm-up visits each bucket, the longest first: the allocator grows once, and a batch too large fails at once.
        longest_first = [bucket for bucket in reversed(range(len(counts))) if counts[bucket]]
        yield from itertools.islice(itertools.cycle(longest_first), self.warmup)
        # Multiples of the golden ratio spread evenly, so even a short window has the subset's mix of durations.
        cumulative = list(itertools.accumulate(counts))
        for step in itertools.count():
            quantile = (0.5 + step * GOLDEN_RATIO) % 1
            yield bisect.bisect_right(cumulative, quantile * cumulative[-1])


class OnePass:
    """A sampler for one epoch, which draws every clip once.

    A bucket's last step is filled up with repeats, so that all ranks have the same work.
    """

    def __init__(self, sampler: BucketSampler) -> None:
        self._sampler = sampler
        self._epoch = 0
        self._bucket_steps = [math.ceil(len(clips) / sampler.global_batch) for clips in sampler.members()]

    def set_epoch(self, epoch: int) -> None:
        self._epoch = epoch

    def __len__(self) -> int:
        """Return the number of micro-batches that a rank draws in an epoch."""
        return sum(self._bucket_steps) * self._sampler.accumulation

    def __iter__(self) -> Iterator[Draw]:
        """Yield an epoch's draws: one step from each bucket as a warm-up, longest first, and then the rest shuffled."""
        seed = f"{self._sampler.seed}/pass {self._epoch}"
        buckets = reversed(range(len(self._bucket_steps)))
        longest_first = [bucket for bucket in buckets if self._bucket_steps[bucket]]
        remaining = []
        for bucket in longest_first:
            remaining += [bucket] * (self._bucket_steps[bucket] - 1)
        shuffled = random.Random(seed).sample(remaining, len(remaining))
        return self._sampler.draws(longest_first + shuffled, seed)


def _shuffled_forever(clips: list[int], seed: str) -> Iterator[int]:
    """Yield the clips again and again, in a new random order each time."""
    generator = random.Random(seed)
    while True:
        yield from generator.sample(clips, len(clips))
