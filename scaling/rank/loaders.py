"""The DataLoaders of this process, however deep in a user's code they are."""

import collections
import contextlib
import functools
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils.data.dataloader import DataLoader, _BaseDataLoaderIter

from scaling.rank import marks
from scaling.rank.patching import wrap
from scaling.record.result import InputTotals


class Loaders:
    """There is one, from `watch_loaders`. A loader that is read without gradients is evaluation, and is left out."""

    def forget(self, *, marking: bool) -> None:
        self._marking = marking  # then the wait for a loader is the step's input
        self.loaded, self.workers, self.prefetch_batches, self._to_hold = 0, 0, 0, 0
        self.emptied = False  # of the batches that were loaded during a slow start
        self.sizes: tuple[int, int] | None = None  # the samples and this rank's batches in a pass of the last one read
        self.reset_totals()

    def reset_totals(self) -> None:
        self._wait_s, self._restart_s, self._restarts = 0.0, 0.0, 0

    def totals(self) -> InputTotals:
        ready = 0 if self.emptied else self.prefetch_batches
        return InputTotals(self._wait_s, self._restarts, ready, self._restart_s, self.workers)

    def hold_ahead(self) -> None:
        """Empties a loader, and costs its owner no batch. Those that are ready move to a queue of ours, which from then
        on gives one only for each that it takes.
        """
        self._to_hold, self.emptied = self.prefetch_batches, True

    def start(self, start: Callable[..., Any], loader: Any) -> Any:
        with self._waiting() as seconds:
            batches = start(loader)
        self._restart_s += sum(seconds) if loader.num_workers and not loader.persistent_workers else 0.0
        vars(batches)["_held_ahead"] = collections.deque()  # anew, since persistent workers keep their iterator
        with contextlib.suppress(Exception):  # a stream has no length, and says so in its own way
            vars(batches)["_sizes"] = len(loader.dataset), len(loader)
        return batches

    def next(self, next_batch: Callable[..., Any], batches: Any) -> Any:
        if not torch.is_grad_enabled():
            return next_batch(batches)
        self.workers, at_an_end = batches._num_workers, not batches._num_yielded
        self.prefetch_batches = self.workers * (getattr(batches, "_prefetch_factor", 0) or 0)
        try:
            with self._waiting() as seconds:
                batch = self._in_turn(next_batch, batches)
        except StopIteration:
            self._restarts, at_an_end = self._restarts + 1, True
            raise
        finally:
            self._restart_s += sum(seconds) if at_an_end and self.workers and not batches._persistent_workers else 0.0
        self.loaded, self.sizes = self.loaded + 1, vars(batches).get("_sizes")
        return batch

    def _in_turn(self, next_batch: Callable[..., Any], batches: Any) -> Any:
        held = vars(batches).get("_held_ahead")
        if held is None or not (held or self._to_hold):
            return next_batch(batches)
        with contextlib.suppress(StopIteration):
            for _ in range(1 + self._to_hold):
                held.append(next_batch(batches))
        self._to_hold = 0
        return held.popleft() if held else next_batch(batches)

    @contextlib.contextmanager
    def _waiting(self) -> Iterator[list[float]]:
        """The list gains the seconds, if a step had to wait for them."""
        seconds: list[float] = []
        counts = threading.current_thread() is threading.main_thread() and torch.is_grad_enabled()
        if counts and self._marking:
            marks.mark(marks.OPTIMIZER)
        start = time.perf_counter()
        try:
            yield seconds
        finally:
            seconds.append(counts * (time.perf_counter() - start))
            self._wait_s += seconds[0]
            if counts and self._marking:
                marks.mark(marks.INPUT)


def watch_loaders(*, marking: bool) -> Loaders:
    _installed().forget(marking=marking)
    return _installed()


@functools.cache
def _installed() -> Loaders:
    loaders = Loaders()
    wrap(DataLoader, "__iter__", loaders.start)
    wrap(_BaseDataLoaderIter, "__next__", loaders.next)
    return loaders
