"""Keeping autocast's 16-bit copies of the weights from adding up to a whole model on each rank.

Two things hold such a copy: autocast's cache, until the forward pass ends, and autograd, until the backward pass.
"""

import functools
import weakref
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from scaling.torch_private import view_base


def clear_cache_after(units: Iterable[nn.Module]) -> None:
    """Empty autocast's cache after each unit's forward. Within a unit, a weight is still cast only once."""
    for unit in units:
        unit.register_forward_hook(_clear_cache)


def recast_in_backward() -> torch.autograd.graph.saved_tensors_hooks:
    """Return a context in which autograd saves a weight in the place of its cast, and casts it again in backward.

    FSDP can then free the weight after forward, and gather it again, as it does in float32.
    """
    return torch.autograd.graph.saved_tensors_hooks(_pack, _unpack)


def _clear_cache(unit: nn.Module, inputs: Any, output: Any) -> None:
    """Empty autocast's cache of 16-bit weights. This is a forward hook."""
    if not torch.compiler.is_compiling():  # A compiled graph does not use the cache.
        torch.clear_autocast_cache()


class _LazyCast:
    """A weight in another dtype, made when backward first needs it."""

    def __init__(self, weight: nn.Parameter, dtype: torch.dtype) -> None:
        self._weight = weight
        self._dtype = dtype

    @functools.cached_property
    def tensor(self) -> Tensor:
        return self._weight.detach().to(self._dtype)


class _SavedView(NamedTuple):
    """What autograd keeps in the place of a view of a weight's cast: enough to make that view again."""

    cast: _LazyCast
    shape: torch.Size
    strides: tuple[int, ...]
    offset: Any


def _pack(saved: Tensor) -> Tensor | _SavedView:
    """Return what autograd is to keep of a tensor that it saves for the backward pass.

    For a weight's cast to another dtype, or a view of such a cast, that is a recipe to make it again. Any other
    tensor is kept as it is.
    """
    whole = view_base(saved)  # A linear layer saves its weight transposed.
    node = whole.grad_fn
    if node is None or node.name() != "ToCopyBackward0":  # It is not the result of a cast.
        return saved.detach()
    source_node, _ = node.next_functions[0]
    weight = getattr(source_node, "variable", None)  # what was cast, if that is a leaf of the autograd graph
    if not isinstance(weight, nn.Parameter):
        return saved.detach()
    only_dtype_differs = whole.device == weight.device and whole.stride() == weight.stride()
    if not only_dtype_differs or saved.dtype != whole.dtype:  # A plain cast would not make it again.
        return saved.detach()
    # Keep the recipe on the cast's autograd node, so that all uses of the cast share it and backward casts only once.
    # The reference is weak, so that the new cast is freed after its last use.
    metadata: Any = node.metadata
    casts = metadata.setdefault("lazy casts", weakref.WeakValueDictionary())
    cast = casts.setdefault(whole.dtype, _LazyCast(weight, whole.dtype))
    return _SavedView(cast, saved.shape, saved.stride(), saved.storage_offset())


def _unpack(packed: Tensor | _SavedView) -> Tensor:
    """Return the tensor that autograd saved for the backward pass, casting the weight again if only that was kept."""
    if isinstance(packed, Tensor):
        return packed
    return packed.cast.tensor.as_strided(packed.shape, packed.strides, packed.offset)
