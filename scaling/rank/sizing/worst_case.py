"""Upper bounds for what depends on the data: a mask selects every element, and no layer is dropped at random."""

import contextlib
import importlib
import inspect
import random
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from scaling.errors import UsageError
from scaling.rank.patching import wrapped
from scaling.rank.sizing.shapes import TensorForm, map_nested
from scaling.rank.sizing.storages import Storages
from scaling.rank.sizing.values import is_module_method

aten = torch.ops.aten
MASK_DTYPES = (torch.bool, torch.uint8)
# Code drops a layer if a random number is below a rate, or else if it is above one. So both ends are tried.
HIGH_DRAW = 0.999
LOW_DRAW = 0.001
RETURNING_UNIQUE_VALUES = ("_unique2", "unique_consecutive")


class WorstCase:
    """Decides what masks select and what random draws give, and tells which further steps the upper bound needs.

    A mask whose values are unknown always selects everything. One whose values are known does so only in a further
    step, since a model may insist on the true count, and would then fail.
    """

    def __init__(self, storages: Storages) -> None:
        self._storages = storages
        self._selects_all = False
        self._draw = HIGH_DRAW
        self._has_seen_known_mask = False
        self._has_stepped_selecting_all = False
        self.has_bounded_a_selection = False
        self.has_fixed_a_draw = False

    @property
    def has_unbounded_selection(self) -> bool:
        """Whether a mask was only ever applied with its own values."""
        return self._has_seen_known_mask and not self._has_stepped_selecting_all

    def forget_masks(self) -> None:
        """Forget the masks that were applied so far, as in setting up a device mesh."""
        self._has_seen_known_mask = False

    def further_steps(self) -> Iterator[None]:
        """Yield once for each further step that the upper bound needs. The caller takes the step, which may fail."""
        if self._has_seen_known_mask:
            self._selects_all = True
            yield
            self._has_stepped_selecting_all = True
            self.has_bounded_a_selection = True
        if self.has_fixed_a_draw:
            self._draw = LOW_DRAW
            yield

    def draw(self) -> float:
        """Return what stands in for a random number between 0 and 1 that a model draws in its forward pass."""
        self.has_fixed_a_draw = True
        return self._draw

    @contextlib.contextmanager
    def fixing_draws(self) -> Iterator[None]:
        """Inside the context, fix the single numbers that a module's `forward` draws from Python or from NumPy."""
        with contextlib.ExitStack() as patches:
            patches.enter_context(wrapped(random, "random", self._python_draw))
            with contextlib.suppress(ImportError):
                numpy_random = importlib.import_module("numpy.random")
                for name in ("random", "rand", "uniform"):
                    patches.enter_context(wrapped(numpy_random, name, self._python_draw))
            yield

    def with_masks_settled(self, operator: Any, args: Sequence[Any]) -> Sequence[Any]:
        """Return an operator's arguments, with a mask full of True in the place of each that is to select all."""
        if operator is aten.index.Tensor:
            source, indices = args
            return [source, map_nested(self._settled_if_mask, indices)]
        if operator is aten.masked_select.default:
            source, mask = args
            return [source, self._settled(mask)]
        if operator is aten.nonzero.default:
            return [self._settled(args[0])]
        return args

    def form_of_result(self, operator: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Return the form of a result whose shape depends on values. Raise UsageError if it has no upper bound."""
        source = args[0]
        name = operator.overloadpacket.__name__
        if name == "nonzero":
            return _form((self._selected(source), source.ndim), torch.long)
        if name == "masked_select":
            shape = torch.broadcast_shapes(source.shape, args[1].shape)
            return _form((self._selected(args[1]) * shape.numel() // max(1, args[1].numel()),), source.dtype)
        if name == "repeat_interleave" and kwargs.get("output_size") is not None:
            return _form((kwargs["output_size"],), source.dtype)
        self.has_bounded_a_selection = True
        if name in RETURNING_UNIQUE_VALUES:
            values = _form((source.numel(),), source.dtype)
            return values, _form(source.shape, torch.long), _form((source.numel(),), torch.long)
        if name == "bincount" and len(args) > 2:  # It is given the number of bins.
            return _form((args[2],), torch.long if args[1] is None else args[1].dtype)
        raise UsageError(
            f"The model's shapes depend on its data without a bound (in {operator.name()}), so it cannot be sized "
            "without running it. Measure its memory with python -m scaling.run."
        )

    def as_positions(self, indices: Sequence[Tensor | None]) -> list[Tensor | None]:
        """Return a tensor's indices, with fake tensors of the selected positions in the place of each mask."""
        positions: list[Tensor | None] = []
        for index in indices:
            if index is not None and index.dtype in MASK_DTYPES:
                selected = self._storages.new_tensor((self._selected(index),), (1,), torch.long, on_device=False)
                positions += [selected] * index.ndim
            else:
                positions.append(index)
        return positions

    def _settled_if_mask(self, index: Tensor) -> Tensor:
        return self._settled(index) if index.dtype in MASK_DTYPES else index

    def _settled(self, mask: Tensor) -> Tensor:
        """Return the mask, or one full of True if a mask with known values is now to select all."""
        if self._storages.is_fake(mask):
            return mask
        self._has_seen_known_mask = True
        return torch.ones_like(mask) if self._selects_all else mask

    def _selected(self, mask: Tensor) -> int:
        """Return the number of elements that a mask selects, which is all of them if its values are unknown."""
        if self._storages.is_fake(mask):
            self.has_bounded_a_selection = True
            return mask.numel()
        return int(mask.count_nonzero())

    def _python_draw(self, draw: Any, *args: Any, **kwargs: Any) -> Any:
        """Stand in for a function that draws random numbers."""
        is_one_fraction = not kwargs and args in ((), (0, 1))
        if is_one_fraction and _is_called_by_forward():
            return self.draw()
        return draw(*args, **kwargs)


def _is_called_by_forward() -> bool:
    """Return whether the nearest frame that is not ours is a module's `forward`."""
    our_package = __name__.partition(".")[0] + "."
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").startswith(our_package):
        frame = frame.f_back
    return frame is not None and is_module_method(frame, "forward")


def _form(shape: Sequence[int], dtype: torch.dtype) -> TensorForm:
    """Return the form of a contiguous tensor."""
    return TensorForm.of(torch.empty(shape, dtype=dtype, device="meta"))
