"""The floating-point operations of whatever runs, as MFU counts them: matrix products, convolutions and attention."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from scaling.rank.marks import in_backward

PLAIN_LIBRARIES = ("aten", "prim", "prims", "profiler", "c10d", "_c10d_functional", "fsdp")


class Flops(TorchDispatchMode):
    """PyTorch's own counter hooks every module, misses attention on CPU, and counts what checkpointing repeats."""

    def __init__(self) -> None:
        from torch.utils.flop_counter import flop_registry  # which imports Triton

        super().__init__()
        self._formulas, self.total = flop_registry, 0.0
        self.unknown: str | None = None

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, name = func(*args, **kwargs or {}), func.name()
        if in_backward() and torch.is_grad_enabled():  # a forward pass again
            return result
        if name.startswith("aten::_scaled_dot_product"):
            backward = "backward" in name
            query, key, value = args[backward : backward + 3]
            pairs = math.prod(query.shape[:-1]) * key.shape[-2]
            self.total += 2 * (1 + backward) * pairs * (query.shape[-1] + value.shape[-1])
        elif formula := self._formulas.get(func.overloadpacket):
            self.total += formula(*args, **kwargs or {}, out_val=result)
        elif func.namespace not in PLAIN_LIBRARIES or "rnn" in name or "grouped_mm" in name:
            self.unknown = name
        return result


@contextlib.contextmanager
def counting() -> Iterator[Flops]:
    with torch.compiler.set_stance("force_eager"), Flops() as flops:  # a compiled graph hides its operators
        yield flops
