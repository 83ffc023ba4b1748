"""What code gets when it reads a value from a fake tensor.

A number is 1, so it is finite, and a comparison is worked out from that. A count of a mask's true elements is the most
that it can be.
"""

import contextlib
import inspect
from collections.abc import Iterator, Sequence
from types import FrameType
from typing import Any

import torch
from torch import Tensor, nn

from scaling import torch_private
from scaling.rank.patching import wrapped
from scaling.rank.sizing.shapes import map_nested, tensors_among
from scaling.rank.sizing.storages import Storages

# The elements of these operators' results are like those of their first argument.
KEEPING_VALUES = {"any", "all", "max", "amax", "min", "amin", "clone", "_to_copy"}


class Values:
    """Makes up the values of fake tensors, and notes where they went."""

    def __init__(self, storages: Storages) -> None:
        self._storages = storages
        self.may_have_chosen_a_path = False  # A made-up value was read where it may change what the model does.
        self.has_bounded_a_count = False
        self.has_given_out_data = False  # as an array, which code may store

    def read(self, tensor: Tensor) -> bool | int | float:
        """Return the value that stands in for each element of a fake tensor, and note that it was read."""
        value = self._stand_in(tensor)
        if is_inside_module("forward"):
            if self._is_count(tensor):
                self.has_bounded_a_count = True
            else:
                self.may_have_chosen_a_path = True
        return value

    def pass_on(self, operator: Any, args: Sequence[Any], kwargs: dict[str, Any], result: Any) -> None:
        """Work out the stand-in of an operator's fake result, if that holds booleans or counts."""
        if not isinstance(result, Tensor) or result.is_floating_point() or result.is_complex():
            return
        block = self._storages.block_of(result)
        if block is None or not args or not isinstance(args[0], Tensor) or not result.numel():
            return
        source = args[0]
        name = operator.overloadpacket.__name__
        if name in ("sum", "count_nonzero") and source.dtype is torch.bool:
            block.stand_in = source.numel() // result.numel()
        elif name in KEEPING_VALUES and (source.dtype is torch.bool or self._is_count(source)):
            block.stand_in = int(self._stand_in(source))
        elif result.dtype is torch.bool and torch.Tag.pointwise in operator.tags:
            with contextlib.suppress(RuntimeError):
                block.stand_in = bool(operator(*map_nested(self._one_element_like, args), **kwargs))

    @contextlib.contextmanager
    def answering_reads(self) -> Iterator[None]:
        """Inside the context, `tolist` and `numpy`, which are no operators, give made-up values for a fake tensor."""
        with wrapped(Tensor, "tolist", self._to_list), wrapped(Tensor, "numpy", self._to_array):
            yield

    def _to_list(self, to_list: Any, tensor: Tensor) -> Any:
        if not self._storages.is_fake(tensor):
            return to_list(tensor)
        self.has_given_out_data |= tensor.numel() > 1
        return to_list(self._filled(tensor))

    def _to_array(self, to_array: Any, tensor: Tensor, **options: Any) -> Any:
        if not self._storages.is_fake(tensor):
            return to_array(tensor, **options)
        self.has_given_out_data |= tensor.numel() > 1
        return to_array(self._filled(tensor), **options)

    def _filled(self, tensor: Tensor) -> Tensor:
        """Return a real tensor like a fake one, full of its stand-in."""
        value = self.read(tensor)
        with torch_private.outside_modes():
            return torch.full(tensor.shape, value, dtype=tensor.dtype)

    def _stand_in(self, tensor: Tensor) -> bool | int | float:
        block = self._storages.block_of(tensor)
        value = 1 if block is None or block.stand_in is None else block.stand_in
        if tensor.dtype is torch.bool:
            return bool(value)
        return float(value) if tensor.is_floating_point() else int(value)

    def _is_count(self, tensor: Tensor) -> bool:
        block = self._storages.block_of(tensor)
        return tensor.dtype is not torch.bool and block is not None and block.stand_in is not None

    def _one_element_like(self, tensor: Tensor) -> Tensor:
        """Return a real tensor of one element: this tensor's first, or its stand-in."""
        if self._storages.is_fake(tensor):
            return torch.full((), self._stand_in(tensor), dtype=tensor.dtype)
        return tensor[(0,) * tensor.ndim]


def with_lengths_as_lists(storages: Storages, args: Sequence[Any]) -> list[Any]:
    """Return the CTC operator's arguments with the targets' lengths as a list, if their values are known."""
    log_probabilities, targets, frames, lengths, *others = args
    if tensors_among(lengths) and not storages.is_fake(lengths):
        lengths = lengths.flatten().tolist()
    return [log_probabilities, targets, frames, lengths, *others]


def is_inside_module(method: str) -> bool:
    """Return whether this thread is inside the method of that name, such as "forward", of any torch module."""
    frame: FrameType | None = inspect.currentframe()
    while frame:
        if is_module_method(frame, method):
            return True
        frame = frame.f_back
    return False


def is_module_method(frame: FrameType, method: str) -> bool:
    """Return whether a frame runs the method of that name of a torch module."""
    return frame.f_code.co_name == method and isinstance(frame.f_locals.get("self"), nn.Module)
