"""CUDA graphs for a loop over frames, whose hundreds of small kernels take longer to launch than to run."""

import functools
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import torch
from torch import Tensor


class _Recording(NamedTuple):
    """A loop's CUDA graph, with the tensors that it reads and writes each time that it is replayed."""

    replay: Callable[[], None]
    static_arguments: list[Any]
    static_output: Tensor


class GraphRunner:
    """Records a loop once for each shape, and then replays it on copies of its arguments.

    The loop must be a pure function that returns one tensor and never waits for the GPU.
    """

    def __init__(self) -> None:
        self._recordings: dict[Hashable, _Recording] = {}

    def __call__(self, loop: Callable[..., Tensor], *arguments: Any) -> Tensor:
        """Return loop(*arguments) by replaying its CUDA graph, which is recorded first if these shapes are new."""
        key = (loop, *map(_signature, arguments))
        if key not in self._recordings:
            static_arguments = [_static_copy(argument) for argument in arguments]
            replay, static_output = record(lambda: loop(*static_arguments))
            self._recordings[key] = _Recording(replay, static_arguments, static_output)
        recording = self._recordings[key]
        for static_argument, argument in zip(recording.static_arguments, arguments, strict=True):
            if isinstance(argument, Tensor):
                static_argument.copy_(argument)
        recording.replay()
        return recording.static_output.clone()  # the next layer replays the same graph, and overwrites its output


def _signature(argument: Any) -> Any:
    """Return what a recorded graph depends on: a tensor's shape and dtype, or the value of any other argument."""
    return (argument.shape, argument.dtype) if isinstance(argument, Tensor) else argument


def _static_copy(argument: Any) -> Any:
    """Return a copy of a tensor for a graph to keep reading from, or any other argument as it is."""
    return argument.detach().contiguous().clone() if isinstance(argument, Tensor) else argument


def record(work: Callable[[], Tensor]) -> tuple[Callable[[], None], Tensor]:
    """Record `work` as a CUDA graph. Return the function that replays it, and the tensor into which it writes."""
    stream = _side_stream()
    graph = torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        work()  # cuBLAS sets itself up in its first call on a stream, which must not be recorded
    # NCCL's watchdog and the loader's pinning thread go on calling CUDA meanwhile.
    with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
        output = work()
    return graph.replay, output


@functools.cache
def _side_stream() -> torch.cuda.Stream:
    """Return the stream on which all graphs are recorded.

    They share one, since cuBLAS keeps a workspace of up to 32 MiB for each stream.
    """
    return torch.cuda.Stream()
