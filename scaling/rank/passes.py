"""The phases of a step: in some more steps like the timed ones, and then on the same batches under `no_sync`."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import nn

from scaling.rank.clock import StepClock, barrier, drain
from scaling.rank.sources.factory.trainer import Trainer
from scaling.rank.strategies.ddp import bucket_limits
from scaling.record.result import GradientBucket, PhaseTimes
from scaling.record.spec import Spec


class Marks:
    """Moments on the device's own timeline, each named for what ended at it."""

    def __init__(self, device: torch.device, most: int) -> None:
        self._clock, self.names = StepClock(device, most), list[Any]()
        self._clock.tick()

    def __call__(self, name: Any) -> None:
        self._clock.tick()
        self.names.append(name)

    def spans_s(self) -> list[tuple[Any, float]]:
        return list(zip(self.names, self._clock.step_s(), strict=True))


def as_timed(
    trainer: Trainer, steps: int, most_kept: int, spec: Spec, device: torch.device, on_step: Callable[[], None]
) -> tuple[PhaseTimes, list[Any]]:
    """Also returns the first batches, on the device: kept on the host, each would make the loader pin new memory."""
    marks, kept = Marks(device, steps * (3 * spec.training.accumulation + 2)), list[Any]()

    def next_batch() -> Any:
        batch = trainer.feed.next()
        if len(kept) < most_kept:
            kept.append(batch)
        return batch

    for _ in range(steps):
        trainer.step(marks, next_batch)
        on_step()
    drain(device)
    return _by_step(marks), kept


def alone(
    trainer: Trainer, steps: int, batches: list[Any], spec: Spec, device: torch.device, on_step: Callable[[], None]
) -> tuple[PhaseTimes, list[GradientBucket]]:
    """No rank waits for another, so their weights drift apart. From here on, only times mean anything."""
    again = itertools.cycle(batches)
    barrier(device)
    marks = Marks(
        device, steps * (3 * spec.training.accumulation + 2) + spec.training.accumulation * len(trainer.parameters)
    )
    with trainer.model.no_sync():
        for step in range(steps):
            with _marking_gradients(trainer.parameters if step == steps - 1 else [], marks):
                trainer.step(marks, lambda: next(again))
            on_step()
    drain(device)
    return _by_step(marks), _buckets(marks, trainer.parameters, spec)


@contextlib.contextmanager
def _marking_gradients(parameters: list[nn.Parameter], marks: Marks) -> Iterator[None]:
    seen: set[int] = set()

    def note(place: int, parameter: torch.Tensor) -> None:
        if marks.names[-1] == "forward":
            seen.clear()
        if place not in seen:  # checkpointing may add to a gradient again
            seen.add(place)
            marks(place)

    with contextlib.ExitStack() as hooks:
        for place, parameter in enumerate(parameters):
            hooks.enter_context(parameter.register_post_accumulate_grad_hook(functools.partial(note, place)))
        yield


def _by_step(marks: Marks) -> PhaseTimes:
    times: dict[str, list[float]] = {"input": [], "forward": [], "backward": [], "optimizer": []}
    for name, span_s in marks.spans_s():
        if name == "zero_grad":  # a step's first mark
            for phase in times.values():
                phase.append(0.0)
        times["backward" if isinstance(name, int) else "optimizer" if name == "zero_grad" else name][-1] += span_s
    return PhaseTimes(times["input"], times["forward"], times["backward"], times["optimizer"])


def _buckets(marks: Marks, parameters: list[nn.Parameter], spec: Spec) -> list[GradientBucket]:
    """As DDP fills them: in the order in which the last backward pass finished the gradients."""
    lead_s, ready = 0.0, []
    for name, span_s in reversed(marks.spans_s()[:-1]):  # from the end of backward
        if name == "forward":
            break
        if isinstance(name, int):
            ready.append((name, lead_s))
        lead_s += span_s
    unused = [(place, 0.0) for place in sorted(set(range(len(parameters))) - {place for place, _ in ready})]
    buckets, limits, members = [], bucket_limits(spec.training.ddp), list[nn.Parameter]()
    limit, order = next(limits), [*reversed(ready), *unused]
    for place, lead_s in order:
        members.append(parameters[place])
        if (size := sum(member.nbytes for member in members)) >= limit or place == order[-1][0]:
            matrices = [member for member in members if member.ndim > 1]
            sides = sum((len(m) + m.numel() // max(1, len(m))) * m.element_size() for m in matrices)
            buckets.append(GradientBucket(size, lead_s, sum(matrix.nbytes for matrix in matrices), sides))
            limit, members = next(limits), []
    return buckets
