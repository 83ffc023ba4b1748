"""Finding the notes on a measured curve: whatever makes it less than a plain measurement of GPUs on real data."""

from collections import Counter
from collections.abc import Iterator, Sequence

from scaling.analysis.curves.notes import (
    CpuRanks,
    NotExclusive,
    OneLaunch,
    OneNode,
    SameNodes,
    SandboxGpus,
    StillRunning,
    SyntheticData,
    ThreadsDiffer,
)
from scaling.analysis.curves.replicas import repeats_samples
from scaling.analysis.curves.speedup import baseline_notes
from scaling.analysis.curves.summary import Point
from scaling.analysis.findings.hardware import RocmUntested
from scaling.analysis.findings.remedies import ByCount, doubled_repeats, ranks_of, remedies
from scaling.analysis.findings.timing_notes import (
    Crowded,
    FilledUp,
    HeadStart,
    LoaderRestarts,
    NoPauseSeen,
    Overflowed,
    PassesFailed,
    Recompiled,
    SamplesRepeat,
    ShortWarmup,
    TooFewSteps,
    UnlikeTheData,
    WarmupCapped,
    WindowCapped,
)
from scaling.analysis.findings.training_notes import (
    BatchOnTrust,
    CudnnTf32,
    DataNote,
    DecodedBeforehand,
    GradientsCompressed,
    GraphBreaks,
    HostBound,
    InPageCache,
    OptimizerWaits,
    OtherBatch,
    OtherDtype,
    ScriptAccumulates,
    ScriptEvaluates,
    SeveralCalls,
    WithoutDdp,
)
from scaling.analysis.findings.windows import pause_figures
from scaling.analysis.remarks import Remark
from scaling.record.migrations import script_strategy
from scaling.record.missed_pauses import last_search
from scaling.record.result import Window
from scaling.record.spec import SAMPLE_RATE, SPEECH_FACTORIES, Spec
from scaling.record.store import Run

WAITING_SHARE = 0.05  # Training waits for its loader if that takes more than this fraction of the timed steps.
# The fractions up to which there is no note.
MAX_HEAD_START = 0.02  # Of the timed batches, loaded before the timing began.
MAX_IMBALANCE = 0.02  # By which the timed batches are longer or shorter than the data's mean.
MAX_BATCH_ERROR = 0.001  # By which the samples in a step differ from those asked for.
MAX_FILLED_UP = 0.02  # Of a timed epoch, added as repeats to fill its last batches.
BYTES_PER_AUDIO_SAMPLE = 2
PAGE_CACHE_BYTES = 8e9  # Less data than this is taken to stay in memory. It is 70 hours of audio.
MIN_WARMUP_STEPS = 2  # DDP rebuilds its buckets in the second step.
DTYPES = {"fp16": "float16", "bf16": "bfloat16"}
FRAME_LOOP_FACTORY = SPEECH_FACTORIES[1]  # ds2_paddle, the model that loops over the audio frames in Python.


def curve_notes(runs: Sequence[Run], by_count: ByCount, points: Sequence[Point]) -> Iterator[Remark]:
    """Yield the notes on the curve of those launches, in the order in which they are shown."""
    spec = runs[0].spec
    if runs[0].result.sandbox:
        yield SandboxGpus()
    if spec.device == "cpu":
        yield CpuRanks()
    environment = runs[0].result.ranks[0].environment
    if environment.is_rocm:
        yield RocmUntested(environment.device_name)
    if runs[0].result.ranks[0].workload.synthetic:
        yield SyntheticData()
    crowded_counts = [run.spec.gpus for run in runs if _is_short_of_cores(run)]
    if crowded_counts:
        what = "ranks" if spec.training.threads == 1 else "threads"
        yield Crowded(what, min(crowded_counts), spec.device)
    yield from baseline_notes(points, spec.device)
    yield from _interval_notes(runs, by_count, points)
    if not spec.model.kind.is_launched_by_us:  # Nothing was asked of it, and it has no window of our choosing.
        yield from _job_notes(runs)
        yield from _script_notes(runs)
        yield from _window_notes(runs)
        return
    # If ranks repeat each other's samples, the steps hold too few, and a finding says why.
    if not any(repeats_samples(run.result) for run in runs):
        yield from _batch_notes(runs[0].spec, points)
    yield from _script_notes(runs)
    yield from _loader_notes(runs)
    yield from _time_cap_notes(runs)
    yield from _window_notes(runs)
    yield from _diagnosis_notes(runs, points)
    yield from _data_notes(runs[-1].spec)
    yield from _step_notes(runs, by_count)
    yield from _repeated_sample_notes(runs[0], points[-1])


def _is_short_of_cores(run: Run) -> bool:
    """Return whether the ranks that share some host and NUMA node have more threads than it gives them cores."""
    environments = [rank.environment for rank in run.result.ranks]
    ranks_by_node = Counter((environment.host, environment.numa_node) for environment in environments)
    for environment in environments:
        threads = ranks_by_node[environment.host, environment.numa_node] * run.spec.training.threads
        if threads > environment.cores:
            return True
    return False


def _interval_notes(runs: Sequence[Run], by_count: ByCount, points: Sequence[Point]) -> Iterator[Remark]:
    """Yield the notes on counts that have no confidence interval, and on noise that the intervals leave out."""
    launched_once = [point.gpus for point in points if point.launches == 1]
    if launched_once:
        yield OneLaunch(launched_once, remedies(by_count, {"repeats": doubled_repeats(by_count)}))
    if len(launched_once) < len(points):  # Some count has an interval.
        hosts = {rank.environment.host for rank in ranks_of(runs)}
        if len(hosts) == 1:
            yield OneNode()
        elif any(run.spec.place.slurm_job_id and not run.job for run in runs):
            yield SameNodes()
    if any(run.spec.place.exclusive is False for run in runs):
        yield NotExclusive()


def _job_notes(runs: Sequence[Run]) -> Iterator[Remark]:
    """Yield the notes that only watched jobs have."""
    alive = sum(run.job.is_alive for run in runs if run.job)
    if alive:
        yield StillRunning(alive)
    threads = sorted({run.result.ranks[0].environment.threads for run in runs})
    if len(threads) > 1:
        yield ThreadsDiffer(threads)


def _batch_notes(spec: Spec, points: Sequence[Point]) -> Iterator[Remark]:
    """Yield a note on the first point whose steps held another number of samples than was asked for."""
    training = spec.training
    samples_per_replica = training.batch_size * training.accumulation
    for point in points:
        asked = training.global_batch_size or samples_per_replica * (point.replicas or point.gpus)
        if point.samples_per_step and abs(point.samples_per_step / asked - 1) > MAX_BATCH_ERROR:
            yield OtherBatch(point.gpus, spec.device, held=point.samples_per_step, asked=asked)
            return


def _script_notes(runs: Sequence[Run]) -> Iterator[Remark]:
    """Yield the notes on what a user's script was seen to do. Yield none for launches that ran no script."""
    scripts = []  # What each rank of each launch saw.
    counts_without_ddp = set()
    for run in runs:
        for rank in run.result.ranks:
            script = rank.workload.script
            if not script:
                continue
            scripts.append(script)
            is_one_split_replica = run.result.replicas == 1 and script.layout.ranks_per_replica > 1
            if script_strategy(script) is None and not (is_one_split_replica or script.layout.micro_batches):
                counts_without_ddp.add(run.spec.gpus)
    if not scripts:
        return
    training = runs[0].spec.training
    if training.model.args.get("batch_dim", 0) is None:  # The samples in a batch were then not counted.
        yield BatchOnTrust()
    if counts_without_ddp:
        yield WithoutDdp(sorted(counts_without_ddp))
    if not training.global_batch_size and training.accumulation > 1:
        yield ScriptAccumulates(training.accumulation)
    calls = max(script.calls_per_batch for script in scripts)
    if calls > 1:
        yield SeveralCalls(calls)
    if any(script.evaluations for script in scripts):
        yield ScriptEvaluates()
    if any(script.fastest_precision != script.precision for script in scripts):
        yield CudnnTf32()


def _loader_notes(runs: Sequence[Run]) -> Iterator[Remark]:
    """Yield the notes on a loader that restarted in the timed steps, or that had loaded batches before them.

    Both make the timed steps unlike those of a long run, but only where training waits for the loader.
    """
    restarts = 0
    head_start = 0.0
    workers_restart = False
    for run in runs:
        timed_batches = run.spec.timing.steps * run.spec.training.accumulation
        for rank in run.result.ranks:
            window = rank.window
            waits_for_loader = _input_wait_s(window, run.spec.device) > WAITING_SHARE * window.window_s
            if not window.input or not waits_for_loader:
                continue
            if not run.spec.timing.stopping.epochs:  # Restarts belong in a window of whole passes.
                restarts = max(restarts, window.input.restarts)
            if window.input.restart_s > 0:
                workers_restart = True
            prefetched_share = min(1.0, window.input.prefetch_batches / timed_batches)
            head_start = max(head_start, prefetched_share)
    if restarts:
        yield LoaderRestarts(restarts, workers_restart)
    if head_start > MAX_HEAD_START:
        yield HeadStart(head_start)


def _input_wait_s(window: Window, device: str) -> float:
    """Return the seconds of a rank's timed steps in which training stood still for its loader.

    On CPU that is the host's wait. A GPU works through its queue while the host waits, so there it must also show in
    the CUDA events that were recorded in each step (`marks`). Without those, it is taken to be 0.
    """
    host_wait_s = window.input.wait_s if window.input else 0.0
    if device == "cpu":
        return host_wait_s
    if window.marks is None:
        return 0.0
    return min(host_wait_s, sum(window.marks.input_s))  # The marks also hold the copy to the GPU.


def _time_cap_notes(runs: Sequence[Run]) -> Iterator[Remark]:
    """Yield the notes on launches that `time_cap_s` cut short, in their warm-up or before their rate was precise."""
    # `settled` is False if the warm-up ended before the step times had become steady.
    unsettled = [run for run in runs if all(rank.window.settled is False for rank in run.result.ranks)]
    if unsettled:
        yield WarmupCapped(len(unsettled), launches=len(runs))
    above_tolerance = []
    for run in runs:
        uncertainty = max(rank.window.uncertainty or 0.0 for rank in run.result.ranks)
        if uncertainty > run.spec.timing.stopping.tolerance:
            above_tolerance.append(uncertainty)
    if above_tolerance:
        yield WindowCapped(len(above_tolerance), launches=len(runs), uncertainty=max(above_tolerance))


def _window_notes(runs: Sequence[Run]) -> Iterator[Remark]:
    """Yield notes if the timed steps may have missed a rare pause, had batches of unusual length, or recompiled.

    A pause is a step that takes far longer than the others, as for a checkpoint.
    """
    spec = runs[0].spec
    # A built-in model never pauses, and a window of whole epochs holds all the pauses that there are.
    may_have_missed_pauses = not spec.model.is_built_in and not spec.timing.stopping.epochs
    if may_have_missed_pauses and not pause_figures(runs):
        search = last_search(runs)  # One launch may have gone on for longer, to look for pauses.
        longest = max(run.job.steps_done if run.job else run.spec.timing.warmup + run.spec.timing.steps for run in runs)
        yield NoPauseSeen(steps=max(longest, search.steps if search else 0))
    imbalances = [run.result.ranks[0].window.imbalance or 0.0 for run in runs]
    imbalance = max(imbalances, key=abs)
    if abs(imbalance) > MAX_IMBALANCE:
        yield UnlikeTheData(imbalance)
    if any(rank.window.late_compilations for rank in ranks_of(runs)):
        yield Recompiled()


def _diagnosis_notes(runs: Sequence[Run], points: Sequence[Point]) -> Iterator[Remark]:
    """Yield a note if the measurements after the timed steps failed, or else if steps could not be split into parts.

    The second note is only for counts whose launches were asked to diagnose where their time goes.
    """
    # These launches all have a valid rate, so a reason for failure can only be about what ran after the timed steps.
    reasons = [run.result.reason for run in runs if run.result.reason]
    if reasons:
        yield PassesFailed(len(reasons), launches=len(runs), reason=reasons[-1])
        return
    diagnosed_counts = {run.spec.gpus for run in runs if run.spec.timing.diagnose}
    unexplained_counts = [point.gpus for point in points if point.gpus in diagnosed_counts and not point.parts_s]
    if unexplained_counts:
        yield TooFewSteps(unexplained_counts)


def _data_notes(spec: Spec) -> Iterator[Remark]:
    """Yield the notes on the speech data of a launch, if it has any."""
    data = spec.training.data
    if not data:
        return
    for note in data.notes:
        yield DataNote(note)
    audio_bytes = BYTES_PER_AUDIO_SAMPLE * SAMPLE_RATE * data.audio_s
    if audio_bytes < PAGE_CACHE_BYTES:
        yield InPageCache()
    if data.decoded_file:
        yield DecodedBeforehand()


def _step_notes(runs: Sequence[Run], by_count: ByCount) -> Iterator[Remark]:
    """Yield the notes on how a step ran: its compression, compilation, precision, warm-up and optimizer."""
    training = runs[0].spec.training
    workload = runs[0].result.ranks[0].workload
    if training.ddp.compression != "none":
        yield GradientsCompressed(training.ddp.compression)
    if workload.compiled_graphs and workload.compiled_graphs > 1:
        yield GraphBreaks(workload.compiled_graphs)
    if any(rank.window.loss_scale_fell for rank in ranks_of(runs)):
        yield Overflowed()
    batch_shapes = len(training.data.bucket_samples) if training.data else 1
    min_warmup = max(MIN_WARMUP_STEPS, batch_shapes)  # The first step with each shape is slow.
    if any(run.spec.timing.warmup < min_warmup for run in runs):
        yield ShortWarmup(remedies(by_count, {"warmup": min_warmup}))
    asked_dtype = DTYPES.get(training.precision)
    for layer, dtype in workload.dtypes.items():
        is_other_half_precision = dtype in DTYPES.values() and dtype != asked_dtype
        if asked_dtype and is_other_half_precision:
            yield OtherDtype(layer, dtype, training.precision, remedies(by_count, {"precision": "fp16"}))
    if workload.optimizer_waits:
        yield OptimizerWaits(workload.optimizer)
    if training.model.factory == FRAME_LOOP_FACTORY:  # Its GPU waits for the host to launch many small kernels.
        cuda_graphs = remedies(by_count, {"tune.cuda_graphs": True})
        if cuda_graphs:
            yield HostBound(cuda_graphs)


def _repeated_sample_notes(run: Run, largest: Point) -> Iterator[Remark]:
    """Yield a note if the timed steps at the largest count saw samples more often than was asked for."""
    passes = largest.passes_over_data or 0.0
    epochs = run.spec.timing.stopping.epochs
    if epochs and passes > (1 + MAX_FILLED_UP) * epochs:
        # Whole epochs were timed, and repeated samples filled up their last batches.
        yield FilledUp(largest.gpus, run.spec.device, share=passes / epochs - 1)
    elif not epochs and passes > 1:
        samples = run.result.ranks[0].workload.samples_per_epoch or 0
        yield SamplesRepeat(largest.gpus, run.spec.device, passes, samples)
