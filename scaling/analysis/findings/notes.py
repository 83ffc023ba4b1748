"""Caveats: whatever makes a measured curve less than a plain measurement of GPUs on real data."""

from collections import Counter
from collections.abc import Sequence

from scaling.analysis.curves.speedup import baseline_notes
from scaling.analysis.curves.summary import Point
from scaling.data.clips import SAMPLE_RATE
from scaling.record.spec import SPEECH_FACTORIES, count_of
from scaling.record.store import Run

WAITING_SHARE = 0.05  # of the window
UNLIKE_THE_DATA = 0.02
CACHED_BYTES = 8e9  # of 16-bit audio, or 70 hours
DTYPES = {"fp16": "float16", "bf16": "bfloat16"}


def curve_notes(runs: Sequence[Run], points: Sequence[Point]) -> list[str]:
    spec, facts = runs[0].spec, runs[0].result.ranks[0].workload
    notes = []
    if spec.device == "cpu":
        notes.append("CPU ranks")
    if facts.synthetic:
        notes.append("synthetic data")
    if crowded := sorted({run.spec.gpus for run in runs if _short_of_cores(run)}):
        what = "ranks" if spec.threads == 1 else "threads"
        notes.append(f"more {what} than cores from {count_of(crowded[0], spec.device)} on: they took turns")
    notes += baseline_notes(points, spec.device)
    notes += _interval_notes(runs, points)
    notes += _batch_notes(runs, points)
    notes += _script_notes(runs)
    notes += _input_notes(runs)
    notes += _stopping_notes(runs)
    notes += _diagnosis_notes(runs, points)
    notes += runs[-1].spec.data.notes if runs[-1].spec.data else []
    if spec.data and 2 * SAMPLE_RATE * spec.data.audio_s < CACHED_BYTES:
        notes.append("the subset is small enough to sit in the page cache, so the disk was not measured")
    if spec.data and spec.data.decoded_file:
        notes.append("the audio was decoded beforehand, so the rates leave decoding out")
    if spec.ddp.compression != "none":
        notes.append(f"gradients were compressed with {spec.ddp.compression}, which changes the numerics")
    if facts.compiled_graphs and facts.compiled_graphs > 1:
        notes.append(f"torch.compile made {facts.compiled_graphs} graphs, and what lies between them ran uncompiled")
    if any(rank.window.loss_scale_fell for run in runs for rank in run.result.ranks):
        notes.append("fp16 overflowed, so some timed steps skipped the optimizer: raise warmup")

    shapes = len(spec.data.bucket_samples) if spec.data else 1
    if any(run.spec.warmup < max(2, shapes) for run in runs):  # DDP rebuilds its buckets in the second step
        notes.append(f"start-up costs fell into the timed steps: use warmup={max(2, shapes)} or more")
    if asked := DTYPES.get(spec.precision):
        for layer, dtype in facts.dtypes.items():
            if dtype in DTYPES.values() and dtype != asked:
                unscaled = ", with no loss scaling: use precision=fp16" if dtype == "float16" else ""
                notes.append(f"{layer} ran in {dtype}, though precision={spec.precision}{unscaled}")
    if facts.optimizer_waits:
        notes.append(f"under fp16, {facts.optimizer} waits for the GPU in each step: build it with fused=True")
    if spec.device == "cuda" and spec.model.factory == SPEECH_FACTORIES[1] and not spec.tune.cuda_graphs:
        notes.append("a fast GPU waits for this model's loop over frames, which flatters it: try tune.cuda_graphs=true")
    passes, epochs = points[-1].passes_over_data, spec.stopping.epochs
    if passes and epochs and passes > 1.02 * epochs:
        notes.append(
            f"on {count_of(points[-1].gpus, spec.device)}, a pass held {passes / epochs - 1:.0%} more samples than the "
            "data set: the rates count those repeats, so the epoch times gain less than the speedups"
        )
    elif passes and facts.samples_per_epoch and not epochs and passes > 1:
        notes.append(
            f"samples repeat: the timed steps on {count_of(points[-1].gpus, spec.device)} made {passes:.1f} passes "
            f"over the {facts.samples_per_epoch:,}"
        )
    return notes


def _short_of_cores(run: Run) -> bool:
    environments = [rank.environment for rank in run.result.ranks]
    ranks_on = Counter((one.host, one.numa_node) for one in environments)
    return any(ranks_on[one.host, one.numa_node] * run.spec.threads > one.cores for one in environments)


def _interval_notes(runs: Sequence[Run], points: Sequence[Point]) -> list[str]:
    notes = []
    if alone := [str(point.gpus) for point in points if point.launches == 1]:
        notes.append(f"one launch gives no interval (gpus={','.join(alone)}): run it again, or use repeats=3")
    hosts = {rank.environment.host for run in runs for rank in run.result.ranks}
    jobs = {run.spec.slurm_job_id for run in runs} - {None}
    if any(point.launches > 1 for point in points) and (len(hosts) == 1 or jobs):
        shared = "all launches shared one node" if len(hosts) == 1 else "the launches of one job shared its nodes"
        notes.append(f"{shared}, so the intervals leave out how nodes differ")
    if any(run.spec.exclusive is False for run in runs):
        notes.append("the nodes were not exclusive, so other jobs may have slowed some launches")
    return notes


def _diagnosis_notes(runs: Sequence[Run], points: Sequence[Point]) -> list[str]:
    if failed := [run for run in runs if run.result.reason]:
        return [
            f"in {len(failed)} of {len(runs)} launches, the passes after the timed steps did not end, which leaves the "
            f"rate as it is ({failed[-1].result.reason})"
        ]
    asked = {run.spec.gpus for run in runs if run.spec.diagnose}
    if short := [str(point.gpus) for point in points if point.gpus in asked and not point.parts_s]:
        if runs[0].spec.model.is_script:
            return [f"the script ended before the steps that explain losses (gpus={','.join(short)}): make it longer"]
        return [f"too few steps to pay for the passes that explain losses (gpus={','.join(short)}): raise steps"]
    return []


def _stopping_notes(runs: Sequence[Run]) -> list[str]:
    notes, windows = [], [[rank.window for rank in run.result.ranks] for run in runs]
    if unsettled := sum(all(window.settled is False for window in its) for its in windows):
        notes.append(
            f"in {unsettled} of {len(runs)} launches, warm-up reached its cap before step times were seen to settle: "
            "raise time_cap_s"
        )
    reached = [max(window.uncertainty or 0.0 for window in its) for its in windows]
    if loose := [share for share, run in zip(reached, runs, strict=True) if share > run.spec.stopping.tolerance]:
        notes.append(
            f"{len(loose)} of {len(runs)} launches reached their cap with the rate known only within {max(loose):.1%}, "
            "which widens the intervals: raise time_cap_s"
        )
    if (imbalance := max((its[0].imbalance or 0.0 for its in windows), key=abs)) and abs(imbalance) > UNLIKE_THE_DATA:
        notes.append(
            f"a launch's timed batches were {abs(imbalance):.0%} {'longer' if imbalance > 0 else 'shorter'} than the "
            "data's mean, which moves its samples a second: raise steps or time_cap_s"
        )
    if any(window.late_compilations for its in windows for window in its):
        notes.append("torch.compile compiled again in the timed steps, which lowers the rate: raise warmup")
    return notes


def _script_notes(runs: Sequence[Run]) -> list[str]:
    spec, notes = runs[0].spec, []
    seen = [(run.spec.gpus, facts) for run in runs for rank in run.result.ranks if (facts := rank.workload.script)]
    if seen and spec.model.args["batch_dim"] is None:
        notes.append("the batch size was taken on trust: if the script divides it among ranks, the speedup is wrong")
    if plain := sorted({gpus for gpus, facts in seen if not facts.uses_ddp}):
        notes.append(f"the script did not use DistributedDataParallel at gpus={','.join(map(str, plain))}")
    if seen and not spec.global_batch_size and spec.accumulation > 1:
        notes.append(f"the script made {spec.accumulation} backward passes to a step, each counted as a batch")
    if (calls := max((facts.calls_per_batch for _, facts in seen), default=1)) > 1:
        notes.append(f"the script called its model {calls} times for a backward pass, which counts as one batch")
    if any(facts.evaluations for _, facts in seen):
        notes.append("the script evaluated its model during the timed steps, and the rates include that time")
    return notes


def _input_notes(runs: Sequence[Run]) -> list[str]:
    """Where training waits for its loader, two things make the timed steps unlike those of a long run."""
    restarts, head_start = 0, 0.0
    for run in runs:
        for window in (rank.window for rank in run.result.ranks):
            if window.input and window.input.wait_s > WAITING_SHARE * window.window_s:
                restarts = max(restarts, 0 if run.spec.stopping.epochs else window.input.restarts)
                batches = run.spec.steps * run.spec.accumulation
                head_start = max(head_start, min(1.0, window.input.prefetch_batches / batches))
    notes = []
    if restarts:
        notes.append(
            f"training waited for a loader that restarted up to {restarts} times in the timed steps: use more data, "
            "or persistent_workers=True"
        )
    if head_start > 0.02:
        notes.append(
            f"training waited for its input, and up to {head_start:.0%} of the timed batches were loaded beforehand, "
            "which flatters the rate: raise steps"
        )
    return notes


def _batch_notes(runs: Sequence[Run], points: Sequence[Point]) -> list[str]:
    """Rates count the samples that were seen. Say so where a loader gave others than were asked for."""
    spec = runs[0].spec
    for point in points:
        asked = spec.global_batch_size or spec.batch_size * spec.accumulation * point.gpus
        if point.samples_per_step and abs(point.samples_per_step / asked - 1) > 0.001:
            return [
                f"a step on {count_of(point.gpus, spec.device)} held {point.samples_per_step:.4g} samples on average, "
                f"not the {asked} asked for; the rates count the real ones"
            ]
    return []
