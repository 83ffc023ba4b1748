"""The marks in a timed step, which tell its input, its own work and its waiting apart. None of them waits for a GPU.

A mark is a moment on a Timeline, and is named for the span of time that it ends. A source marks its input, and the loop
marks the step's end. The backward pass and the collectives are marked here, for any model and any script.
"""

import contextlib
import functools
import os
import re
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist

from scaling.rank.clock import Span, Timeline
from scaling.rank.patching import wrap
from scaling.record.result import StepMarks
from scaling.torch_private import BUFFER_BROADCAST, call_at_end_of_backward, in_backward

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
WAITS = (EXCHANGE, BUFFERS, COLLECTIVES)

COLLECTIVE_METHODS = re.compile(r"_?(all|reduce|broadcast|gather|scatter|(monitored_)?barrier|send|recv)")
STORED_DECIMALS = 7

_timeline: Timeline | None = None


def mark(name: Any) -> None:
    """End the present span of time under that name, if a timeline is being recorded."""
    if _timeline:
        _timeline.mark(name)


@contextlib.contextmanager
def recording(timeline: Timeline) -> Iterator[None]:
    """Send all marks to the timeline inside the context, including those of backward passes and collectives."""
    _install()
    _record_on(timeline)
    try:
        yield
    finally:
        _record_on(None)


def waiting(name: str, wait: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Call `wait`, a function that waits for other ranks, and mark the time that it takes under `name`.

    A call on a communication backend's own thread is not marked, because it keeps no step waiting.
    """
    if not _timeline:
        return wait(*args, **kwargs)
    holds_up_the_step = threading.current_thread() is threading.main_thread() or in_backward()
    if not holds_up_the_step:
        return wait(*args, **kwargs)
    mark(OWN)
    result = wait(*args, **kwargs)
    mark(name)
    return result


@dataclass
class _TimeSplit:
    """Seconds spent on input, on the rank's own work, and on waiting for other ranks."""

    input_s: float = 0.0
    own_s: float = 0.0
    wait_s: float = 0.0

    def add_span(self, phase: str, seconds: float) -> None:
        """Add a span's seconds to the waiting, the input or the rank's own work, as its phase says."""
        if phase in WAITS:
            self.wait_s += seconds
        elif phase == INPUT:
            self.input_s += seconds
        else:
            self.own_s += seconds

    def add(self, other: "_TimeSplit") -> None:
        self.input_s += other.input_s
        self.own_s += other.own_s
        self.wait_s += other.wait_s


def step_marks(spans: Sequence[Span], unseen: list[str]) -> StepMarks:
    """Return each step's seconds of input, own work and waiting, and the total seconds of each phase and wait.

    `unseen` is passed on as it is. It names the parts of the lost time that this training loop does not show.
    """
    phases = _phases_of(spans)
    totals_s: dict[str, float] = defaultdict(float)
    for (_, seconds), phase in zip(reversed(spans), reversed(phases), strict=True):
        totals_s[phase] += seconds
    steps = _split_into_steps(spans, phases)
    return StepMarks(
        input_s=[round(step.input_s, STORED_DECIMALS) for step in steps],
        own_s=[round(step.own_s, STORED_DECIMALS) for step in steps],
        wait_s=[round(step.wait_s, STORED_DECIMALS) for step in steps],
        totals_s=dict(totals_s),
        unseen=unseen,
    )


def _phases_of(spans: Sequence[Span]) -> list[str]:
    """Return the phase of the step (input, forward, backward, optimizer) or the kind of wait of each span of time.

    A span has the name of the mark that ended it. One named OWN is work that a wait interrupted, and belongs to the
    phase that ends next after it, so the spans are read from last to first. One named STEP ends a step, and is the
    optimizer's.
    """
    phases = []
    next_phase = OPTIMIZER
    for name, _ in reversed(spans):
        if name in WAITS:
            phases.append(name)
            continue
        if name == STEP:
            next_phase = OPTIMIZER
        elif name != OWN:
            next_phase = name
        phases.append(next_phase)
    phases.reverse()
    return phases


def _split_into_steps(spans: Sequence[Span], phases: Sequence[str]) -> list[_TimeSplit]:
    """Return each training step's seconds of input, own work and waiting, from its spans of time and their phases.

    A step is counted up to the end of its last wait for other ranks. The ranks leave a wait together, so the work after
    it delays the next step, and is counted there. A step with no wait is counted up to its end, the span named STEP.
    """
    steps = []
    step = _TimeSplit()
    since_wait = _TimeSplit()
    has_waited = False
    for (name, seconds), phase in zip(spans, phases, strict=True):
        since_wait.add_span(phase, seconds)
        if name in WAITS:
            has_waited = True
        ends_step_without_wait = name == STEP and not has_waited
        if name in WAITS or ends_step_without_wait:
            step.add(since_wait)
            since_wait = _TimeSplit()
        if name == STEP:
            steps.append(step)
            step = _TimeSplit()
            has_waited = False
    steps[0].add(since_wait)  # The work after the very last wait stands in for that before the first step.
    return steps


def _record_on(timeline: Timeline | None) -> None:
    """Send all later marks to the timeline, or nowhere if it is None."""
    global _timeline
    _timeline = timeline


@functools.cache
def _install() -> None:
    """Wrap torch's backward pass and its collectives, once a process, so that they leave marks."""
    os.register_at_fork(after_in_child=lambda: _record_on(None))  # A loader's worker must not touch CUDA.
    wrap(torch.autograd, "backward", _marked_backward)
    wrap(dist, BUFFER_BROADCAST, functools.partial(waiting, BUFFERS))
    # The functions of torch.distributed must stay as they are, since torch.compile knows them by their identity. So
    # the methods below them are wrapped: gloo blocks in `wait`, and NCCL may queue its kernel on the caller's stream
    # in the call itself.
    marked_collective = functools.partial(waiting, COLLECTIVES)
    wrap(dist.Work, "wait", marked_collective)
    for name in dir(dist.ProcessGroup):
        if COLLECTIVE_METHODS.match(name) and not name.startswith("allocate"):  # That only looks like "all...".
            wrap(dist.ProcessGroup, name, marked_collective)


@functools.cache
def watch_streams(device: torch.device) -> None:
    """From now on, mark a CUDA stream's wait for an event as a wait for a collective.

    A strategy that shards runs its collectives on streams of its own, and computing waits for their events.
    """
    if device.type == "cuda":
        wrap(torch.cuda.Stream, "wait_event", functools.partial(waiting, COLLECTIVES))


def _marked_backward(backward: Callable[..., None], tensors: Any, *args: Any, **kwargs: Any) -> None:
    """Run a backward pass, and mark its start, the end of its computing, and the end of its wait for the gradients.

    DDP waits for its all-reduces in a callback at the end of backward. A hook on the loss queues our own callback
    earlier, so that its mark falls between the computing and that wait. A mark is a timestamp that is named for the
    phase which it ends.
    """
    loss = tensors
    if isinstance(tensors, list | tuple) and tensors:
        loss = tensors[0]
    loss_node = getattr(loss, "grad_fn", None)
    if not _timeline or not loss_node:
        return backward(tensors, *args, **kwargs)
    mark(BACKWARD if in_backward() else FORWARD)  # Activation checkpointing runs one backward pass inside another.
    hook = loss_node.register_prehook(_queue_backward_mark)
    try:
        backward(tensors, *args, **kwargs)
    finally:
        hook.remove()
        mark(EXCHANGE)


_mark_backward = functools.partial(mark, BACKWARD)


def _queue_backward_mark(gradients: Any) -> None:
    """Have the running backward pass leave a BACKWARD mark when its computing ends. This is an autograd hook."""
    call_at_end_of_backward(_mark_backward)
