"""Feeding a workload's batches to the trainer: restarted when they end, counted, and moved to the device."""

import contextlib
import copy
import dataclasses
import time
from collections import defaultdict
from collections.abc import Callable, Generator, Hashable, Mapping, MutableMapping, Sequence, Sized
from typing import Any

import torch

from scaling.errors import UsageError
from scaling.rank.first_batches import RECORDER
from scaling.rank.loaders import watch_loaders
from scaling.record.result import InputTotals
from scaling.workloads.contract import Workload

MAX_PIECES_PER_BATCH = 16  # into which we expect a user's iterable to cut a DataLoader's batch


class Feed:
    """Gives a workload's batches without end, and counts their samples, their work and the time spent waiting."""

    def __init__(self, workload: Workload, batch_size: int, device: torch.device, *, exact: bool) -> None:
        """Prepare to draw the workload's batches.

        With `exact`, a first batch that is not of `batch_size` is refused, since the global batch would then not be the
        same at each GPU count.
        """
        self._workload = workload
        self._batch_size = batch_size
        self._device = device
        self._exact = exact
        self._batches = self._endless_batches()
        self._count_samples: Callable[[Any], int] | None = None
        self.loaders = watch_loaders(marking=False)
        self.shapes: list[Hashable] | None = None  # If it is a list, the shapes of each batch are added to it.
        self.batches_drawn = 0  # including those that were discarded
        self.reset_totals()

    def reset_totals(self) -> None:
        """Set the counts of samples, work, restarts and waiting time to zero."""
        self.samples = 0
        self.restarts = 0
        self.wait_s = 0.0
        self.work: defaultdict[str, float] = defaultdict(float)
        self.loaders.reset_totals()

    def totals(self) -> InputTotals:
        """Return the waits for batches and the restarts since `reset_totals`, with those of any DataLoader inside."""
        of_loaders = self.loaders.totals()
        return dataclasses.replace(of_loaders, wait_s=self.wait_s, restarts=max(self.restarts, of_loaders.restarts))

    def discard_prefetched(self, batches_per_step: int) -> None:
        """Throw away as many batches as the DataLoader may have ready.

        They go in whole steps, so that the batches of a step stay together. A user's iterable may cut the loader's
        batches up, so it can take several of ours to use up one of those.
        """
        prefetched = self.loaders.prefetch_batches
        loaded_before = self.loaders.batches_loaded
        max_discarded = MAX_PIECES_PER_BATCH * prefetched * batches_per_step
        for discarded in range(max_discarded):
            queue_is_used_up = self.loaders.batches_loaded - loaded_before >= prefetched
            is_between_steps = discarded % batches_per_step == 0
            if queue_is_used_up and is_between_steps:
                break
            next(self._batches)
        self.loaders.emptied = True

    def restart(self) -> None:
        """Start the data again, so that the next batch pays for the loader's start, as an epoch's first does."""
        self.close()
        self._batches = self._endless_batches()
        self.loaders.emptied = True

    def batches_per_pass(self) -> int | None:
        """Return the number of batches in one pass over the workload's data, or None if that is not known."""
        batches = self._workload.batches
        if isinstance(batches, Sized):
            with contextlib.suppress(TypeError):  # A DataLoader has a length only if its sampler or data set has one.
                return len(batches)
        return None

    def close(self) -> None:
        """End a DataLoader's workers now. Left to the garbage collector, each would wait for a timeout."""
        self._batches.close()

    def next(self) -> Any:
        """Return the next batch, on the device."""
        return to_device(self.next_on_host(), self._device)

    def next_on_host(self) -> Any:
        """Return the next batch as the workload gives it, and add its samples, work and waiting time to the totals."""
        start = time.perf_counter()
        batch = next(self._batches)
        self.wait_s += time.perf_counter() - start
        if self._count_samples is None:
            self._count_samples = self._checked_sample_counter(batch)
        if self.shapes is not None:
            self.shapes.append(tuple(shapes_in(batch)))
        self.samples += int(self._count_samples(batch))
        if self._workload.work is not None:
            work = self._workload.work(batch)
            if not isinstance(work, Mapping):
                raise UsageError(f"Workload.work returned {work!r:.40}. Name the unit, as in {{'tokens': 4096}}.")
            for unit, amount in work.items():
                self.work[unit] += float(amount)
        return batch

    def _checked_sample_counter(self, first_batch: Any) -> Callable[[Any], int]:
        """Return the function that counts a batch's samples: the workload's own, or one made to suit the first batch.

        If the feed needs exact batches, raise UsageError unless the first one has `batch_size` samples.
        """
        count_samples = self._workload.samples or _sample_counter(first_batch, self._batch_size)
        if self._exact:
            samples = count_samples(first_batch)
            if samples != self._batch_size:
                raise UsageError(
                    f"The first batch holds {samples} samples, and global_batch_size needs {self._batch_size} from "
                    "each rank. Build batches of ctx.batch_size samples."
                )
        return count_samples

    def _endless_batches(self) -> Generator[Any, None, None]:
        """Yield the workload's batches, epoch after epoch. Raise UsageError if an epoch has none."""
        batches = self._workload.batches
        epoch = 0
        while True:
            sampler: Any = getattr(batches, "sampler", None)
            if hasattr(sampler, "set_epoch"):
                sampler.set_epoch(epoch)
            is_empty = True
            for batch in batches:
                is_empty = False
                self.batches_drawn += 1
                RECORDER.note_fed(batch)
                yield batch
            if is_empty and epoch == 0:
                raise UsageError("Workload.batches is empty. With drop_last, a rank needs a whole batch.")
            if is_empty:
                raise UsageError(
                    "Workload.batches ended and cannot be restarted. Give a list, a DataLoader or an endless generator."
                )
            epoch += 1
            self.restarts += 1


def _sample_counter(first_batch: Any, batch_size: int) -> Callable[[Any], int]:
    """Return a function that counts the samples in batches that are built like `first_batch`.

    It counts what a batch really holds, since a short one, or a loader with a size of its own, would falsify a rate.
    Only a batch without tensors is taken to hold `batch_size`.
    """
    shapes = shapes_in(first_batch)
    if not shapes:
        return lambda batch: batch_size
    index = _index_of_batch_tensor(shapes, batch_size)
    # The common kinds of batch are counted without a walk over all their tensors in each step.
    if isinstance(first_batch, torch.Tensor):
        return lambda batch: batch.shape[0]
    if isinstance(first_batch, list | tuple):
        items_up_to_index = first_batch[: index + 1]
        if all(torch.is_tensor(item) and item.ndim for item in items_up_to_index):
            return lambda batch: batch[index].shape[0]
    return lambda batch: shapes_in(batch)[index][0]


def _index_of_batch_tensor(shapes: Sequence[torch.Size], batch_size: int) -> int:
    """Return which of a batch's tensors has the samples as its first dimension. Raise UsageError if that is unclear."""
    first_dimensions = [shape[0] for shape in shapes]
    if batch_size in first_dimensions:
        return first_dimensions.index(batch_size)
    all_agree = len(set(first_dimensions)) == 1
    batch_comes_second = all(len(shape) > 1 and shape[1] == batch_size for shape in shapes)
    if all_agree and not batch_comes_second:  # The loader has a batch size of its own.
        return 0
    raise UsageError(
        f"ctx.batch_size is {batch_size}, and the first batch has tensors of shape "
        f"{', '.join(str(list(shape)) for shape in shapes)}, so its samples cannot be counted. Put the batch "
        "dimension first, or give Workload(samples=lambda batch: ...)."
    )


def shapes_in(batch: Any) -> list[torch.Size]:
    """Return the shapes of all tensors in a batch, however deeply they are nested, leaving out scalars."""
    if isinstance(batch, torch.Tensor):
        return [batch.shape] if batch.ndim else []
    if isinstance(batch, Mapping):
        batch = list(batch.values())
    elif dataclasses.is_dataclass(batch):
        batch = [getattr(batch, field.name) for field in dataclasses.fields(batch)]
    shapes = []
    if isinstance(batch, list | tuple):
        for item in batch:
            shapes += shapes_in(item)
    return shapes


def to_device(batch: Any, device: torch.device) -> Any:
    """Return a batch of the same structure, with all of its tensors on the device.

    From pinned memory, the copies are only queued, and the host goes on.
    """
    if type(batch) is tuple or type(batch) is list:  # This is the common batch, so it gets a fast path.
        moved = [
            item.to(device, non_blocking=True) if type(item) is torch.Tensor else to_device(item, device)
            for item in batch
        ]
        return type(batch)(moved)
    if callable(getattr(batch, "to", None)):
        try:
            return batch.to(device, non_blocking=True)
        except TypeError:  # A user's own class may take only the device.
            return batch.to(device)
    if isinstance(batch, MutableMapping):
        mapping = copy.copy(batch)
        mapping.update({key: to_device(value, device) for key, value in batch.items()})
        return mapping
    if isinstance(batch, list | tuple):
        items = [to_device(item, device) for item in batch]
        is_named_tuple = hasattr(batch, "_fields")
        return type(batch)(*items) if is_named_tuple else type(batch)(items)
    if dataclasses.is_dataclass(batch) and not isinstance(batch, type):
        names = [field.name for field in dataclasses.fields(batch) if field.init]
        return dataclasses.replace(batch, **{name: to_device(getattr(batch, name), device) for name in names})
    return batch
