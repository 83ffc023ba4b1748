"""Watching the DataLoaders of this process, however deep in a user's code they are."""

import collections
import contextlib
import functools
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.utils.data import DataLoader, IterableDataset

from scaling import torch_private
from scaling.rank import marks
from scaling.rank.patching import wrap
from scaling.rank.signal_errors import came_from_signal_handler
from scaling.record.result import InputTotals

# The attributes that we add to a DataLoader's iterator.
HELD_BATCHES = "_held_ahead"
EPOCH_SIZE = "_sizes"
BATCH_SIZE = "_samples_in_batch"
USES = "_uses"
KNOWN_SAMPLERS = ("torch.", "accelerate.")  # by their modules


class EpochSize(NamedTuple):
    samples: int  # in the data set
    batches: int  # that this rank's loader gives in a pass over it


class Loaders:
    """Counts the batches that all DataLoaders give, and the time that training waits for them.

    A process has one instance, from `watch_loaders`. A loader that is read without gradients serves evaluation, and is
    left out. So is a pass whose batches the model has only evaluated, as Hugging Face's Trainer reads one.
    """

    def reset(self, *, marking: bool) -> None:
        """Forget all that was seen. With `marking`, each wait for a loader is marked as the step's input time."""
        self._marking = marking
        self.batches_loaded = 0
        self.emptied = False  # whether the batches that piled up during a slow start are out of the way
        self._batches_to_hold = 0
        # These describe the loader that was read last.
        self.workers = 0
        self.prefetch_batches = 0
        self.epoch_size: EpochSize | None = None
        self.batch_size: int | None = None  # as the loader states it
        self.keeps_workers = False  # between passes. This is of the loader that was started last
        self.uses: set[str] = set()  # of its present pass: "training", "evaluation" or both. An observer adds them.
        self.on_batch: Callable[[Any], None] | None = None  # It is shown each batch that is counted.
        self.asks_any_sampler = True  # for its length
        self.reset_totals()

    def reset_totals(self) -> None:
        """Set the waiting times and the count of the loaders' restarts to zero."""
        self._wait_s = 0.0
        self._restart_s = 0.0
        self._restarts = 0

    def totals(self) -> InputTotals:
        """Return the time spent waiting for loaders and their restarts since `reset_totals`.

        It also says how many batches may have been ready beforehand, which is none if the prefetch queue was emptied.
        """
        ready_batches = 0 if self.emptied else self.prefetch_batches
        return InputTotals(self._wait_s, self._restarts, ready_batches, self._restart_s, self.workers)

    def hold_ahead(self) -> None:
        """Cancel the loader's head start: at the next read, move its prefetched batches to a queue of ours.

        No batch is lost. Each later read waits for one new batch from the loader, and returns the oldest in that queue.
        """
        self._batches_to_hold = self.prefetch_batches
        self.emptied = True

    def on_start(self, make_iterator: Callable[..., Any], loader: Any) -> Any:
        """Stand in for `DataLoader.__iter__`: time the start of a pass, and prepare its iterator for `on_next`."""
        wait_start = self._begin_wait()
        try:
            iterator = make_iterator(loader)
        finally:
            wait_s = self._end_wait(wait_start)
        if loader.num_workers and not loader.persistent_workers:  # Such workers are started anew for each pass.
            self._restart_s += wait_s
        self.keeps_workers = bool(loader.persistent_workers)
        vars(iterator)[HELD_BATCHES] = collections.deque()  # Anew, since persistent workers keep their iterator.
        vars(iterator)[BATCH_SIZE] = loader.batch_size
        vars(iterator)[USES] = set()
        if self.asks_any_sampler or _has_plain_length(loader):
            vars(iterator)[EPOCH_SIZE] = _epoch_size_of(loader)
        return iterator

    def on_next(self, next_batch: Callable[..., Any], iterator: Any) -> Any:
        """Stand in for the `__next__` of a DataLoader's iterator: return the next batch, and time and count it."""
        if not torch.is_grad_enabled():  # An evaluation's batches are not counted.
            return next_batch(iterator)
        self.uses = vars(iterator).setdefault(USES, set())
        if self.uses == {"evaluation"}:
            return next_batch(iterator)
        self.workers = torch_private.loader_workers(iterator)
        self.prefetch_batches = self.workers * torch_private.loader_prefetch_factor(iterator)
        is_first_batch = torch_private.batches_yielded(iterator) == 0
        is_past_end = False
        wait_start = self._begin_wait()
        try:
            batch = self._next_through_held_batches(next_batch, iterator)
        except StopIteration:
            self._restarts += 1
            is_past_end = True
            raise
        finally:
            wait_s = self._end_wait(wait_start)
            # Workers that are not persistent start before a pass's first batch, and stop after its last.
            is_edge_of_pass = is_first_batch or is_past_end
            if is_edge_of_pass and self.workers and not torch_private.loader_keeps_workers(iterator):
                self._restart_s += wait_s
        self.batches_loaded += 1
        self.epoch_size = vars(iterator).get(EPOCH_SIZE)
        self.batch_size = vars(iterator).get(BATCH_SIZE)
        if self.on_batch:
            self.on_batch(batch)
        return batch

    def _next_through_held_batches(self, next_batch: Callable[..., Any], iterator: Any) -> Any:
        """Return the iterator's next batch, by way of a queue of held batches if one is in use.

        After `hold_ahead`, one call moves all the batches that the loader has prefetched to that queue. Each later call
        adds one and gives out the oldest, so that training has to wait for the loader as if it had no head start.
        """
        held = vars(iterator).get(HELD_BATCHES)
        if held is None:  # The iterator was made before we began to watch.
            return next_batch(iterator)
        if not held and not self._batches_to_hold:  # The queue is not in use.
            return next_batch(iterator)
        with contextlib.suppress(StopIteration):
            for _ in range(1 + self._batches_to_hold):
                held.append(next_batch(iterator))
        self._batches_to_hold = 0
        if held:
            return held.popleft()
        return next_batch(iterator)  # The pass is over, so this raises StopIteration.

    def _begin_wait(self) -> float | None:
        """Return the time at which a wait for a loader begins, or None if this wait holds up no training step.

        That is so on a background thread, and during an evaluation, which runs without gradients.
        """
        if not marks.on_training_thread() or not torch.is_grad_enabled():
            return None
        if self._marking:
            marks.mark(marks.OPTIMIZER)  # The step's time up to here counts as the optimizer's, not as input.
        return time.perf_counter()

    def _end_wait(self, start: float | None) -> float:
        """Add the wait that began at `start` to the total, and return its seconds. Return 0 if `start` is None."""
        if start is None:
            return 0.0
        seconds = time.perf_counter() - start
        self._wait_s += seconds
        if self._marking:
            marks.mark(marks.INPUT)
        return seconds


def _epoch_size_of(loader: Any) -> EpochSize | None:
    """Return the size of a pass over a loader, or None if it has no length."""
    try:
        return EpochSize(len(loader.dataset), len(loader))
    except Exception as error:  # A stream has no length, and each says so in its own way.
        if came_from_signal_handler(error):
            raise
        return None


def _has_plain_length(loader: Any) -> bool:
    """Return whether asking a loader for its length is sure to change nothing.

    A user's own sampler may shuffle to find its length, and so draw random numbers. A stream may be read for it.
    """
    if isinstance(loader.dataset, IterableDataset):
        return False
    sampler = loader.sampler if loader.batch_sampler is None else loader.batch_sampler
    while sampler is not None:
        if not type(sampler).__module__.startswith(KNOWN_SAMPLERS):
            return False
        sampler = vars(sampler).get("batch_sampler", vars(sampler).get("sampler"))  # the one inside it
    return True


def watch_loaders(*, marking: bool) -> Loaders:
    """Return the process's one watcher of DataLoaders, after resetting it."""
    loaders = _installed_loaders()
    loaders.reset(marking=marking)
    return loaders


@functools.cache
def _installed_loaders() -> Loaders:
    """Return the watcher of DataLoaders. The first call makes it and hooks it into PyTorch."""
    loaders = Loaders()
    wrap_data_loaders(loaders.on_start, loaders.on_next)
    return loaders


def wrap_data_loaders(on_start: Callable[..., Any], on_next: Callable[..., Any]) -> None:
    """Route each DataLoader's `__iter__` through `on_start`, and its iterator's `__next__` through `on_next`."""
    wrap(DataLoader, "__iter__", on_start)
    wrap(torch_private.LoaderIterator, "__next__", on_next)
