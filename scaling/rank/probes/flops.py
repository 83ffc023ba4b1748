"""The floating-point operations of whatever runs, as MFU counts them: matrix products, convolutions and attention."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any

import torch

from scaling import torch_private

# The operators of these libraries do no work that MFU counts, unless torch has a formula for them.
PLAIN_LIBRARIES = ("aten", "prim", "prims", "profiler", "c10d", torch_private.FUNCTIONAL_COLLECTIVES_NAMESPACE, "fsdp")


class FlopCounter(torch_private.DispatchMode):
    """A context that adds up the floating-point operations of the operators that run inside it.

    PyTorch's own counter hooks every module, misses attention on the CPU, and counts what checkpointing repeats.
    """

    def __init__(self) -> None:
        from torch.utils.flop_counter import flop_registry  # Not at the top, because it imports Triton.

        super().__init__()
        self._formulas = flop_registry
        self.total = 0.0
        self.unknown: str | None = None  # An operator that may do such work, and for which there is no formula.

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        """Run the operator `func`, and add its operations to the total unless checkpointing is repeating them."""
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        is_recomputation = torch_private.in_backward() and torch.is_grad_enabled()
        if is_recomputation:
            return result
        name = func.name()
        formula = self._formulas.get(func.overloadpacket)
        if name.startswith(torch_private.ATTENTION_OPERATOR_PREFIX):
            self.total += _attention_flops(args, is_backward="backward" in name)
        elif formula:
            self.total += formula(*args, **kwargs, out_val=result)
        elif func.namespace not in PLAIN_LIBRARIES or "rnn" in name or "grouped_mm" in name:
            # A custom operator may multiply matrices, and these two of torch's own do, but there is no formula.
            self.unknown = name
        return result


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
def counting() -> Iterator[FlopCounter]:
    """Count the floating-point operations inside the context. torch.compile is off, since it would hide operators."""
    with torch.compiler.set_stance("force_eager"), FlopCounter() as counter:
        yield counter
