"""The marks in a timed step, which tell its input, its own work and its waiting apart. None of them waits for a GPU.

A mark is named for the span that it ends. A source marks its input, and the loop the step's end. Backward and the
collectives are marked here, for any model and any script.
"""

import contextlib
import functools
import os
import re
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
import torch.distributed as dist

from scaling.rank.clock import Span, Timeline
from scaling.rank.patching import wrap
from scaling.record.result import StepMarks

INPUT, FORWARD, BACKWARD, OPTIMIZER = "input", "forward", "backward", "optimizer"
STEP = "step"  # ends an optimizer's span too
OWN = "own"  # before a collective: a part of the phase that goes on after it
WAITS = EXCHANGE, BUFFERS, COLLECTIVES = "exchange", "buffers", "collectives"
COLLECTIVE_METHODS = re.compile(r"_?(all|reduce|broadcast|gather|scatter|(monitored_)?barrier|send|recv)")

_timeline: Timeline | None = None


def mark(name: Any) -> None:
    if _timeline:
        _timeline.mark(name)


@contextlib.contextmanager
def recording(timeline: Timeline) -> Iterator[None]:
    _install()
    _record_on(timeline)
    try:
        yield
    finally:
        _record_on(None)


def waiting(name: str, wait: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Calls a function that waits for other ranks. On a backend's own thread, it keeps no step waiting."""
    if not _timeline or not (threading.current_thread() is threading.main_thread() or in_backward()):
        return wait(*args, **kwargs)
    mark(OWN)
    result = wait(*args, **kwargs)
    mark(name)
    return result


def step_marks(spans: Sequence[Span], unseen: list[str]) -> StepMarks:
    """The ranks leave their last wait together, so what follows it goes with the next step: that is where it delays."""
    totals_s, phase, named = defaultdict[str, float](float), OPTIMIZER, []
    for name, seconds in reversed(spans):
        phase = phase if name == OWN or name in WAITS else OPTIMIZER if name == STEP else name
        kind = name if name in WAITS else phase
        totals_s[kind] += seconds
        named.append((name, 2 if name in WAITS else 0 if kind == INPUT else 1, seconds))
    steps, since_wait, step = list[list[float]](), [0.0] * 3, None
    for name, column, seconds in reversed(named):
        since_wait[column] += seconds
        if name in WAITS or (name == STEP and step is None):
            step, since_wait = [a + b for a, b in zip(step or [0.0] * 3, since_wait, strict=True)], [0.0] * 3
        if name == STEP and step:
            steps.append(step)
            step = None
    steps[0] = [a + b for a, b in zip(steps[0], since_wait, strict=True)]
    input_s, own_s, wait_s = ([round(seconds, 7) for seconds in column] for column in zip(*steps, strict=True))
    return StepMarks(input_s, own_s, wait_s, dict(totals_s), unseen)


def _record_on(timeline: Timeline | None) -> None:
    global _timeline
    _timeline = timeline


@functools.cache
def _install() -> None:
    os.register_at_fork(after_in_child=lambda: _record_on(None))  # a loader's worker must not touch CUDA
    wrap(torch.autograd, "backward", _backward)
    wrap(dist, "_broadcast_coalesced", functools.partial(waiting, BUFFERS))
    # Below torch.distributed's functions, which torch.compile knows by their identity. gloo blocks in `wait`, and
    # NCCL may queue its kernel on the caller's stream in the call itself.
    wrap(dist.Work, "wait", functools.partial(waiting, COLLECTIVES))
    for name in filter(COLLECTIVE_METHODS.match, dir(dist.ProcessGroup)):
        if not name.startswith("allocate"):
            wrap(dist.ProcessGroup, name, functools.partial(waiting, COLLECTIVES))


@functools.cache
def watch_streams(device: torch.device) -> None:
    """A strategy that shards runs its collectives on streams of its own, and computing waits for their events."""
    if device.type == "cuda":
        wrap(torch.cuda.Stream, "wait_event", functools.partial(waiting, COLLECTIVES))


def _backward(backward: Callable[..., None], tensors: Any, *args: Any, **kwargs: Any) -> None:
    """DDP waits for its all-reduces in a callback at the end of backward. One that is queued earlier runs before it."""
    loss = tensors[0] if isinstance(tensors, list | tuple) and tensors else tensors
    if not _timeline or not (node := getattr(loss, "grad_fn", None)):
        return backward(tensors, *args, **kwargs)
    mark(BACKWARD if in_backward() else FORWARD)  # checkpointing runs one backward inside another
    hook = node.register_prehook(_queue_mark)
    try:
        backward(tensors, *args, **kwargs)
    finally:
        hook.remove()
        mark(EXCHANGE)


def _queue_mark(gradients: Any) -> None:
    torch.autograd.Variable._execution_engine.queue_callback(_mark_backward)


_mark_backward = functools.partial(mark, BACKWARD)


def in_backward() -> bool:
    return torch._C._current_graph_task_id() != -1
