"""The extra steps after the timed window, which give what a forecast needs, a script's FLOPs, and a profiler trace."""

import contextlib
import functools
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import torch
from torch.profiler import ProfilerActivity

from scaling.rank import marks
from scaling.rank.clock import Span
from scaling.rank.loop import Loop, Steps
from scaling.rank.probes import flops, link
from scaling.rank.sources.source import StepWork
from scaling.rank.strategies.ddp import bucket_limits, compression_of
from scaling.record.result import Diagnosis, GradientBucket, RankResult, Window, message_sizes
from scaling.record.spec import BUILT_IN_PREFIX, Spec

MIN_STEPS_TO_DIAGNOSE = 5  # In a shorter launch, one more step would cost too large a share.
LINK_SHARE = 0.3  # Timing the link may take this share of the time that the launch has trained for.
LINK_MODEL = f"{BUILT_IN_PREFIX}all_reduce:build_link"  # the factory of `model=link`
LINK_MODEL_BUDGET_S = 60.0
TRACED_STEPS = 3
FLOP_COUNTED_STEPS = 2  # One of them may hold an evaluation, so the smaller count is used.


def diagnose(loop: Loop, result: RankResult) -> Steps[Diagnosis | None]:
    """Measure what a forecast needs: when each gradient is ready, and how long all-reduces of several sizes take.

    It takes at most one more step. Return None if the launch is too short, or its communication is not known.
    """
    start = time.perf_counter()
    steps_trained = loop.steps_done
    ddp = loop.source.ddp
    traffic = loop.source.traffic()
    script = result.workload.script
    # Many a script wraps its model in DDP only from two ranks on, so one plain rank counts as DDP.
    is_one_plain_rank = loop.spec.gpus == 1 and not (script and script.sharded)
    communication_is_known = bool(ddp or traffic or is_one_plain_rank)
    if steps_trained < MIN_STEPS_TO_DIAGNOSE or not communication_is_known:
        return None

    buckets: list[GradientBucket] = []
    exchanges = 1
    shards_weights = traffic is not None and ddp is None  # Such a strategy has no DDP buckets.
    if not shards_weights:
        buckets, exchanges = yield from _watch_gradients(loop)

    all_reduce = []
    if loop.spec.gpus > 1:
        mean_step_s = result.window.window_s / len(result.window.step_s)
        budget_s = link_budget_s(loop.spec, trained_s=steps_trained * mean_step_s)
        total_bytes = sum(message_sizes(buckets, traffic))
        # All ranks must time the same sizes, so they all adopt the figures of the rank with the most bytes.
        figures_by_rank = loop.peers.gather([total_bytes, budget_s])
        total_bytes, budget_s = max(figures_by_rank)
        all_reduce = link.sweep(total_bytes, budget_s, loop.source.device)

    compression = compression_of(ddp) if ddp else None
    return Diagnosis(buckets, all_reduce, time.perf_counter() - start, exchanges, compression, traffic)


def link_budget_s(spec: Spec, trained_s: float) -> float:
    """Return the seconds that timing all-reduces may take, in a launch that has trained for `trained_s` seconds.

    A launch of `model=link` exists only for those timings, so it gets time for its largest size however short it was.
    """
    share_s = LINK_SHARE * trained_s
    if spec.model.factory != LINK_MODEL:
        return share_s
    safe_s = spec.timing.timeout_s / 2  # No step ends meanwhile, and the launch must not be taken for stalled.
    return max(share_s, min(LINK_MODEL_BUDGET_S, safe_s))


def _watch_gradients(loop: Loop) -> Steps[tuple[list[GradientBucket], int]]:
    """Take one step that marks when each gradient is ready.

    Return the buckets that DDP makes of the gradients, and how many times the step exchanged them, at least 1.
    """
    ddp = loop.source.ddp
    parameters = [parameter for parameter in loop.source.parameters if parameter.requires_grad]
    exchanges_by_parameter = Counter[int]()

    def on_gradient(index: int, parameter: torch.Tensor) -> None:
        marks.mark(index)
        if ddp and ddp.require_forward_param_sync:  # DDP's forward clears this flag under no_sync.
            exchanges_by_parameter[index] += 1

    with contextlib.ExitStack() as hooks:
        for index, parameter in enumerate(parameters):
            hooks.enter_context(parameter.register_post_accumulate_grad_hook(functools.partial(on_gradient, index)))
        times = yield from loop.take(1, marked=True)
    buckets = _fill_buckets(_gradient_leads_s(times.spans), parameters, bucket_limits(ddp))
    return buckets, max(exchanges_by_parameter.values(), default=1)


def _gradient_leads_s(spans: Sequence[Span]) -> dict[int, float]:
    """Return, by parameter index, the seconds from that parameter's gradient to the last gradient of the step.

    Each span is a name and a duration. If the name is a parameter's index, the span ended when its gradient was ready.
    Only the step's last backward pass is read, and waits for other ranks are left out. The earliest gradient is first.
    """
    leads_s: dict[int, float] = {}
    lead_s = 0.0
    for name, seconds in reversed(spans):
        if name == marks.FORWARD and leads_s:  # Going backwards, we have reached the start of the last backward pass.
            break
        if isinstance(name, int):
            leads_s[name] = lead_s
        if leads_s and name not in marks.WAITS:  # The clock starts at the last gradient, and runs backwards.
            lead_s += seconds
    return dict(reversed(leads_s.items()))


def _fill_buckets(
    leads_s: dict[int, float], parameters: Sequence[torch.Tensor], limits: Iterator[float]
) -> list[GradientBucket]:
    """Group the parameters into buckets as DDP does: in the order of `leads_s`, until each reaches its limit in bytes.

    `leads_s` gives, by a parameter's index, how long before the last gradient its own was ready. Parameters that it
    lacks got no gradient, and come last.
    """
    unused = [index for index in range(len(parameters)) if index not in leads_s]
    order = [*leads_s, *unused]
    buckets = []
    members: list[torch.Tensor] = []
    limit = next(limits)
    for index in order:
        members.append(parameters[index])
        is_full = sum(member.nbytes for member in members) >= limit
        if is_full or index == order[-1]:
            buckets.append(_bucket_of(members, leads_s.get(index, 0.0)))
            members = []
            limit = next(limits)
    return buckets


def _bucket_of(parameters: Sequence[torch.Tensor], lead_s: float) -> GradientBucket:
    """Describe a bucket of these parameters' gradients: its size, and what PowerSGD would send for its matrices.

    PowerSGD of rank r sends r * (rows + columns) values for a matrix. `side_bytes` is the size of those for r = 1.
    `lead_s` is how long before the step's last gradient the bucket was full.
    """
    matrices = [parameter for parameter in parameters if parameter.ndim > 1]
    side_bytes = 0
    for matrix in matrices:
        rows = len(matrix)
        columns = matrix.numel() // max(1, rows)
        side_bytes += (rows + columns) * matrix.element_size()
    total_bytes = sum(parameter.nbytes for parameter in parameters)
    matrix_bytes = sum(matrix.nbytes for matrix in matrices)
    return GradientBucket(total_bytes, lead_s, matrix_bytes, side_bytes)


def with_flops(loop: Loop, result: RankResult) -> Steps[RankResult]:
    """Return the result with an estimate of the FLOPs of all its timed steps, made by counting a few more steps.

    Each counted step is scaled up to the samples or tokens of the timed steps, and the lowest estimate is kept. If an
    operator's FLOPs are not known, a script's result names that operator and gets no estimate.
    """
    window = result.window
    window_flops_estimates = []
    with flops.counting(result.layout.tp) as counted:
        for _ in range(FLOP_COUNTED_STEPS):
            flops_before = counted.total
            yield from loop.take(1)
            step = loop.source.step_to_count() or StepWork(samples=1, tokens=0)
            step_flops = counted.total - flops_before
            window_flops_estimates.append(step_flops * _window_to_step_work_ratio(window, step))
    if counted.unknown:
        script = result.workload.script
        if script:
            script = replace(script, uncounted=counted.unknown)
        return replace(result, workload=replace(result.workload, script=script))
    work = window.work | {"flops": min(window_flops_estimates)}
    return replace(result, window=replace(window, work=work))


def _window_to_step_work_ratio(window: Window, step: StepWork) -> float:
    """Return the work of all timed steps as a multiple of this step's: by tokens if known, and else by samples."""
    if step.tokens and "tokens" in window.work:
        return window.work["tokens"] / step.tokens
    return window.samples / step.samples


def trace(loop: Loop, path: Path) -> Steps[None]:
    """Profile a few more steps, and write the trace to `path`.

    It is in Chrome's format, with the step markers that HolisticTraceAnalysis wants.
    """
    path.parent.mkdir(exist_ok=True)
    activities = [ProfilerActivity.CPU]
    if loop.source.device.type == "cuda":
        activities.append(ProfilerActivity.CUDA)
    with torch.profiler.profile(
        activities=activities,
        schedule=torch.profiler.schedule(wait=0, warmup=1, active=TRACED_STEPS, repeat=1),
        on_trace_ready=lambda profiler: profiler.export_chrome_trace(str(path)),
    ) as profiler:
        yield from loop.take(1 + TRACED_STEPS, after_each=profiler.step)
    loop.peers.timeout_s = None  # A large trace may take one rank much longer to write than another.
