"""What a rank's model is given: the size of each step's input, and a digest of the first steps' batches."""

import contextlib
import hashlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

DIGESTED_STEPS = 8
DIGESTED_VALUES = 1024  # of a tensor, spread over all of it


class Inputs:
    """A digest makes the host wait for the GPU, so none is taken once a window has opened."""

    def __init__(self, *, takes_digests: bool) -> None:
        self.digests: list[str] = []  # of each step's first batch
        self.sizes: list[int] = []  # by step, since the window opened
        self._takes_digests = takes_digests
        self._size = 0

    def add(self, tensors: Sequence[torch.Tensor]) -> None:
        """Take note of a batch."""
        if self._takes_digests and not self._size and len(self.digests) < DIGESTED_STEPS:
            with contextlib.suppress(RuntimeError, TypeError):  # A sparse or a nested tensor cannot be sliced.
                self.digests += _digest(tensors)
        for tensor in tensors:
            self._size += tensor.numel()

    def end_step(self) -> None:
        self.sizes.append(self._size)
        self._size = 0

    def open_window(self) -> None:
        self._takes_digests = False
        self.sizes = []


def tensors_in(value: Any) -> Iterator[torch.Tensor]:
    """Yield the tensors of a batch, or of a model's arguments."""
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, Mapping) and value.get("input_ids") is not None:  # Hugging Face's input, wherever it stands
        yield from tensors_in(value["input_ids"])
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from tensors_in(item)
    elif hasattr(value, "__dataclass_fields__"):
        yield from tensors_in([getattr(value, name, None) for name in value.__dataclass_fields__])


def _digest(tensors: Sequence[torch.Tensor]) -> list[str]:
    """Return one digest of the tensors' values, or none where those cannot be read."""
    if not tensors or (tensors[0].is_cuda and torch.cuda.is_current_stream_capturing()):
        return []
    values = []
    for tensor in tensors:
        flat = tensor.detach().reshape(-1)
        stride = len(flat) // DIGESTED_VALUES | 1  # odd, so that it seldom keeps to one column
        values += [flat[::stride].tolist(), flat.sum().item()]
    return [hashlib.sha256(repr(values).encode()).hexdigest()[:12]]
