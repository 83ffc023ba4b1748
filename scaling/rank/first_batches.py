"""Checksums of the first batches of a trial, from which `scaling.tune` tells whether loader workers change the samples.

A DataLoader runs a whole copy of an IterableDataset in each worker. Unless the copy asks which worker it is in, every
worker gives the same samples.
"""

import contextlib
import dataclasses
import functools
import zlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch.utils.data import IterableDataset, get_worker_info
from torch.utils.data.dataloader import DataLoader, _BaseDataLoaderIter

from scaling.rank.patching import wrap
from scaling.record.batches import BatchSource, FirstBatches

MAX_BATCHES, MAX_SOURCES, MAX_FIELDS = 16, 4, 32
MAX_VALUES = 1 << 16  # Of a tensor. More would cost a timed step a noticeable time.


@dataclasses.dataclass
class _Source:
    kind: BatchSource
    workers: int | None
    asked_for_worker: torch.Tensor | None = None  # A flag that a stream's workers share with this process.
    checksums: list[list[int | None]] = dataclasses.field(default_factory=list)

    def note(self, batch: Any) -> None:
        if len(self.checksums) < MAX_BATCHES:
            fields = list(_fields(batch))
            self.checksums.append([_checksum(field) for field in fields[:MAX_FIELDS]])

    def record(self) -> FirstBatches:
        kind = self.kind
        if self.asked_for_worker is not None and self.asked_for_worker.item():
            kind = BatchSource.SPLIT_STREAM
        return FirstBatches(kind.value, self.workers, list(self.checksums))


class Recorder:
    """Keeps the first batches of each data set that is read with gradients on. It does nothing until it is started."""

    def __init__(self) -> None:
        self._is_started = False
        self._by_dataset: dict[int, _Source] = {}
        self._fed = _Source(BatchSource.OTHER, workers=None)

    def start(self) -> None:
        self._is_started = True
        wrap(DataLoader, "__iter__", self._start_loader)
        wrap(_BaseDataLoaderIter, "__next__", self._next_batch)

    def note_fed(self, batch: Any) -> None:
        """Note a batch of a factory that has no DataLoader."""
        if self._is_started and not self._by_dataset:
            self._fed.note(batch)

    def records(self) -> list[FirstBatches]:
        """Return what was seen of each source, in the order in which they were first read."""
        sources = list(self._by_dataset.values()) or [self._fed]
        return [source.record() for source in sources if source.checksums]

    def _start_loader(self, start: Callable[..., Any], loader: DataLoader[Any]) -> Any:
        is_known = id(loader.dataset) in self._by_dataset
        if is_known or len(self._by_dataset) == MAX_SOURCES or not torch.is_grad_enabled():
            return start(loader)
        if not isinstance(loader.dataset, IterableDataset):
            self._by_dataset[id(loader.dataset)] = _Source(BatchSource.INDEXED, loader.num_workers)
            return start(loader)
        asked = torch.zeros((), dtype=torch.bool, device="cpu").share_memory_()
        self._by_dataset[id(loader.dataset)] = _Source(BatchSource.STREAM, loader.num_workers, asked)
        own_init = loader.worker_init_fn
        loader.worker_init_fn = functools.partial(_watch_worker, asked, own_init)
        try:
            return start(loader)
        finally:
            loader.worker_init_fn = own_init

    def _next_batch(self, next_batch: Callable[..., Any], batches: Any) -> Any:
        batch = next_batch(batches)
        source = self._by_dataset.get(id(batches._dataset))
        if source:
            source.note(batch)
        return batch


RECORDER = Recorder()


def _watch_worker(asked: torch.Tensor, own_init: Callable[[int], None] | None, worker: int) -> None:
    """In a loader's worker, set `asked` once any code reads the worker's number or the number of workers."""

    def read(info: Any, name: str) -> Any:
        if name in ("id", "num_workers"):
            asked.fill_(True)
        return object.__getattribute__(info, name)

    info_class: Any = type(get_worker_info())
    info_class.__getattribute__ = read
    if own_init:
        own_init(worker)


def _fields(batch: Any) -> Iterator[Any]:
    """Yield the tensors and other values that a batch is made of."""
    if isinstance(batch, Mapping):
        batch = list(batch.values())
    elif dataclasses.is_dataclass(batch):
        batch = [getattr(batch, field.name, None) for field in dataclasses.fields(batch)]
    if not isinstance(batch, list | tuple):
        yield batch
    elif all(isinstance(item, str | bytes | int | float) for item in batch):
        yield repr(batch)
    else:
        for item in batch:
            yield from _fields(item)


def _checksum(field: Any) -> int | None:
    """Return the CRC-32 of a field's values, or None if they cannot be read without waiting for a GPU, or at all."""
    if field is None or isinstance(field, str | bytes | int | float):
        return zlib.crc32(repr(field).encode())
    if isinstance(field, torch.Tensor) and field.device.type == "cpu":
        with contextlib.suppress(RuntimeError, TypeError):  # A sparse or nested tensor has no flat form.
            values = _spread(field.detach().reshape(-1), field.numel())
            packed = values.clone(memory_format=torch.contiguous_format).view(torch.uint8)
            return zlib.crc32(packed.numpy().tobytes())
    if hasattr(field, "__array_interface__") and hasattr(field, "ravel") and not field.dtype.hasobject:  # NumPy's
        return zlib.crc32(_spread(field.ravel(), field.size).tobytes())
    return None


def _spread(values: Any, count: int) -> Any:
    """Return at most MAX_VALUES of a flat array's values, evenly spaced."""
    return values[:: 1 + count // MAX_VALUES]
