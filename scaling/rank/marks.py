"""The marks in a timed step, which tell its input, its own work and its waiting apart. None of them waits for a GPU.

A mark is a moment on a Timeline, and is named for the span of time that it ends. A source marks its input, and the loop
marks the step's end. The backward pass and the collectives are marked here, for any model and any script.
"""

import contextlib
import functools
import os
import re
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
import torch.distributed as dist

from scaling.rank import shield
from scaling.rank.clock import Timeline
from scaling.rank.patching import wrap
from scaling.torch_private import (
    BUFFER_BROADCAST,
    END_OF_BATCH,
    call_at_end_of_backward,
    in_backward,
    pending_result_class,
)

# The phases of a step.
INPUT = "input"
FORWARD = "forward"
BACKWARD = "backward"
OPTIMIZER = "optimizer"

STEP = "step"  # Ends the step, and with it the optimizer's phase.
OWN = "own"  # Ends the work before a wait. That work is part of the phase that goes on after the wait.

# The waits for other ranks.
EXCHANGE = "exchange"  # for the all-reduce of the gradients
BUFFERS = "buffers"  # for DDP's broadcast of the model's buffers
COLLECTIVES = "collectives"  # for any other collective
TRANSFERS = "transfers"  # for a send or a receive, unless it stays within a stage of the model
WAITS = (EXCHANGE, BUFFERS, COLLECTIVES, TRANSFERS)

FUNCTIONAL = "functional"  # the name by which the listeners know a functional collective
STARTED = "started"  # the name by which they hear that the call which starts a collective has returned
COLLECTIVE_METHODS = re.compile(r"_?(all|reduce|broadcast|gather|scatter|(monitored_)?barrier)")
TRANSFER_METHODS = ("send", "recv", "recv_anysource")

_timeline: Timeline | None = None
_training_thread = threading.main_thread().ident
# Each is given the name of a process group's method, the group and the arguments, whenever a collective is started.
collective_listeners: list[Callable[[str, Any, Any], None]] = []
own_stage: set[int] = set()  # Ranks that are known to run the same stage of the model as this one.
_transfers: "weakref.WeakSet[dist.Work]" = weakref.WeakSet()  # the handles of sends and receives
_batch_has_transfer = False  # A transfer has joined the batch that is being put together.


def mark(name: Any) -> None:
    """End the present span of time under that name, if a timeline is being recorded."""
    if _timeline:
        _timeline.mark(name)


@contextlib.contextmanager
def recording(timeline: Timeline) -> Iterator[None]:
    """Send all marks to the timeline inside the context, including those of backward passes and collectives."""
    record_on(timeline)
    try:
        yield
    finally:
        record_on(None)


def waiting(name: str, wait: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call `wait`, a function that waits for other ranks, and mark the time that it takes under `name`.

    A call on a communication backend's own thread is not marked, because it keeps no step waiting.
    """
    if not _timeline:
        return wait(*args, **kwargs)
    holds_up_the_step = on_training_thread() or in_backward()
    if not holds_up_the_step:
        return wait(*args, **kwargs)
    mark(OWN)
    result = wait(*args, **kwargs)
    mark(name)
    return result


def record_on(timeline: Timeline | None) -> None:
    """Send all later marks to the timeline, or nowhere if it is None. The calling thread is the one that trains."""
    global _timeline, _training_thread
    if timeline:
        _install()
        _training_thread = threading.get_ident()
    _timeline = timeline


def listen(listener: Callable[[str, Any, Any], None]) -> None:
    """Add one of the `collective_listeners`, and have it called even while no marks are recorded."""
    _install()
    collective_listeners.append(listener)


def on_training_thread() -> bool:
    """Return whether this is the thread that takes the training steps. Until marks are recorded, it is the main one."""
    return threading.get_ident() == _training_thread


@functools.cache
def _install() -> None:
    """Wrap torch's backward pass and its collectives, once a process, so that they leave marks."""
    stop_marking = shield.callback(lambda: record_on(None))
    os.register_at_fork(after_in_child=stop_marking)  # A loader's worker must not touch CUDA.
    mark_backward = shield.callback(functools.partial(mark, BACKWARD))
    queue_mark = shield.callback(lambda gradients: call_at_end_of_backward(mark_backward))
    wrap(torch.autograd, "backward", functools.partial(_marked_backward, queue_mark))
    wrap(dist, BUFFER_BROADCAST, _marked_buffer_broadcast)
    # The functions of torch.distributed must stay as they are, since torch.compile knows them by their identity. So
    # the methods below them are wrapped: gloo blocks in `wait`, and NCCL may queue its kernel on the caller's stream
    # in the call itself.
    wrap(dist.Work, "wait", _marked_wait)
    for name in TRANSFER_METHODS:
        wrap(dist.ProcessGroup, name, functools.partial(_marked_transfer, name))
    for name in dir(dist.ProcessGroup):
        if COLLECTIVE_METHODS.match(name) and not name.startswith("allocate"):  # That only looks like "all...".
            wrap(dist.ProcessGroup, name, functools.partial(_marked_collective, name))
    # The collectives of tensor and context parallelism start in C++, past those methods.
    pending_result = pending_result_class()
    if pending_result:
        wrap(pending_result, "wait", _marked_result)
        wrap(pending_result, "trigger_wait", _marked_first_use)


def _marked_collective(name: str, start: Callable[..., Any], group: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Start a process group's collective of that name, tell the listeners, and mark the time that the call takes."""
    _tell_listeners(name, group, (args, kwargs))
    work = waiting(COLLECTIVES, start, group, *args, **kwargs)
    _tell_listeners(STARTED)
    return work


def _marked_buffer_broadcast(broadcast: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Run DDP's broadcast of the model's buffers, tell the listeners, and mark the time that it takes."""
    _tell_listeners(BUFFERS)
    result = waiting(BUFFERS, broadcast, *args, **kwargs)
    _tell_listeners(STARTED)
    return result


def _tell_listeners(name: str, group: Any = None, arguments: Any = ()) -> None:
    for listener in collective_listeners:
        listener(name, group, arguments)


def _marked_transfer(name: str, start: Callable[..., Any], group: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Start a send or a receive, as `_marked_collective` does, and remember its handle for `_marked_wait`."""
    global _batch_has_transfer
    if own_stage and _peer_of(name, group, args) in own_stage:  # as in ring attention
        return _marked_collective(name, start, group, *args, **kwargs)
    _tell_listeners(name, group, (args, kwargs))
    work = waiting(TRANSFERS, start, group, *args, **kwargs)
    _tell_listeners(STARTED)
    if work is None:  # NCCL gives one handle for all of a `batch_isend_irecv`, at its end.
        _watch_batches()
        _batch_has_transfer = True
    else:
        _transfers.add(work)
    return work


def _peer_of(name: str, group: Any, args: Sequence[Any]) -> int | None:
    """Return the global rank at the other end of a send or a receive with these arguments, or None if it is unknown."""
    if name == "recv_anysource" or len(args) < 2:
        return None
    try:
        return dist.get_global_rank(group, args[1])
    except ValueError:  # A library has made the group by itself.
        return None


@functools.cache
def _watch_batches() -> None:
    wrap(dist.ProcessGroup, END_OF_BATCH, _marked_end_of_batch)


def _marked_end_of_batch(end: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Start a batch of operations that was put together. If it has a transfer, treat it as one."""
    global _batch_has_transfer
    if not _batch_has_transfer:
        return end(*args, **kwargs)
    _batch_has_transfer = False
    work = waiting(TRANSFERS, end, *args, **kwargs)
    if work is not None:
        _transfers.add(work)
    return work


def _marked_wait(wait: Callable[..., Any], work: dist.Work, /, *args: Any, **kwargs: Any) -> Any:
    """Wait for a collective or a transfer, and mark the time as what it is. Under NCCL, only the GPU's stream waits."""
    name = TRANSFERS if work in _transfers else COLLECTIVES
    return waiting(name, wait, work, *args, **kwargs)


def _marked_first_use(wait: Callable[..., Any], result: Any, /) -> Any:
    """Return a collective's result for an operator to use. Only the first use waits, so only that one is marked."""
    if result.completed:
        return wait(result)
    return _marked_result(wait, result)


def _marked_result(wait: Callable[..., Any], result: Any, /) -> Any:
    """Wait for the result of a functional collective, and tell the listeners. Its group is not known."""
    _tell_listeners(FUNCTIONAL, arguments=result)
    return waiting(COLLECTIVES, wait, result)


@functools.cache
def watch_streams(device: torch.device) -> None:
    """From now on, mark a CUDA stream's wait for an event as a wait for a collective.

    A strategy that shards runs its collectives on streams of its own, and computing waits for their events.
    """
    if device.type == "cuda":
        wrap(torch.cuda.Stream, "wait_event", functools.partial(waiting, COLLECTIVES))


def _marked_backward(
    queue_mark: Callable[..., None], backward: Callable[..., None], /, tensors: Any, *args: Any, **kwargs: Any
) -> None:
    """Run a backward pass, and mark its start, the end of its computing, and the end of its wait for the gradients.

    DDP waits for its all-reduces in a callback at the end of backward. `queue_mark`, as a hook on the loss, queues our
    own callback earlier, so that its mark falls between the computing and that wait. A mark is a timestamp that is
    named for the phase which it ends.
    """
    loss = tensors
    if isinstance(tensors, list | tuple) and tensors:
        loss = tensors[0]
    loss_node = getattr(loss, "grad_fn", None)
    if not _timeline or not loss_node:
        return backward(tensors, *args, **kwargs)
    mark(BACKWARD if in_backward() else FORWARD)  # Activation checkpointing runs one backward pass inside another.
    hook = loss_node.register_prehook(queue_mark)
    try:
        backward(tensors, *args, **kwargs)
    finally:
        hook.remove()
        mark(EXCHANGE)
