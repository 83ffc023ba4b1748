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
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from scaling import torch_private
from scaling.rank.loaders import wrap_data_loaders
from scaling.record.batches import BatchSource, FirstBatches

MAX_BATCHES = 16
MAX_DATASETS = 4
MAX_FIELDS = 32  # Of a batch.
MAX_VALUES = 1 << 16  # Of a tensor. More would cost a timed step a noticeable time.


@dataclasses.dataclass
class _DatasetLog:
    """The checksums of the first batches of one data set."""

    kind: BatchSource
    workers: int | None
    asked_for_worker: torch.Tensor | None = None  # A flag that a stream's workers share with this process.
    checksums: list[list[int | None]] = dataclasses.field(default_factory=list)

    def note(self, batch: Any) -> None:
        """Keep a checksum of each field of the batch, unless enough batches have been kept."""
        if len(self.checksums) < MAX_BATCHES:
            fields = list(_fields(batch))
            self.checksums.append([_checksum(field) for field in fields[:MAX_FIELDS]])

    def record(self) -> FirstBatches:
        """Return the checksums as a record to store.

        An IterableDataset (a stream) counts as split among the loader's workers if its code asked which worker it runs
        in.
        """
        kind = self.kind
        if self.asked_for_worker is not None and self.asked_for_worker.item():
            kind = BatchSource.SPLIT_STREAM
        return FirstBatches(kind.value, self.workers, list(self.checksums))


class Recorder:
    """Keeps the first batches of each data set that is read with gradients on. It does nothing until it is started."""

    def __init__(self) -> None:
        self._is_started = False
        self._by_dataset: dict[int, _DatasetLog] = {}
        self._fed = _DatasetLog(BatchSource.OTHER, workers=None)

    def start(self) -> None:
        """Begin to record, by hooking into every DataLoader of the process."""
        self._is_started = True
        wrap_data_loaders(self._on_start, self._on_next)

    def note_fed(self, batch: Any) -> None:
        """Note a batch that our trainer was given, if recording has started and no DataLoader has been seen."""
        if self._is_started and not self._by_dataset:
            self._fed.note(batch)

    def records(self) -> list[FirstBatches]:
        """Return what was seen of each data set, in the order in which they were first read."""
        logs = list(self._by_dataset.values()) or [self._fed]
        return [log.record() for log in logs if log.checksums]

    def _on_start(self, make_iterator: Callable[..., Any], loader: DataLoader[Any]) -> Any:
        """Stand in for `DataLoader.__iter__`, and open a log for a data set that is read for the first time.

        For an IterableDataset, the workers also set a shared flag if the data set's code asks which worker it runs in.
        Without asking, every worker would give the same samples.
        """
        is_known = id(loader.dataset) in self._by_dataset
        has_enough_logs = len(self._by_dataset) == MAX_DATASETS
        is_evaluation = not torch.is_grad_enabled()
        if is_known or has_enough_logs or is_evaluation:
            return make_iterator(loader)
        if not isinstance(loader.dataset, IterableDataset):
            self._by_dataset[id(loader.dataset)] = _DatasetLog(BatchSource.INDEXED, loader.num_workers)
            return make_iterator(loader)
        asked = torch.zeros((), dtype=torch.bool, device="cpu").share_memory_()
        self._by_dataset[id(loader.dataset)] = _DatasetLog(BatchSource.STREAM, loader.num_workers, asked)
        users_init = loader.worker_init_fn
        loader.worker_init_fn = functools.partial(_watch_worker, asked, users_init)
        try:
            return make_iterator(loader)
        finally:
            loader.worker_init_fn = users_init

    def _on_next(self, next_batch: Callable[..., Any], iterator: Any) -> Any:
        """Stand in for the `__next__` of a DataLoader's iterator, and note the batch in its data set's log."""
        batch = next_batch(iterator)
        log = self._by_dataset.get(id(torch_private.loader_dataset(iterator)))
        if log:
            log.note(batch)
        return batch


RECORDER = Recorder()


def _watch_worker(asked: torch.Tensor, users_init: Callable[[int], None] | None, worker: int) -> None:
    """In a loader's worker, set `asked` once any code reads the worker's number or the number of workers.

    It is the loader's `worker_init_fn`, and calls the user's if there is one.
    """

    def get_attribute(info: Any, name: str) -> Any:
        if name in ("id", "num_workers"):
            asked.fill_(True)
        return object.__getattribute__(info, name)

    info_class: Any = type(get_worker_info())
    info_class.__getattribute__ = get_attribute
    if users_init:
        users_init(worker)


def _fields(batch: Any) -> Iterator[Any]:
    """Yield the tensors and other values that a batch is made of. A list of plain values is one field, as text."""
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
            values = _evenly_spaced_sample(field.detach().reshape(-1), field.numel())
            packed = values.clone(memory_format=torch.contiguous_format).view(torch.uint8)
            return zlib.crc32(packed.numpy().tobytes())
    is_numpy_array = hasattr(field, "__array_interface__") and hasattr(field, "ravel")
    if is_numpy_array and not field.dtype.hasobject:  # The bytes of an array of objects are only addresses.
        return zlib.crc32(_evenly_spaced_sample(field.ravel(), field.size).tobytes())
    return None


def _evenly_spaced_sample(values: Any, length: int) -> Any:
    """Return at most MAX_VALUES of the `length` values of a flat array, evenly spaced."""
    stride = 1 + length // MAX_VALUES
    return values[::stride]
