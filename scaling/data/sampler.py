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
    clips: list[int]


@dataclass(frozen=True)
class BucketSampler:
    """Endless and seeded. Every rank works out the same global batches, and takes its own slice of each.

    A step draws from one bucket, so no rank waits for a longer batch. The order of buckets doesn't depend on the
    number of ranks.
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
        return self.draws(self._bucket_order(self._sizes), str(self.seed))

    @property
    def global_batch(self) -> int:
        return self.micro_batch * self.accumulation * self.world_size

    def members(self) -> list[list[int]]:
        """The clips of each bucket."""
        members: list[list[int]] = [[] for _ in self.bucket_samples]
        for clip, length in enumerate(self.lengths):
            members[bisect.bisect_left(self.bucket_samples, length)].append(clip)
        return members

    def draws(self, buckets: Iterable[int], seed: str) -> Iterator[Draw]:
        """This rank's batches, for a step from each of `buckets`."""
        streams = [_shuffled_forever(clips, f"{seed}/{bucket}") for bucket, clips in enumerate(self.members())]
        share = self.micro_batch * self.accumulation
        for bucket in buckets:
            global_batch = list(itertools.islice(streams[bucket], self.global_batch))
            for start in range(self.rank * share, (self.rank + 1) * share, self.micro_batch):
                yield Draw(self.bucket_samples[bucket], global_batch[start : start + self.micro_batch])

    def imbalance(self, start: int, steps: int) -> float:
        """By how much the batches of these steps are longer than the subset's mean."""
        sizes = self._sizes
        mean = sum(size * samples for size, samples in zip(sizes, self.bucket_samples, strict=True)) / sum(sizes)
        buckets = itertools.islice(self._bucket_order(sizes), start, start + steps)
        return sum(self.bucket_samples[bucket] for bucket in buckets) / steps / mean - 1

    @functools.cached_property
    def _sizes(self) -> list[int]:
        return [len(clips) for clips in self.members()]

    def _bucket_order(self, sizes: list[int]) -> Iterator[int]:
        # Warm-up tours the shapes, the longest first: the allocator grows once, and a batch too large fails at once.
        longest_first = [bucket for bucket in reversed(range(len(sizes))) if sizes[bucket]]
        yield from itertools.islice(itertools.cycle(longest_first), self.warmup)
        # Multiples of the golden ratio spread evenly, so even a short window has the subset's mix of durations.
        cumulative = list(itertools.accumulate(sizes))
        for step in itertools.count():
            yield bisect.bisect_right(cumulative, (0.5 + step * GOLDEN_RATIO) % 1 * cumulative[-1])


class OnePass:
    """Every clip once. A bucket's last step is filled up with repeats, so that all ranks have the same work."""

    def __init__(self, sampler: BucketSampler) -> None:
        self._sampler, self._epoch = sampler, 0
        self._steps = [math.ceil(len(clips) / sampler.global_batch) for clips in sampler.members()]  # by bucket

    def set_epoch(self, epoch: int) -> None:
        self._epoch = epoch

    def __len__(self) -> int:
        return sum(self._steps) * self._sampler.accumulation

    def __iter__(self) -> Iterator[Draw]:
        seed = f"{self._sampler.seed}/pass {self._epoch}"
        tour = [bucket for bucket in reversed(range(len(self._steps))) if self._steps[bucket]]  # for warm-up
        rest = [bucket for bucket in tour for _ in range(self._steps[bucket] - 1)]
        return self._sampler.draws(tour + random.Random(seed).sample(rest, len(rest)), seed)


def _shuffled_forever(clips: list[int], seed: str) -> Iterator[int]:
    generator = random.Random(seed)
    while True:
        yield from generator.sample(clips, len(clips))
