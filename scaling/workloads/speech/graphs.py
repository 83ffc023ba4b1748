"""CUDA graphs for a loop over frames, whose hundreds of small kernels take longer to launch than to run."""

import functools
from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch import Tensor


class GraphRunner:
    """Records a loop once for each shape, and then replays it on copies of its arguments.

    The loop must be a pure function that returns one tensor and never waits for the GPU.
    """

    def __init__(self) -> None:
        self._recorded: dict[Hashable, tuple[Callable[[], None], list[Any], Tensor]] = {}

    def __call__(self, loop: Callable[..., Tensor], *arguments: Any) -> Tensor:
        key = (loop, *((item.shape, item.dtype) if isinstance(item, Tensor) else item for item in arguments))
        if key not in self._recorded:
            slots = [item.detach().contiguous().clone() if isinstance(item, Tensor) else item for item in arguments]
            replay, output = record(lambda: loop(*slots))
            self._recorded[key] = (replay, slots, output)
        replay, slots, output = self._recorded[key]
        for slot, item in zip(slots, arguments, strict=True):
            if isinstance(item, Tensor):
                slot.copy_(item)
        replay()
        return output.clone()  # the next layer replays the same graph


def record(work: Callable[[], Tensor]) -> tuple[Callable[[], None], Tensor]:
    """A function that does the work again, and the tensor into which it writes."""
    stream, graph = _side_stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        work()  # cuBLAS sets itself up in its first call on a stream, which must not be recorded
    # NCCL's watchdog and the loader's pinning thread go on calling CUDA meanwhile.
    with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
        output = work()
    return graph.replay, output


@functools.cache
def _side_stream() -> torch.cuda.Stream:
    """One for all graphs, since cuBLAS keeps a workspace of up to 32 MiB for each stream."""
    return torch.cuda.Stream()
