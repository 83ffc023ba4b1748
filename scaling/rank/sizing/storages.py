"""Fake tensors, and a count of the bytes that real ones would hold on the device.

A fake tensor is a plain CPU tensor, so that all code takes it for one. Its storage has the right size, but lies in a
range of addresses that all fake tensors share and that no kernel touches. So it takes no memory.
"""

import contextlib
import ctypes
import itertools
import mmap
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, UntypedStorage

from scaling import torch_private
from scaling.rank.patching import wrapped

MAP_NORESERVE = 0x4000  # Linux's flag, which the module `mmap` has only from Python 3.13
# Libraries tell tied weights by their addresses. So storages begin at different offsets, this far apart.
ADDRESS_STEP = 64
ADDRESS_COUNT = 1 << 22


@dataclass
class Block:
    """What is known of one storage."""

    size_bytes: int
    has_values: bool = True
    has_memory: bool = True  # A real storage loses its values, but not its memory, when fake ones are written to it.
    is_on_device: bool = False
    is_gathered: bool = False  # FSDP empties it, and fills it with gathered weights.
    stand_in: bool | int | None = None  # the value that its elements are taken to have, if they have none


class AddressRange:
    """Hands out addresses at which any number of bytes may be read or written, without reserving memory."""

    def __init__(self) -> None:
        self._room_bytes = 0
        self._start = 0
        self._offsets = itertools.cycle(range(0, ADDRESS_STEP * ADDRESS_COUNT, ADDRESS_STEP))
        self._mappings: list[mmap.mmap] = []  # Earlier ones stay, since storages still point into them.

    def address_for(self, size_bytes: int) -> int:
        """Return a new address, after which there is room for that many bytes."""
        if size_bytes >= self._room_bytes:
            self._room_bytes = 2 * size_bytes + 1
            length = self._room_bytes + ADDRESS_STEP * ADDRESS_COUNT
            mapping = mmap.mmap(-1, length, flags=mmap.MAP_SHARED | MAP_NORESERVE)
            self._mappings.append(mapping)
            self._start = ctypes.addressof(ctypes.c_char.from_buffer(mapping))
        return self._start + next(self._offsets)


ADDRESSES = AddressRange()


class Storages:
    """Knows which storages are fake and which are on the device, and keeps the peak of the latter's bytes."""

    def __init__(self) -> None:
        self._blocks: dict[int, Block] = {}  # By the storage's id. Any other storage is real, and on the host.
        self._live_bytes = 0
        self.peak_bytes = 0

    @property
    def bytes_without_gathered_weights(self) -> int:
        """The bytes that are in use now, less those of the whole weights that FSDP has gathered."""
        blocks = list(self._blocks.values())
        return self._live_bytes - sum(block.size_bytes for block in blocks if block.is_gathered and block.is_on_device)

    def reset_peak(self) -> None:
        """Start the peak again from the bytes that are in use now."""
        self.peak_bytes = self._live_bytes

    def block_of(self, tensor: Tensor) -> Block | None:
        """Return what is known of a tensor's storage, or None if it is an ordinary one on the host."""
        storage = _storage_of(tensor)
        return None if storage is None else self._blocks.get(id(storage))

    def is_fake(self, tensor: Tensor) -> bool:
        """Return whether the tensor's values are unknown."""
        block = self.block_of(tensor)
        return block is not None and not block.has_values

    def is_on_device(self, tensor: Tensor) -> bool:
        block = self.block_of(tensor)
        return block is not None and block.is_on_device

    def new_storage(self, size_bytes: int, *, on_device: bool) -> UntypedStorage:
        """Return a storage of that size that takes no memory."""
        storage = torch_private.storage_at(ADDRESSES.address_for(size_bytes), size_bytes)
        block = self._register(storage)
        block.has_values = False
        block.has_memory = False
        if on_device:
            self.put_on_device(storage)
        return storage

    def new_tensor(self, shape: Any, strides: Any, dtype: torch.dtype, *, on_device: bool) -> Tensor:
        """Return a fake tensor of that form."""
        elements = 0
        if all(shape):
            elements = 1 + sum((length - 1) * stride for length, stride in zip(shape, strides, strict=True))
        storage = self.new_storage(elements * dtype.itemsize, on_device=on_device)
        with torch_private.outside_modes():
            return torch.empty(0, dtype=dtype).set_(storage, 0, shape, strides)

    def new_like(self, tensor: Tensor, *, on_device: bool) -> Tensor:
        """Return a fake tensor with the shape, the strides and the dtype of another."""
        return self.new_tensor(tensor.shape, tensor.stride(), tensor.dtype, on_device=on_device)

    def put_on_device(self, storage: UntypedStorage) -> None:
        """Count a storage as the device's, for as long as it lives."""
        block = self._register(storage)
        if not block.is_on_device:
            block.is_on_device = True
            self._add(block.size_bytes)

    def track(self, nested: Any) -> None:
        """Count the tensors inside nested lists, tuples and dicts as the device's."""
        for tensor in torch_private.tensors_in(nested):
            storage = _storage_of(tensor)
            if storage is not None and not tensor.is_meta:
                self.put_on_device(storage)

    def forget_values(self, tensor: Tensor) -> None:
        """Note that the tensor's values are unknown from now on."""
        storage = _storage_of(tensor)
        if storage is not None:
            block = self._register(storage)
            block.has_values = False
            block.stand_in = None

    @contextlib.contextmanager
    def following_storage_methods(self) -> Iterator[None]:
        """Inside the context, count what resizing and cloning a storage do. Neither is an operator."""
        with (
            wrapped(UntypedStorage, "resize_", self._resize),
            wrapped(UntypedStorage, "size", self._size),
            wrapped(UntypedStorage, "nbytes", self._size),
            wrapped(UntypedStorage, "clone", self._clone),
        ):
            yield

    def _resize(self, resize: Any, storage: UntypedStorage, size_bytes: int) -> UntypedStorage:
        """Stand in for `resize_`, with which FSDP frees and refills its gathered weights."""
        block = self._blocks.get(id(storage))
        if block is None or block.has_memory:
            resize(storage, size_bytes)
        if block:
            if block.is_on_device:
                self._add(size_bytes - block.size_bytes)
            block.size_bytes = size_bytes
            block.is_gathered = True
        return storage

    def _size(self, size: Any, storage: UntypedStorage) -> int:
        """Stand in for `size`. A storage without memory is never really resized."""
        block = self._blocks.get(id(storage))
        if block and not block.has_memory:
            return block.size_bytes
        return int(size(storage))

    def _clone(self, clone: Any, storage: UntypedStorage) -> UntypedStorage:
        """Stand in for `clone`, which `copy.deepcopy` of a tensor calls."""
        block = self._blocks.get(id(storage))
        if block and not block.has_values:
            return self.new_storage(block.size_bytes, on_device=block.is_on_device)
        with torch_private.outside_modes():
            copy: UntypedStorage = clone(storage)
        if block and block.is_on_device:
            self.put_on_device(copy)
        return copy

    def _register(self, storage: UntypedStorage) -> Block:
        """Return a storage's block, which is made if it has none."""
        storage_id = id(storage)
        if storage_id not in self._blocks:
            self._blocks[storage_id] = Block(storage.nbytes())
            finalizer = weakref.finalize(storage, self._forget, storage_id)
            finalizer.atexit = False
        return self._blocks[storage_id]

    def _add(self, size_bytes: int) -> None:
        self._live_bytes += size_bytes
        self.peak_bytes = max(self.peak_bytes, self._live_bytes)

    def _forget(self, storage_id: int) -> None:
        """Stop counting a storage that has been freed."""
        block = self._blocks.pop(storage_id)
        if block.is_on_device:
            self._live_bytes -= block.size_bytes


def _storage_of(tensor: Tensor) -> UntypedStorage | None:
    """Return the storage of a tensor or of this rank's shard of it, or None if it has none, as a sparse one has not."""
    with torch_private.outside_function_modes():
        try:
            return torch_private.local_shard(tensor).untyped_storage()
        except RuntimeError:
            return None
