"""Looking through a loader for the batch that needs the most memory."""

import copy
import itertools
import random
import time
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch.utils.data import DataLoader, IterableDataset

from scaling.record.sizes import DataSeen

TIME_LIMIT_S = 20.0
TIME_LIMIT_IF_ALIKE_S = 2.0  # for as long as all have had one shape
MIN_BATCHES = 8  # however long they take
MAX_BATCHES = 10_000
MAX_SAMPLES = 1_000_000

Lengths = tuple[int, ...]  # of each dimension of each tensor in a batch


class LargestBatch(NamedTuple):
    batch: Any
    seen: DataSeen


def largest_batch(batches: Iterable[Any], min_batches: int = 0) -> LargestBatch | None:
    """Return the largest batch that a loader or another iterable can give, as far as time allows. None if it has none.

    A DataLoader that takes a fixed number of samples may put its longest ones together in any epoch, so that batch is
    made. Of anything else, the largest of the first batches is taken.
    """
    if isinstance(batches, DataLoader) and _takes_fixed_number_of_samples(batches):
        try:
            return _batch_of_longest_samples(batches)
        except Exception as error:  # Its data set may work only in a worker, or its collation only on whole batches.
            print(f"The samples cannot be read one by one, so whole batches are: {error!r}")
    return _largest_of_first_batches(batches, max(MIN_BATCHES, min_batches))


def tensors_of(batch: Any) -> Iterator[torch.Tensor]:
    """Yield all the tensors in a batch, however deeply they are nested."""
    if isinstance(batch, torch.Tensor):
        yield batch
    elif isinstance(batch, Mapping):
        yield from tensors_of(list(batch.values()))
    elif isinstance(batch, list | tuple):
        for item in batch:
            yield from tensors_of(item)
    elif hasattr(batch, "__dataclass_fields__"):
        yield from tensors_of([getattr(batch, name, None) for name in batch.__dataclass_fields__])


def _takes_fixed_number_of_samples(loader: DataLoader[Any]) -> bool:
    if isinstance(loader.dataset, IterableDataset):
        return False
    sampler: Any = loader.batch_sampler
    while hasattr(sampler, "batch_sampler"):  # Accelerate wraps the script's own.
        sampler = sampler.batch_sampler
    return type(sampler) is torch.utils.data.BatchSampler


def _batch_of_longest_samples(loader: DataLoader[Any]) -> LargestBatch:
    """Return a batch that holds the longest sample in each dimension, from a look at the samples in random order."""
    dataset: Any = loader.dataset
    assert loader.batch_sampler is not None
    batch_size = len(next(iter(loader.batch_sampler)))

    def collated(samples: list[Any]) -> Any:
        return loader.collate_fn(copy.deepcopy(samples))  # It may change them.

    seen: dict[Lengths, int] = {}  # a sample's index, by its lengths
    count = 0
    start = time.monotonic()
    for index in random.Random(0).sample(range(len(dataset)), min(len(dataset), MAX_SAMPLES)):
        seen.setdefault(_lengths_in(loader.collate_fn([copy.copy(dataset[index])])), index)
        count += 1
        if _is_out_of_time(start, vary=len(seen) > 1):
            break
    if len({len(lengths) for lengths in seen}) > 1 or not any(seen):
        raise ValueError("their tensors cannot be compared")

    by_size = sorted(seen, key=sum, reverse=True)
    longest_by_dimension = [max(by_size, key=lambda lengths: lengths[at]) for at in range(len(by_size[0]))]
    longest = list(dict.fromkeys([by_size[0], *longest_by_dimension]))
    samples = [dataset[seen[lengths]] for lengths in longest]
    # A random crop or change of speed gives a sample other lengths each time.
    if [_lengths_in(collated([sample])) for sample in samples] != longest:
        raise ValueError("their lengths are random")
    is_complete = count == len(dataset) and len(samples) <= batch_size
    has_room = len(samples) < batch_size
    samples = (samples + [samples[0]] * batch_size)[:batch_size]
    batch = collated(samples)
    if has_room:  # A model may skip its attention mask if nothing is padded, and so need less.
        padded = collated([*samples[:-1], dataset[seen[by_size[-1]]]])
        if _lengths_in(padded) == _lengths_in(batch):
            batch = padded
    return LargestBatch(batch, DataSeen(count, "samples", vary=len(seen) > 1, is_complete=is_complete))


def _largest_of_first_batches(batches: Iterable[Any], min_batches: int) -> LargestBatch | None:
    """Return the batch with the most elements among the first. Only of a list are they known to be all there are."""
    largest = None
    largest_elements = -1
    shapes = set()
    count = 0
    start = time.monotonic()
    for batch in itertools.islice(batches, MAX_BATCHES):
        count += 1
        shapes.add(_lengths_in(batch))
        elements = sum(tensor.numel() for tensor in tensors_of(batch))
        if elements > largest_elements:
            largest = batch
            largest_elements = elements
        if count >= min_batches and _is_out_of_time(start, vary=len(shapes) > 1):
            break
    if not count:
        return None
    is_complete = isinstance(batches, list | tuple) and count == len(batches)
    return LargestBatch(largest, DataSeen(count, "batches", vary=len(shapes) > 1, is_complete=is_complete))


def _lengths_in(batch: Any) -> Lengths:
    return tuple(length for tensor in tensors_of(batch) for length in tensor.shape)


def _is_out_of_time(start: float, *, vary: bool) -> bool:
    return time.monotonic() - start > (TIME_LIMIT_S if vary else TIME_LIMIT_IF_ALIKE_S)
