"""After the window: what a forecast needs, a script's FLOPs, and a trace."""

import contextlib
import functools
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import torch

from scaling.rank import marks
from scaling.rank.clock import Span
from scaling.rank.loop import Course, Loop
from scaling.rank.probes import flops, link
from scaling.rank.strategies.ddp import bucket_limits, compression_of
from scaling.record.result import Diagnosis, GradientBucket, RankResult, message_sizes

FEWEST_STEPS = 5  # of a launch, to pay for one more
LINK_SHARE = 0.3  # of the time that the launch has trained for
TRACED_STEPS, COUNTED_STEPS = 3, 2


def diagnose(loop: Loop, result: RankResult) -> Course[Diagnosis | None]:
    """One more step shows when each gradient is ready, and all-reduces on their own show the link."""
    start, steps, ddp = time.perf_counter(), loop.steps_done, loop.source.ddp
    script, traffic = result.workload.script, loop.source.traffic()
    if steps < FEWEST_STEPS or not (ddp or traffic or (loop.spec.gpus == 1 and not (script and script.sharded))):
        return None  # but many a script wraps its model in DDP only from two ranks on
    exchanges = Counter[int]()

    def ready(place: int, parameter: torch.Tensor) -> None:
        marks.mark(place)
        exchanges[place] += bool(ddp and ddp.require_forward_param_sync)  # which its forward clears under no_sync

    parameters = [parameter for parameter in loop.source.parameters if parameter.requires_grad]
    buckets, all_reduce = [], []
    if ddp or not traffic:
        with contextlib.ExitStack() as hooks:
            for place, parameter in enumerate(parameters):
                hooks.enter_context(parameter.register_post_accumulate_grad_hook(functools.partial(ready, place)))
            spans = (yield from loop.take(1, marked=True)).spans
        buckets = _buckets(spans, parameters, bucket_limits(ddp))
    if loop.spec.gpus > 1:
        budget_s = LINK_SHARE * steps * result.window.window_s / len(result.window.step_s)
        size = sum(message_sizes(buckets, traffic))
        size, budget_s = max(loop.peers.gather([size, budget_s]))
        all_reduce = link.sweep(size, budget_s, loop.source.device)
    compression, total_s = compression_of(ddp) if ddp else None, time.perf_counter() - start
    return Diagnosis(buckets, all_reduce, total_s, max([1, *exchanges.values()]), compression, traffic)


def with_flops(loop: Loop, result: RankResult) -> Course[RankResult]:
    """Counted in two more steps, of which one may hold an evaluation, and scaled to the window's tokens or samples."""
    window, script, totals = result.window, result.workload.script, []
    with flops.counting() as counted:
        for _ in range(COUNTED_STEPS):
            before = counted.total
            yield from loop.take(1)
            samples, tokens = loop.source.uncounted_step() or (1, 0)
            steps = window.work["tokens"] / tokens if tokens and "tokens" in window.work else window.samples / samples
            totals.append((counted.total - before) * steps)
    if counted.unknown:
        facts = replace(result.workload, script=script and replace(script, uncounted=counted.unknown))
        return replace(result, workload=facts)
    return replace(result, window=replace(window, work=window.work | {"flops": min(totals)}))


def trace(loop: Loop, path: Path) -> Course[None]:
    """In Chrome's format, with the marks that HolisticTraceAnalysis wants."""
    path.parent.mkdir(exist_ok=True)
    kinds = torch.profiler.ProfilerActivity
    with torch.profiler.profile(
        activities=[kinds.CPU, kinds.CUDA] if loop.source.device.type == "cuda" else [kinds.CPU],
        schedule=torch.profiler.schedule(wait=0, warmup=1, active=TRACED_STEPS, repeat=1),
        on_trace_ready=lambda profiler: profiler.export_chrome_trace(str(path)),
    ) as profiler:
        yield from loop.take(1 + TRACED_STEPS, after_each=profiler.step)
    loop.peers.patience_s = None  # a large trace takes one rank longer to write than another


def _buckets(
    spans: Sequence[Span], parameters: Sequence[torch.Tensor], limits: Iterator[float]
) -> list[GradientBucket]:
    """As DDP fills them: in the order in which the last backward pass finished the gradients."""
    lead_s, ready = 0.0, dict[int, float]()
    for name, seconds in reversed(spans):
        if name == marks.FORWARD and ready:
            break
        if isinstance(name, int):
            ready[name] = lead_s
        lead_s += seconds if ready and name not in marks.WAITS else 0.0
    unused = [(place, 0.0) for place in range(len(parameters)) if place not in ready]
    buckets, members, limit, order = [], list[torch.Tensor](), next(limits), [*reversed(ready.items()), *unused]
    for place, lead_s in order:
        members.append(parameters[place])
        if (size := sum(member.nbytes for member in members)) >= limit or place == order[-1][0]:
            matrices = [member for member in members if member.ndim > 1]
            sides = sum((len(m) + m.numel() // max(1, len(m))) * m.element_size() for m in matrices)
            buckets.append(GradientBucket(size, lead_s, sum(matrix.nbytes for matrix in matrices), sides))
            limit, members = next(limits), []
    return buckets
