"""Caveats: whatever makes a measured curve less than a plain measurement of GPUs on real data."""

from collections import Counter
from collections.abc import Iterator, Sequence

from scaling.analysis.curves.replicas import repeats_samples
from scaling.analysis.curves.speedup import baseline_notes
from scaling.analysis.curves.summary import Point
from scaling.analysis.findings.codes import Note, Remark
from scaling.analysis.findings.remedies import ByCount, more_launches, remedies
from scaling.analysis.findings.windows import pausing
from scaling.record.missed_pauses import last_search
from scaling.record.result import Window
from scaling.record.spec import SAMPLE_RATE, SPEECH_FACTORIES
from scaling.record.store import Run

WAITING_SHARE = 0.05  # of the window
UNLIKE_THE_DATA = 0.02
CACHED_BYTES = 8e9  # of 16-bit audio, or 70 hours
DTYPES = {"fp16": "float16", "bf16": "bfloat16"}


def curve_notes(runs: Sequence[Run], by_count: ByCount, points: Sequence[Point]) -> Iterator[Remark]:
    spec = runs[0].spec
    if runs[0].result.sandbox:
        yield Note.SANDBOX()
    if spec.device == "cpu":
        yield Note.CPU_RANKS()
    if runs[0].result.ranks[0].workload.synthetic:
        yield Note.SYNTHETIC()
    if crowded := [run.spec.gpus for run in runs if _short_of_cores(run)]:
        yield Note.CROWDED(what="ranks" if spec.training.threads == 1 else "threads", gpus=min(crowded))
    yield from baseline_notes(points)
    yield from _of_intervals(runs, by_count, points)
    if not any(repeats_samples(run.result) for run in runs):
        yield from _of_batches(runs, points)
    yield from _of_a_script(runs)
    yield from _of_input(runs)
    yield from _of_stopping(runs)
    yield from _of_the_passes(runs, points)
    if data := runs[-1].spec.training.data:
        yield from (Note.OF_THE_DATA(text=text) for text in data.notes)
        if 2 * SAMPLE_RATE * data.audio_s < CACHED_BYTES:
            yield Note.PAGE_CACHE()
        if data.decoded_file:
            yield Note.DECODED()
    yield from _of_the_step(runs, by_count)
    yield from _of_repeated_samples(runs[0], points[-1])


def _short_of_cores(run: Run) -> bool:
    environments = [rank.environment for rank in run.result.ranks]
    ranks_on = Counter((one.host, one.numa_node) for one in environments)
    return any(ranks_on[one.host, one.numa_node] * run.spec.training.threads > one.cores for one in environments)


def _of_intervals(runs: Sequence[Run], by_count: ByCount, points: Sequence[Point]) -> Iterator[Remark]:
    if alone := [point.gpus for point in points if point.launches == 1]:
        yield Note.ONE_LAUNCH(remedies(by_count, {"repeats": more_launches(by_count)["repeats"]}), counts=alone)
    if len(alone) < len(points):
        if len({rank.environment.host for run in runs for rank in run.result.ranks}) == 1:
            yield Note.ONE_NODE()
        elif any(run.spec.place.slurm_job_id for run in runs):
            yield Note.SAME_NODES()
    if any(run.spec.place.exclusive is False for run in runs):
        yield Note.NOT_EXCLUSIVE()


def _of_batches(runs: Sequence[Run], points: Sequence[Point]) -> Iterator[Remark]:
    """Rates count the samples that were seen. Say so where a loader gave others than were asked for."""
    training = runs[0].spec.training
    for point in points:
        asked = training.global_batch_size or training.batch_size * training.accumulation * point.gpus
        if point.samples_per_step and abs(point.samples_per_step / asked - 1) > 0.001:
            yield Note.OTHER_BATCH(gpus=point.gpus, held=point.samples_per_step, asked=asked)
            return


def _of_a_script(runs: Sequence[Run]) -> Iterator[Remark]:
    training = runs[0].spec.training
    seen = [(run.spec.gpus, facts) for run in runs for rank in run.result.ranks if (facts := rank.workload.script)]
    if seen and training.model.args["batch_dim"] is None:
        yield Note.BATCH_ON_TRUST()
    if plain := sorted({gpus for gpus, facts in seen if not (facts.uses_ddp or facts.strategy)}):
        yield Note.WITHOUT_DDP(counts=plain)
    if seen and not training.global_batch_size and training.accumulation > 1:
        yield Note.ACCUMULATES(passes=training.accumulation)
    if (calls := max((facts.calls_per_batch for _, facts in seen), default=1)) > 1:
        yield Note.SEVERAL_CALLS(calls=calls)
    if any(facts.evaluations for _, facts in seen):
        yield Note.EVALUATES()
    if any(facts.fastest_precision != facts.precision for _, facts in seen):
        yield Note.CUDNN_TF32()


def _of_input(runs: Sequence[Run]) -> Iterator[Remark]:
    """Where training waits for its loader, two things make the timed steps unlike those of a long run."""
    restarts, head_start = 0, 0.0
    workers_restart = False
    for run in runs:
        for window in (rank.window for rank in run.result.ranks):
            if window.input and _input_wait_s(window, run.spec.device) > WAITING_SHARE * window.window_s:
                restarts = max(restarts, 0 if run.spec.timing.stopping.epochs else window.input.restarts)
                workers_restart |= window.input.restart_s > 0
                batches = run.spec.timing.steps * run.spec.training.accumulation
                head_start = max(head_start, min(1.0, window.input.prefetch_batches / batches))
    if restarts:
        yield Note.RESTARTS(restarts=restarts, workers_restart=workers_restart)
    if head_start > 0.02:
        yield Note.HEAD_START(share=head_start)


def _input_wait_s(window: Window, device: str) -> float:
    """Return the time for which training stood still for its loader, as far as the window shows it.

    A GPU works through its queue while the host waits, so only the marks, which are in the GPU's time, can tell.
    """
    host_wait_s = window.input.wait_s if window.input else 0.0
    if device == "cpu":
        return host_wait_s
    if window.marks is None:
        return 0.0
    return min(host_wait_s, sum(window.marks.input_s))  # The marks also hold the copy to the GPU.


def _of_stopping(runs: Sequence[Run]) -> Iterator[Remark]:
    windows = [[rank.window for rank in run.result.ranks] for run in runs]
    if unsettled := sum(all(window.settled is False for window in its) for its in windows):
        yield Note.UNSETTLED(some=unsettled, launches=len(runs))
    reached = [max(window.uncertainty or 0.0 for window in its) for its in windows]
    if loose := [share for share, run in zip(reached, runs, strict=True) if share > run.spec.timing.stopping.tolerance]:
        yield Note.CAPPED(some=len(loose), launches=len(runs), share=max(loose))
    is_users_code = not runs[0].spec.model.factory.startswith("scaling.workloads.")
    if is_users_code and not runs[0].spec.timing.stopping.epochs and not pausing(runs):
        search = last_search(runs)
        longest = max(run.spec.timing.warmup + run.spec.timing.steps for run in runs)
        yield Note.NO_PAUSE_SEEN(steps=max(longest, search.steps if search else 0))
    if abs(imbalance := max((its[0].imbalance or 0.0 for its in windows), key=abs)) > UNLIKE_THE_DATA:
        yield Note.UNLIKE_THE_DATA(longer=max(0, imbalance), shorter=max(0, -imbalance))
    if any(window.late_compilations for its in windows for window in its):
        yield Note.RECOMPILED()


def _of_the_passes(runs: Sequence[Run], points: Sequence[Point]) -> Iterator[Remark]:
    asked = {run.spec.gpus for run in runs if run.spec.timing.diagnose}
    if failed := [run for run in runs if run.result.reason]:
        yield Note.PASSES_FAILED(some=len(failed), launches=len(runs), reason=failed[-1].result.reason)
    elif short := [point.gpus for point in points if point.gpus in asked and not point.parts_s]:
        yield Note.TOO_FEW_STEPS(counts=short)


def _of_the_step(runs: Sequence[Run], by_count: ByCount) -> Iterator[Remark]:
    training, facts = runs[0].spec.training, runs[0].result.ranks[0].workload
    if training.ddp.compression != "none":
        yield Note.COMPRESSED(compression=training.ddp.compression)
    if facts.compiled_graphs and facts.compiled_graphs > 1:
        yield Note.GRAPH_BREAKS(graphs=facts.compiled_graphs)
    if any(rank.window.loss_scale_fell for run in runs for rank in run.result.ranks):
        yield Note.OVERFLOWED()
    least = max(2, len(training.data.bucket_samples) if training.data else 1)  # DDP rebuilds its buckets in step 2
    if any(run.spec.timing.warmup < least for run in runs):
        yield Note.SHORT_WARMUP(remedies(by_count, {"warmup": least}))
    for layer, dtype in facts.dtypes.items():
        if dtype in DTYPES.values() and dtype != DTYPES.get(training.precision, dtype):
            safer = remedies(by_count, {"precision": "fp16"})
            yield Note.OTHER_DTYPE(
                safer, layer=layer, dtype=dtype, precision=training.precision, unscaled=dtype == "float16"
            )
    if facts.optimizer_waits:
        yield Note.OPTIMIZER_WAITS(optimizer=facts.optimizer)
    if training.model.factory == SPEECH_FACTORIES[1] and (graphs := remedies(by_count, {"tune.cuda_graphs": True})):
        yield Note.HOST_BOUND(graphs)


def _of_repeated_samples(run: Run, largest: Point) -> Iterator[Remark]:
    passes, epochs = largest.passes_over_data or 0.0, run.spec.timing.stopping.epochs
    if epochs and passes > 1.02 * epochs:
        yield Note.FILLED_UP(gpus=largest.gpus, share=passes / epochs - 1)
    elif not epochs and passes > 1:
        yield Note.SAMPLES_REPEAT(
            gpus=largest.gpus, passes=passes, samples=run.result.ranks[0].workload.samples_per_epoch
        )
