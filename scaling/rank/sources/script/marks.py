"""The phases of a script's steps, in some more of them after the timed ones.

Its gradients cannot be held back with `no_sync`, which would change its training. But DDP waits for the all-reduce
only after the last gradient is ready, so what backward takes beyond that moment is the wait.
"""

import contextlib
import dataclasses
import time
from collections.abc import Generator

import torch

from scaling.rank.clock import drain
from scaling.rank.passes import Marks
from scaling.rank.sources.script.observer import Observer
from scaling.record.result import Diagnosis, PhaseTimes


def watch_phases(observer: Observer, steps: int, device: torch.device, gpus: int) -> Generator[None, int, Diagnosis]:
    """Is sent each step's samples."""
    start, samples, marks = time.perf_counter(), 0, Marks(device, steps)
    with contextlib.ExitStack() as hooks:
        for parameter in observer.parameters:
            trains = parameter.requires_grad  # one that is frozen for the moment would take no hook
            parameter.requires_grad_(True)
            hooks.enter_context(parameter.register_post_accumulate_grad_hook(lambda _: marks("gradient")))
            parameter.requires_grad_(trains)
        observer.mark = marks
        for _ in range(steps):
            samples += yield
        observer.mark = None
    drain(device)

    has_loader = "input" in marks.names
    alone, waits_s = _by_step(marks.spans_s(), has_loader)
    together = dataclasses.replace(alone, backward_s=[a + b for a, b in zip(alone.backward_s, waits_s, strict=True)])
    unseen = [] if has_loader else ["input"]
    if gpus > 1 and not observer.uses_ddp:  # its own exchange may be in any phase
        unseen += ["compute", "straggler", "communication"]
    return Diagnosis(together, alone, {"samples": samples}, [], [], time.perf_counter() - start, unseen)


def _by_step(spans_s: list[tuple[str, float]], has_loader: bool) -> tuple[PhaseTimes, list[float]]:
    """And each step's wait for the all-reduce. Without a DataLoader, `input` is all that comes before the model."""
    steps: list[dict[str, float]] = []
    previous = "optimizer"
    for name, span_s in spans_s:
        if previous == "optimizer":
            steps.append(dict.fromkeys(("input", "forward", "backward", "optimizer", "wait"), 0.0))
        phase = {"between": "optimizer", "gradient": "backward"}.get(name, name)
        if name == "call":
            phase = "forward" if has_loader or previous == "call" else "input"
        elif name == "backward" and previous == "gradient":
            phase = "wait"
        steps[-1][phase] += span_s
        previous = name
    *phases, waits_s = ([step[phase] for step in steps] for phase in steps[0])
    return PhaseTimes(*phases), waits_s
