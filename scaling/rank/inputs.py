"""What a rank's model is given: the size of each step's input, and a digest of the first steps' batches.

Equal digests on two ranks show that they train on the same samples.
"""

import contextlib
import hashlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

DIGESTED_STEPS = 8
DIGESTED_VALUES = 1024  # of each tensor, spread over all of it
DIGEST_LENGTH = 12  # in hexadecimal digits


class Inputs:
    """Records the number of input values in each step, and a digest of the first batch of the first few steps.

    A digest makes the host wait for the GPU, so none is taken once the timed window has opened.
    """

    def __init__(self, *, takes_digests: bool) -> None:
        self.digests: list[str] = []
        self.sizes: list[int] = []  # by step, since the window opened
        self._takes_digests = takes_digests
        self._step_size = 0

    def add(self, tensors: Sequence[torch.Tensor]) -> None:
        """Add the number of values in a batch's tensors to the current step's total.

        In the first few steps, also keep a hash (a digest) of the step's first batch, to compare it between ranks.
        """
        is_first_batch_of_step = not self._step_size
        if self._takes_digests and is_first_batch_of_step and len(self.digests) < DIGESTED_STEPS:
            digest = digest_of(tensors)
            if digest:
                self.digests.append(digest)
        for tensor in tensors:
            self._step_size += tensor.numel()

    def end_step(self) -> None:
        """Record the size of the current step's input, and begin the next step."""
        self.sizes.append(self._step_size)
        self._step_size = 0

    def open_window(self) -> None:
        """Prepare for the timed steps: stop hashing batches, and forget the input sizes of the steps so far."""
        self._takes_digests = False
        self.sizes = []


def tensors_in(value: Any) -> Iterator[torch.Tensor]:
    """Yield the tensors in a batch or in a model's arguments, however deeply they are nested.

    Of a Hugging Face batch, yield only `input_ids`, wherever it stands among the keys.
    """
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from tensors_in(item)
    elif isinstance(value, Mapping):
        if value.get("input_ids") is not None:
            yield from tensors_in(value["input_ids"])
        else:
            for item in value.values():
                yield from tensors_in(item)
    elif hasattr(value, "__dataclass_fields__"):
        for name in value.__dataclass_fields__:
            yield from tensors_in(getattr(value, name, None))


def digest_of(tensors: Sequence[torch.Tensor]) -> str | None:
    """Return a short hash of each tensor's sum and of a sample of its values, or None if they cannot be read."""
    if not tensors:
        return None
    with contextlib.suppress(RuntimeError, TypeError):  # A sparse or a nested tensor cannot be sliced.
        if tensors[0].is_cuda and torch.cuda.is_current_stream_capturing():
            return None  # Reading a value would break the CUDA graph that is being recorded.
        values = []
        for tensor in tensors:
            flat = tensor.detach().reshape(-1)
            stride = len(flat) // DIGESTED_VALUES
            if stride % 2 == 0:
                stride += 1  # Widths are mostly even, so an even stride might sample only one column.
            values += [flat[::stride].tolist(), flat.sum().item()]
        return hashlib.sha256(repr(values).encode()).hexdigest()[:DIGEST_LENGTH]
    return None
