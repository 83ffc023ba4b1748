"""The floating-point operations of whatever runs, as MFU counts them: matrix products, convolutions and attention."""

import contextlib
import math
import weakref
from collections.abc import Iterator
from typing import Any

import torch

from scaling import torch_private

# The operators of these libraries do no work that MFU counts, unless torch has a formula for them.
PLAIN_LIBRARIES = ("aten", "prim", "prims", "profiler", "c10d", "fsdp", *torch_private.COLLECTIVES_NAMESPACES)
# After these functional collectives, all ranks of the group have the same values.
JOINING_COLLECTIVES = ("all_reduce", "all_gather", "broadcast")


class FlopCounter(torch_private.DispatchMode):
    """A context that adds up the floating-point operations of the operators that run inside it.

    PyTorch's own counter hooks every module, misses attention on the CPU, and counts what checkpointing repeats.

    The total is this rank's share, so that those of all ranks add up. The ranks of a DTensor's mesh share each of its
    operators. And `tensor_parallel` ranks share an operator on plain tensors that they all have alike.
    """

    def __init__(self, tensor_parallel: int = 1) -> None:
        from torch.utils.flop_counter import flop_registry  # Not at the top, because it imports Triton.

        super().__init__()
        self._formulas = flop_registry
        self._tensor_parallel = tensor_parallel
        self._own = 0.0
        self._repeated = 0.0  # on plain tensors that no split DTensor led to
        self._saw_split_operator = False
        self._differing: weakref.WeakSet[torch.UntypedStorage] = weakref.WeakSet()  # between tensor-parallel ranks
        self.unknown: str | None = None  # An operator that may do such work, and for which there is no formula.

    @property
    def total(self) -> float:
        """Return this rank's share of the operations so far."""
        # Without DTensors, as in Megatron, a rank's plain tensors are its own parts.
        return self._own + self._repeated / (self._tensor_parallel if self._saw_split_operator else 1)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        """Run the operator `func`, and add its operations to the total unless checkpointing is repeating them."""
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        inputs = torch_private.tensors_in([args, kwargs])
        differs = self._tensor_parallel > 1 and self._follow_differences(func, inputs, result)
        is_recomputation = torch_private.in_backward() and torch.is_grad_enabled()
        if is_recomputation:
            return result
        name = func.name()
        formula = self._formulas.get(func.overloadpacket)
        if name.startswith(torch_private.ATTENTION_OPERATOR_PREFIX):
            self._add(_attention_flops(args, is_backward="backward" in name), inputs, differs=differs)
        elif formula:
            self._add(formula(*args, **kwargs, out_val=result), inputs, differs=differs)
        elif func.namespace not in PLAIN_LIBRARIES or "rnn" in name or "grouped_mm" in name:
            # A custom operator may multiply matrices, and these two of torch's own do, but there is no formula.
            self.unknown = name
        return result

    def _add(self, flops: float, inputs: list[Any], *, differs: bool) -> None:
        """Add an operator's operations. For DTensors they are those of the whole tensors."""
        meshes = [tensor.device_mesh for tensor in inputs if hasattr(tensor, "placements")]
        if meshes:
            self._own += flops / meshes[0].size()
            self._saw_split_operator |= differs
        elif differs:
            self._own += flops
        else:
            self._repeated += flops

    def _follow_differences(self, func: Any, inputs: list[torch.Tensor], result: Any) -> bool:
        """Return whether an operator's results differ between tensor-parallel ranks, and remember those that do."""
        outputs: list[Any] = torch_private.tensors_in(result)
        if any(hasattr(tensor, "placements") for tensor in outputs):
            outputs = [tensor for tensor in outputs if _is_split(tensor)]
            differs = bool(outputs)
        elif any(word in func.name() for word in JOINING_COLLECTIVES):
            differs = False
        else:
            differs = "reduce_scatter" in func.name() or any(_storage_of(part) in self._differing for part in inputs)
        if differs:
            self._differing.update(storage for tensor in outputs if (storage := _storage_of(tensor)) is not None)
        return differs


def _is_split(tensor: Any) -> bool:
    """Return whether a tensor is a DTensor of which the ranks hold different parts or terms."""
    return not all(placement.is_replicate() for placement in getattr(tensor, "placements", ()))


def _storage_of(tensor: torch.Tensor) -> Any:
    """Return the memory that holds this rank's values of a tensor, or None for a sparse one."""
    local = torch_private.local_shard(tensor)
    local = getattr(local, "elem", local)  # The result of a functional collective wraps its tensor.
    return local.untyped_storage() if local.layout == torch.strided else None


def _attention_flops(args: Any, *, is_backward: bool) -> int:
    """Return the operations of an attention operator with these arguments. Backward counts as twice the forward."""
    if is_backward:
        _output_gradient, query, key, value, *_ = args
    else:
        query, key, value, *_ = args
    query_key_pairs = math.prod(query.shape[:-1]) * key.shape[-2]
    # Each pair costs a multiply and an add for each feature, first of the scores and then of the values.
    forward_flops: int = 2 * query_key_pairs * (query.shape[-1] + value.shape[-1])
    return 2 * forward_flops if is_backward else forward_flops


@contextlib.contextmanager
def counting(tensor_parallel: int = 1) -> Iterator[FlopCounter]:
    """Count the floating-point operations inside the context. torch.compile is off, since it would hide operators."""
    with torch.compiler.set_stance("force_eager"), FlopCounter(tensor_parallel) as counter:
        yield counter
