"""What a launch's diagnosis suggests trying: the remedies for its largest share first."""

import math
from collections.abc import Iterator

from scaling.analysis.curves.breakdown import Breakdown, breakdown
from scaling.analysis.curves.figures import launch_figures, samples_per_s
from scaling.analysis.findings.remedies import remedies
from scaling.record.result import message_sizes
from scaling.record.spec import SPEECH_FACTORIES, WITH_FSDP, Spec
from scaling.record.store import Run
from scaling.tune.larger_batches import Growth, Work
from scaling.tune.search import Candidate

WORTH_TRYING = 0.04  # of the step
UNCOVERED = 0.1  # of the step, which one wait lost and the other gained
MOST_WORKERS = 32  # on each rank
MUCH_PADDING = 0.08


def step_shares(run: Run) -> dict[str, float]:
    return found.shares() if (found := breakdown(run)) else {}


def candidates(run: Run, original: Spec, work: Work | None = None) -> list[Candidate]:
    """Those that the config takes and that change something. Waiting is the surer loss, so it comes first."""
    if not (step := breakdown(run)):
        return []
    shares, found, growth = step.shares(), list[Candidate](), Growth(run.spec, original, work)
    waits = {
        "input": _feeding(run, step, original),
        "communication": _sending(run, step, growth),
        "straggler": _crowding(run, step, original),
    }
    for part in sorted(waits, key=lambda part: -shares.get(part, 0.0)):
        if shares.get(part, 0.0) >= WORTH_TRYING:
            found += (one._replace(wait=shares[part]) for one in waits[part])
    found += _computing(run, step, original, growth) if shares.get("compute", 1.0) > 1 / 3 else ()
    return [one for one in found if _works(run, one)]


def _works(run: Run, one: Candidate) -> bool:
    return bool(remedies({run.spec.gpus: [run]}, {one.key: one.value}))


def uncovers(run: Run, base: Run) -> bool:
    """Loaders go on loading while the ranks communicate, so either wait can hide the other."""
    after, before = step_shares(run), step_shares(base)
    fell, rose = sorted(after.get(part, 0.0) - before.get(part, 0.0) for part in ("input", "communication"))
    return min(-fell, rose) > UNCOVERED and samples_per_s(run.result) > (1 - UNCOVERED) * samples_per_s(base.result)


def _feeding(run: Run, step: Breakdown, original: Spec) -> Iterator[Candidate]:
    """While training waits for them, the workers take the whole step for a batch each."""
    training, wait_s = run.spec.training, step.parts_s["input"]
    workers, loading_s = training.loader_workers, training.loader_workers * step.step_s or wait_s
    enough = math.ceil(1.1 * loading_s / max(step.step_s - wait_s, 1e-6))
    if training.data and not training.data.decoded_file:
        yield Candidate("data.cache", True, "same")
    for count in (max(enough, workers + 1), 2 * workers or 1):
        yield Candidate("loader_workers", min(count, max(MOST_WORKERS, workers)), "same")
    yield from _crowding(run, step, original)


def _sending(run: Run, step: Breakdown, growth: Growth) -> Iterator[Candidate]:
    training, share, diagnosis = run.spec.training, step.shares()["communication"], run.result.ranks[0].diagnosis
    if step.waits_s.get("buffers", 0.0) > WORTH_TRYING * step.step_s:
        yield Candidate("ddp.broadcast_buffers", False, "same")
    yield Candidate("strategy", "ddp", "same")
    if training.strategy in WITH_FSDP:
        yield from [Candidate("strategy", "hsdp", "same")] * (run.spec.place.nodes > 1)
        yield from (
            Candidate("fsdp.reshard_after_forward", False, "same"),
            Candidate("fsdp.cast_weights", True, "numerics"),
        )
    yield from (
        Candidate("ddp.find_unused_parameters", False, "same"),
        Candidate("ddp.sync_batch_norm", False, "numerics"),
    )
    larger = [one for one in growth.to_hide(share, "accumulation") if training.strategy != "fsdp" and _works(run, one)]
    larger = larger or list(growth.to_hide(share, "batch_size"))
    yield from () if growth.costs_work else larger
    if training.ddp.compression == "none":
        yield Candidate("ddp.compression", "fp16", "numerics")
    if share > 2 * WORTH_TRYING:
        yield Candidate("ddp.compression", "powersgd", "numerics")
    yield from larger if growth.costs_work else ()
    # Smaller buckets start sooner, and larger ones pay the latency less often.
    sizes = message_sizes(diagnosis.buckets, None) if diagnosis else []
    backward_s = (step.phases_s or {}).get("backward", 0.0) / training.accumulation
    latency_s = min((time.seconds for time in diagnosis.all_reduce), default=0.0) if diagnosis else 0.0
    if len(sizes) > 1 and latency_s * len(sizes) > WORTH_TRYING * step.step_s:
        yield Candidate("ddp.bucket_mb", 4 * training.ddp.bucket_mb, "same")
    elif sizes and backward_s * max(sizes) / sum(sizes) > WORTH_TRYING * step.step_s:
        yield Candidate("ddp.bucket_mb", float(f"{max(0.01, max(sizes) / 2**20 / 4):.1g}"), "same")


def _crowding(run: Run, step: Breakdown, original: Spec) -> Iterator[Candidate]:
    training, waits = run.spec.training, step.shares().get("input", 0.0) >= WORTH_TRYING
    if _spare_cores(run) < 0:
        if training.threads > 1:
            yield Candidate("threads", max(1, training.threads + math.floor(_spare_cores(run))), "same")
        if original.training.loader_workers == training.loader_workers > 1 and not waits:
            yield Candidate("loader_workers", training.loader_workers // 2, "same")
    yield Candidate("tune.bind_numa", True, "same")


def _computing(run: Run, step: Breakdown, original: Spec, growth: Growth) -> Iterator[Candidate]:
    spec, training, facts = run.spec, run.spec.training, run.result.ranks[0].workload
    yield from _crowding(run, step, original)
    if spec.device == "cpu" and (spare := int(_spare_cores(run))) >= 1:
        yield Candidate("threads", training.threads + spare, "same")
    yield from (
        Candidate("activation_checkpointing", False, "same"),
        Candidate("ddp.gradient_as_bucket_view", True, "same"),
    )
    yield Candidate("ddp.find_unused_parameters", False, "same")
    buckets = len(training.data.bucket_samples) if training.data else 0
    is_capped = buckets and buckets == spec.origin.config["data"]["max_buckets"]
    if is_capped and (launch_figures(run.result).padding_share or 0) > MUCH_PADDING:
        yield Candidate("data.max_buckets", min(64, 4 * buckets), "order")
    if (step.phases_s or {}).get("optimizer", 0.0) > 4 * WORTH_TRYING * step.step_s:
        yield from [Candidate("strategy", "zero1", "same")] * (spec.gpus > 1 and training.strategy == "ddp")
        yield from growth.by(4, "accumulation")
    if "Conv2d" in facts.dtypes and (spec.device == "cuda" or spec.model.factory not in SPEECH_FACTORIES):
        yield from (Candidate("tune.cudnn_benchmark", True, "same"), Candidate("tune.channels_last", True, "same"))
    if spec.model.factory in SPEECH_FACTORIES:
        yield Candidate(
            "tune.padded_rnn" if spec.model.factory == SPEECH_FACTORIES[0] else "tune.cuda_graphs", True, "same"
        )
    if training.precision in ("fp32", "tf32"):
        yield from (Candidate("precision", one, "numerics") for one in ("bf16", "fp16")[: 1 + (spec.device == "cuda")])
    yield from growth.by(2, "batch_size")
    yield from [Candidate("ddp.static_graph", True, "same")] * (spec.device == "cuda")
    yield Candidate("tune.compile", True, "same")


def _spare_cores(run: Run) -> float:
    """For each rank. On a GPU's host the loaders are as busy as its threads, and beside CPU ranks they are not."""
    training = run.spec.training
    busy = training.threads + training.loader_workers * (run.spec.device == "cuda")
    return run.result.ranks[0].environment.cores / run.spec.layout[0] - busy
