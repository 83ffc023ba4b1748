"""The changes that a launch's diagnosis suggests trying. There is a function for each part of a step.

A function may yield a candidate that does not apply: `candidates` drops those that the config would refuse, and those
that change nothing. Within a function, the order is the order of the trials.
"""

import math
from collections.abc import Iterator

import numpy as np

from scaling.analysis.curves.breakdown import Breakdown, breakdown
from scaling.analysis.curves.figures import launch_figures, samples_per_s
from scaling.analysis.findings.remedies import remedies
from scaling.record.frameworks import PERSISTENT_WORKERS, PREFETCH_FACTOR
from scaling.record.result import message_sizes
from scaling.record.script_flags import settings_with_flags
from scaling.record.spec import DS2_FACTORY, SPEECH_FACTORIES, Spec
from scaling.record.store import Run
from scaling.record.strategies import DEFAULT_STRATEGY, SHARDED_OPTIMIZER, KeyFamily
from scaling.tune.larger_batches import LargerBatches, WorkToTarget
from scaling.tune.run_facts import step_shares
from scaling.tune.search import SAME_MATHEMATICS, Candidate

# The share of the step from which a cost is worth a trial.
MIN_WAIT_SHARE = 0.04
MIN_SHARE_FOR_POWERSGD = 2 * MIN_WAIT_SHARE  # of communication. PowerSGD adds compute of its own
MIN_OPTIMIZER_SHARE = 4 * MIN_WAIT_SHARE
MIN_COMPUTE_SHARE = 1 / 3

# One wait has uncovered another if this share of the step went from the one to the other.
MIN_TRADED_SHARE = 0.1
MIN_RATE_AFTER_TRADE = 0.9  # relative to the rate before

MAX_WORKERS = 32  # on each rank
WORKER_HEADROOM = 1.1  # over the number of workers that would just keep up
PREFETCH_GROWTH = 4  # by which a trial raises the batches that each worker loads ahead
MAX_PREFETCH_FACTOR = 8
BUCKET_FACTOR = 4  # by which a trial changes the size of DDP's buckets, or the number of duration buckets
MIN_BUCKET_MB = 0.01
MAX_DURATION_BUCKETS = 64
MIN_PADDING_SHARE = 0.08  # of the audio, from which more duration buckets are worth a trial


def candidates(run: Run, original: Spec, work_to_target: WorkToTarget | None = None) -> list[Candidate]:
    """Return the changes that are worth trying on top of the setting of `run`, the most promising first.

    A wait is time in which a rank is idle: for its input, for communication, or for a slower rank (a straggler). The
    remedies for waits come first, since waiting is the surer loss, and those for the largest wait before the others.
    `original` is the setting from which the search started. `work_to_target` gives the work that training takes at a
    global batch, if that is known.
    """
    step = breakdown(run)
    if not step:  # The launch has no diagnosis of where its time went.
        return []
    shares = step.shares()
    larger_batches = LargerBatches(run.spec, original, work_to_target)
    by_wait = {  # Generators, so that each runs only if its wait is large enough.
        "input": _for_input(run, step, original),
        "communication": _for_communication(run, step, larger_batches),
        "straggler": _for_contended_cores(run, step, original),
    }
    suggested: list[Candidate] = []
    for wait in sorted(by_wait, key=lambda wait: shares.get(wait, 0.0), reverse=True):
        share = shares.get(wait, 0.0)
        if share >= MIN_WAIT_SHARE:
            suggested += [candidate._replace(wait_share=share) for candidate in by_wait[wait]]
    if shares.get("compute", 1.0) > MIN_COMPUTE_SHARE:
        suggested += _for_compute(run, step, original, larger_batches)
    return [candidate for candidate in suggested if _applies(candidate, run)]


def trades_one_wait_for_another(run: Run, base: Run) -> bool:
    """Return whether `run` traded the wait for input in `base` for a wait for communication, or the other way round.

    Loaders go on loading while the ranks communicate, so either wait can hide the other. It is no trade if `run` is
    much slower.
    """
    after = step_shares(run)
    before = step_shares(base)
    differences = [after.get(wait, 0.0) - before.get(wait, 0.0) for wait in ("input", "communication")]
    one_fell = min(differences) < -MIN_TRADED_SHARE
    other_rose = max(differences) > MIN_TRADED_SHARE
    if not (one_fell and other_rose):
        return False
    return samples_per_s(run.result) > MIN_RATE_AFTER_TRADE * samples_per_s(base.result)


def _applies(candidate: Candidate, run: Run) -> bool:
    """Return whether the launch's config would accept the candidate, and the launch would then run differently.

    `remedies` makes both checks, and returns nothing for overrides that fail one.
    """
    runs_by_count = {run.spec.gpus: [run]}
    overrides = {candidate.key: candidate.value}
    return bool(remedies(runs_by_count, overrides))


def _for_input(run: Run, step: Breakdown, original: Spec) -> Iterator[Candidate]:
    """Yield the changes that may shorten the wait for the data loader.

    They are to cache decoded audio, to keep the loader's workers between epochs, to add workers, to load further ahead,
    and to ease the competition for cores.
    """
    training = run.spec.training
    if training.data and not training.data.decoded_file:
        yield Candidate("data.cache", True, SAME_MATHEMATICS)
    loader = run.result.ranks[0].window.input
    if loader and loader.restart_s > MIN_WAIT_SHARE * run.result.ranks[0].window.window_s:
        yield Candidate(PERSISTENT_WORKERS, True, "order")  # Such workers are not seeded anew for each epoch.
    workers = training.loader_workers
    # Try the estimated number of workers, and then twice the present number in case the estimate does not help.
    enough = max(_workers_to_keep_up(workers, step), workers + 1)
    doubled = max(1, 2 * workers)
    limit = max(MAX_WORKERS, workers)
    yield Candidate("loader_workers", min(enough, limit), SAME_MATHEMATICS)
    yield Candidate("loader_workers", min(doubled, limit), SAME_MATHEMATICS)
    yield from _loading_further_ahead(run, step)
    yield from _for_contended_cores(run, step, original)


def _loading_further_ahead(run: Run, step: Breakdown) -> Iterator[Candidate]:
    """Yield a higher prefetch factor, if the wait for input comes in bursts. That cannot help against a steady wait."""
    factor = settings_with_flags(run).get(PREFETCH_FACTOR)
    comes_in_bursts = np.median(step.input_s) < np.mean(step.input_s) / 2
    if factor and factor < MAX_PREFETCH_FACTOR and comes_in_bursts:
        yield Candidate(PREFETCH_FACTOR, min(MAX_PREFETCH_FACTOR, PREFETCH_GROWTH * factor), SAME_MATHEMATICS)


def _workers_to_keep_up(workers: int, step: Breakdown) -> int:
    """Estimate how many loader workers would end the wait for input, from a step that waited for `workers` of them."""
    wait_s = step.parts_s["input"]
    # Workers that training waits for are busy for the whole step. With none, the rank itself loads during the wait.
    loading_s = workers * step.step_s if workers else wait_s
    step_without_wait_s = max(step.step_s - wait_s, 1e-6)
    return math.ceil(WORKER_HEADROOM * loading_s / step_without_wait_s)


def _for_communication(run: Run, step: Breakdown, larger_batches: LargerBatches) -> Iterator[Candidate]:
    """Yield the changes that may shorten the wait for communication between the ranks.

    The caller drops those that do not apply to this launch.
    """
    traits = run.spec.training.traits
    if step.waits_s.get("buffers", 0.0) > MIN_WAIT_SHARE * step.step_s:
        yield Candidate("ddp.broadcast_buffers", False, SAME_MATHEMATICS)
    yield Candidate("strategy", DEFAULT_STRATEGY.name, SAME_MATHEMATICS)  # It sends the least.
    # `across_nodes` names a related strategy that sends less between nodes, if there is one.
    if traits.across_nodes and run.spec.place.nodes > 1:
        yield Candidate("strategy", traits.across_nodes, SAME_MATHEMATICS)
    if traits.heeds(KeyFamily.FSDP):
        yield Candidate("fsdp.reshard_after_forward", False, SAME_MATHEMATICS)
        yield Candidate("fsdp.cast_weights", True, "numerics")
    yield Candidate("ddp.find_unused_parameters", False, SAME_MATHEMATICS)
    yield Candidate("ddp.sync_batch_norm", False, "numerics")

    share = step.shares()["communication"]
    # Under --convergence, a larger batch is charged for the extra training that it needs and compression is not, so
    # compression is the more promising.
    if larger_batches.work_is_known:
        yield from _sending_fewer_bytes(run, share)
        yield from _sending_less_often(run, share, larger_batches)
    else:
        yield from _sending_less_often(run, share, larger_batches)
        yield from _sending_fewer_bytes(run, share)
    yield from _resizing_gradient_buckets(run, step)


def _sending_fewer_bytes(run: Run, communication_share: float) -> Iterator[Candidate]:
    """Yield the changes that compress the gradients.

    PowerSGD adds compute of its own, so it is tried only if communication takes a large share of the step.
    """
    if run.spec.training.ddp.compression == "none":
        yield Candidate("ddp.compression", "fp16", "numerics")
    if communication_share > MIN_SHARE_FOR_POWERSGD:
        yield Candidate("ddp.compression", "powersgd", "numerics")


def _sending_less_often(run: Run, communication_share: float, larger_batches: LargerBatches) -> list[Candidate]:
    """Return changes that put more samples in a step, so that gradients are sent less often for each sample.

    More gradient accumulation is preferred, since it needs no more memory. A larger batch is the fallback, if
    accumulation cannot be raised or the strategy sends gradients for every batch anyway.
    """
    if not run.spec.training.traits.sends_each_batch:
        accumulating = larger_batches.to_spread_cost(communication_share, "accumulation")
        applicable = [candidate for candidate in accumulating if _applies(candidate, run)]
        if applicable:
            return applicable
    return list(larger_batches.to_spread_cost(communication_share, "batch_size"))


def _resizing_gradient_buckets(run: Run, step: Breakdown) -> Iterator[Candidate]:
    """Yield another size for DDP's gradient buckets, if the present size costs a noticeable share of the step.

    Larger buckets pay the link's latency less often. Smaller ones start to be sent sooner in the backward pass.
    """
    diagnosis = run.result.ranks[0].diagnosis
    if not diagnosis:
        return
    bucket_bytes = message_sizes(diagnosis.buckets, traffic=None)
    if not bucket_bytes:
        return
    training = run.spec.training
    flag_mb = settings_with_flags(run).get("ddp.bucket_mb")  # None unless a script's flag sets the size
    present_mb = flag_mb or training.ddp.bucket_mb
    noticeable_s = MIN_WAIT_SHARE * step.step_s
    latency_s = min((timing.seconds for timing in diagnosis.all_reduce), default=0.0)
    total_latency_s = latency_s * len(bucket_bytes)
    if len(bucket_bytes) > 1 and total_latency_s > noticeable_s:  # A single bucket has none to be merged with.
        yield Candidate("ddp.bucket_mb", BUCKET_FACTOR * present_mb, SAME_MATHEMATICS)
        return
    backward_s = _phase_s(step, "backward") / training.accumulation
    # A bucket is sent only once the backward pass has filled it. Estimate that time from its share of the bytes.
    filling_largest_s = backward_s * max(bucket_bytes) / sum(bucket_bytes)
    if filling_largest_s > noticeable_s:
        smaller_mb = max(MIN_BUCKET_MB, max(bucket_bytes) / 2**20 / BUCKET_FACTOR)
        if flag_mb:  # A flag takes whole megabytes.
            smaller_mb = max(1, smaller_mb)
        rounded_mb = float(f"{smaller_mb:.1g}")  # to one significant digit
        yield Candidate("ddp.bucket_mb", rounded_mb, SAME_MATHEMATICS)


def _for_contended_cores(run: Run, step: Breakdown, original: Spec) -> Iterator[Candidate]:
    """Yield the changes that make the ranks' threads and loader workers compete less for the host's cores.

    If there are too few cores, they are fewer threads and fewer loader workers. Binding each rank to its NUMA node is
    always suggested. `original` is the setting from which the search started.
    """
    training = run.spec.training
    spare_cores = _spare_cores(run)
    if spare_cores < 0:
        if training.threads > 1:
            missing_cores = math.ceil(-spare_cores)
            yield Candidate("threads", max(1, training.threads - missing_cores), SAME_MATHEMATICS)
        workers = training.loader_workers
        waits_for_input = step.shares().get("input", 0.0) >= MIN_WAIT_SHARE
        search_chose_workers = workers != original.training.loader_workers
        # Leave the workers alone if training waits for them, or if the search has found that their number helps.
        workers_may_be_idle = not waits_for_input and not search_chose_workers
        if workers > 1 and workers_may_be_idle:
            yield Candidate("loader_workers", workers // 2, SAME_MATHEMATICS)
    yield Candidate("tune.bind_numa", True, SAME_MATHEMATICS)


def _for_compute(run: Run, step: Breakdown, original: Spec, larger_batches: LargerBatches) -> Iterator[Candidate]:
    """Yield the changes that may shorten a rank's own computing, in the order in which to try them.

    Compiling comes last, since its trial takes longest.
    """
    spec = run.spec
    training = spec.training
    on_gpu = spec.device == "cuda"
    yield from _for_contended_cores(run, step, original)
    spare_cores = int(_spare_cores(run))
    if spec.device == "cpu" and spare_cores >= 1:
        yield Candidate("threads", training.threads + spare_cores, SAME_MATHEMATICS)
    yield Candidate("activation_checkpointing", False, SAME_MATHEMATICS)
    yield Candidate("ddp.gradient_as_bucket_view", True, SAME_MATHEMATICS)
    yield Candidate("ddp.find_unused_parameters", False, SAME_MATHEMATICS)
    yield from _padding_less(run)
    if _phase_s(step, "optimizer") > MIN_OPTIMIZER_SHARE * step.step_s:
        # The optimizer is slow, so divide its work among the ranks, or run it less often.
        if spec.gpus > 1 and not training.traits.shards_anything:
            yield Candidate("strategy", SHARDED_OPTIMIZER.name, SAME_MATHEMATICS)
        yield from larger_batches.multiplied("accumulation", 4)
    yield from _faster_kernels(run)
    if training.precision in ("fp32", "tf32"):
        yield Candidate("precision", "bf16", "numerics")
        if on_gpu:
            yield Candidate("precision", "fp16", "numerics")
    yield from larger_batches.multiplied("batch_size", 2)
    if on_gpu:
        yield Candidate("ddp.static_graph", True, SAME_MATHEMATICS)
    yield Candidate("tune.compile", True, SAME_MATHEMATICS)


def _padding_less(run: Run) -> Iterator[Candidate]:
    """Yield a higher `data.max_buckets`, if much of a batch of speech clips is padding.

    Clips are batched from buckets of similar duration, so more buckets mean less padding. The kind "order" says that
    the change makes other batches from the same data.
    """
    data = run.spec.training.data
    if not data or not data.bucket_samples:
        return
    buckets = len(data.bucket_samples)
    if buckets != run.spec.requested.max_buckets:  # The limit was not reached, so raising it would add no bucket.
        return
    padding_share = launch_figures(run.result).padding_share or 0
    if padding_share > MIN_PADDING_SHARE:
        yield Candidate("data.max_buckets", min(MAX_DURATION_BUCKETS, BUCKET_FACTOR * buckets), "order")


def _faster_kernels(run: Run) -> Iterator[Candidate]:
    """Yield the switches that choose other kernels for the model's convolutions or recurrent layers."""
    factory = run.spec.model.factory
    is_speech_model = factory in SPEECH_FACTORIES
    has_convolutions = "Conv2d" in run.result.ranks[0].workload.dtypes  # Its keys are the types of the model's layers.
    # On a CPU our speech models compute their convolution themselves (workloads/speech/tall_conv.py), so switches for
    # torch's kernel would not help.
    has_own_convolution = is_speech_model and run.spec.device != "cuda"
    if has_convolutions and not has_own_convolution:
        yield Candidate("tune.cudnn_benchmark", True, SAME_MATHEMATICS)
        yield Candidate("tune.channels_last", True, SAME_MATHEMATICS)
    if factory == DS2_FACTORY:  # Deep Speech 2
        yield Candidate("tune.padded_rnn", True, SAME_MATHEMATICS)
    elif is_speech_model:
        yield Candidate("tune.cuda_graphs", True, SAME_MATHEMATICS)


def _phase_s(step: Breakdown, phase: str) -> float:
    """Return the seconds of a step that go to a phase such as "backward", or 0 if it was not timed."""
    if not step.phases_s:
        return 0.0
    return step.phases_s.get(phase, 0.0)


def _spare_cores(run: Run) -> float:
    """Return the cores that each rank of the first node leaves idle, or a negative number if it has too few."""
    training = run.spec.training
    busy_cores = training.threads
    if run.spec.device == "cuda":  # Loader workers are as busy as the threads there. Beside CPU ranks they mostly idle.
        busy_cores += training.loader_workers
    ranks_on_first_node = run.spec.layout[0]
    cores_per_rank = run.result.ranks[0].environment.cores / ranks_on_first_node
    return cores_per_rank - busy_cores
