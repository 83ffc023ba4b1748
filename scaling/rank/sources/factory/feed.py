"""A workload's batches: restarted when they end, counted, and moved to the device."""

import contextlib
import copy
import dataclasses
import time
from collections import defaultdict
from collections.abc import Callable, Generator, Hashable, Mapping, MutableMapping, Sized
from typing import Any

import torch

from scaling.errors import UsageError
from scaling.rank.first_batches import RECORDER
from scaling.rank.loaders import watch_loaders
from scaling.record.result import InputTotals
from scaling.workloads.contract import Workload

MOST_PIECES = 16


class Feed:
    def __init__(self, workload: Workload, batch_size: int, device: torch.device, *, exact: bool) -> None:
        """`exact` refuses a loader that ignores `batch_size`, which would make strong scaling weak."""
        self._workload, self._batch_size, self._device, self._exact = workload, batch_size, device, exact
        self._batches = self._forever()
        self._count: Callable[[Any], int] | None = None
        self.loaders = watch_loaders(marking=False)
        self.shapes: list[Hashable] | None = None  # a list here gains those of each batch
        self.drawn = 0  # batches, with those that were discarded
        self.reset_totals()

    def reset_totals(self) -> None:
        self.samples, self.restarts, self.wait_s = 0, 0, 0.0
        self.work: defaultdict[str, float] = defaultdict(float)
        self.loaders.reset_totals()

    def totals(self) -> InputTotals:
        inner = self.loaders.totals()
        return dataclasses.replace(inner, wait_s=self.wait_s, restarts=max(self.restarts, inner.restarts))

    def discard_prefetched(self, in_a_step: int) -> None:
        """In whole steps, so that the batches of a step stay together. A user's iterable may cut a loader's up."""
        ready, before = self.loaders.prefetch_batches, self.loaders.loaded
        for discarded in range(MOST_PIECES * ready * in_a_step):
            if self.loaders.loaded - before >= ready and not discarded % in_a_step:
                break
            next(self._batches)
        self.loaders.emptied = True

    def restart(self) -> None:
        """The next batch is the first of a pass, and pays for the loader's start as it does in training."""
        self.close()
        self._batches, self.loaders.emptied = self._forever(), True

    def batches_per_pass(self) -> int | None:
        batches = self._workload.batches
        with contextlib.suppress(TypeError):  # a DataLoader has a length only if its sampler or data set has one
            return len(batches) if isinstance(batches, Sized) else None
        return None

    def close(self) -> None:
        """Ends a DataLoader's workers now. Left to the garbage collector, each would wait for a timeout."""
        self._batches.close()

    def next(self) -> Any:
        return to_device(self.next_on_host(), self._device)

    def next_on_host(self) -> Any:
        start = time.perf_counter()
        batch = next(self._batches)
        self.wait_s += time.perf_counter() - start
        if self._count is None:
            self._count = self._workload.samples or _sample_counter(batch, self._batch_size)
            if self._exact and (samples := self._count(batch)) != self._batch_size:
                raise UsageError(
                    f"The first batch holds {samples} samples, and global_batch_size needs {self._batch_size} from "
                    "each rank. Build batches of ctx.batch_size samples."
                )
        if self.shapes is not None:
            self.shapes.append(tuple(shapes_in(batch)))
        self.samples += int(self._count(batch))
        if self._workload.work is not None:
            work = self._workload.work(batch)
            if not isinstance(work, Mapping):
                raise UsageError(f"Workload.work returned {work!r:.40}. Name the unit, as in {{'tokens': 4096}}.")
            for unit, amount in work.items():
                self.work[unit] += float(amount)
        return batch

    def _forever(self) -> Generator[Any, None, None]:
        batches, epoch = self._workload.batches, 0
        while True:
            if hasattr(sampler := getattr(batches, "sampler", None), "set_epoch"):
                sampler.set_epoch(epoch)  # type: ignore[union-attr]
            empty = True
            for batch in batches:
                empty = False
                self.drawn += 1
                RECORDER.note_fed(batch)
                yield batch
            if empty and epoch == 0:
                raise UsageError("Workload.batches is empty. With drop_last, a rank needs a whole batch.")
            if empty:
                raise UsageError(
                    "Workload.batches ended and cannot be restarted. Give a list, a DataLoader or an endless generator."
                )
            epoch += 1
            self.restarts += 1


def _sample_counter(first_batch: Any, batch_size: int) -> Callable[[Any], int]:
    """Counts what a batch really holds: a short one, or a loader with a size of its own, would falsify a rate."""
    shapes = shapes_in(first_batch)
    if not shapes:
        return lambda batch: batch_size
    leading = [shape[0] for shape in shapes]
    if batch_size in leading:
        place = leading.index(batch_size)
    elif len(set(leading)) == 1 and not all(shape[1:2] == (batch_size,) for shape in shapes):
        place = 0
    else:
        raise UsageError(
            f"ctx.batch_size is {batch_size}, and the first batch has tensors of shape "
            f"{', '.join(str(list(shape)) for shape in shapes)}, so its samples cannot be counted. Put the batch "
            "dimension first, or give Workload(samples=lambda batch: ...)."
        )
    # The usual batches, without a walk over all their tensors in each step.
    if isinstance(first_batch, torch.Tensor):
        return lambda batch: batch.shape[0]
    if isinstance(first_batch, list | tuple) and all(
        shapes_in(i) and torch.is_tensor(i) for i in first_batch[: place + 1]
    ):
        return lambda batch: batch[place].shape[0]
    return lambda batch: shapes_in(batch)[place][0]


def shapes_in(batch: Any) -> list[torch.Size]:
    if isinstance(batch, torch.Tensor):
        return [batch.shape] if batch.ndim else []
    if isinstance(batch, Mapping):
        batch = list(batch.values())
    elif dataclasses.is_dataclass(batch):
        batch = [getattr(batch, field.name) for field in dataclasses.fields(batch)]
    return [shape for item in batch for shape in shapes_in(item)] if isinstance(batch, list | tuple) else []


def to_device(batch: Any, device: torch.device) -> Any:
    """From pinned memory, the copies are queued and the host goes on."""
    if type(batch) is tuple or type(batch) is list:  # the usual batch, first
        moved = [
            item.to(device, non_blocking=True) if type(item) is torch.Tensor else to_device(item, device)
            for item in batch
        ]
        return type(batch)(moved)
    if callable(getattr(batch, "to", None)):
        try:
            return batch.to(device, non_blocking=True)
        except TypeError:
            return batch.to(device)
    if isinstance(batch, MutableMapping):
        mapping = copy.copy(batch)
        mapping.update({key: to_device(value, device) for key, value in batch.items()})
        return mapping
    if isinstance(batch, list | tuple):
        items = [to_device(item, device) for item in batch]
        return type(batch)(*items) if hasattr(batch, "_fields") else type(batch)(items)
    if dataclasses.is_dataclass(batch) and not isinstance(batch, type):
        names = [field.name for field in dataclasses.fields(batch) if field.init]
        return dataclasses.replace(batch, **{name: to_device(getattr(batch, name), device) for name in names})
    return batch
