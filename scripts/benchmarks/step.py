"""The training step. Ours runs through the Trainer, under DDP on one rank; the baseline is a bare loop."""

import dataclasses
import functools
import statistics
import time
from collections.abc import Callable

import torch
from torch import nn

from benchmarks.bench import Bench
from scaling.analysis.curves.mfu import known_peak
from scaling.errors import UsageError, suggest
from scaling.rank import worker
from scaling.rank.clock import drain
from scaling.rank.probes.environment import describe_environment
from scaling.rank.probes.memory import release
from scaling.rank.probes.peak import matmul_flops_per_s
from scaling.rank.sources.factory.trainer import Trainer
from scaling.record.spec import PerformanceSwitches, Spec
from scaling.workloads import Workload
from scaling.workloads.speech.batches import SpeechBatch
from tests import reference
from tests.ranks import one_rank

MODELS = {"ds2": ["model=ds2"], "gru": ["model=ds2", "model.cell=gru"], "ds2_paddle": ["model=ds2_paddle"]}
MOST_DIFFERENCE = 1e-4  # for the loss and the whole gradient, and in float64 for each parameter too
CUDA_PRECISION = "fp16"  # deepspeech.pytorch's mixed precision
CUDA_STEPS = 5  # to a round


def run(bench: Bench) -> None:
    torch.set_num_threads(1)
    with one_rank(bench.device) as device:
        if describe_environment(device).sandbox:
            print("These times are those of sandbox GPUs, and not a measurement.")
        print(f"{describe_environment(device).device_name}, one thread, torch {torch.__version__}")
        for name in bench.model or MODELS:
            if name not in MODELS:
                raise UsageError(f"There is no --model {name}. {suggest(name, MODELS)}")
            _model(bench, name, device)
            release(device)


def _model(bench: Bench, name: str, device: torch.device) -> None:
    on_cpu = device.type == "cpu"
    overrides = [*MODELS[name], *bench.data(), f"precision={'fp32' if on_cpu else CUDA_PRECISION}", "loader_workers=0"]
    if hidden_size := bench.hidden_size or (bench.quick and 32):
        overrides.append(f"model.hidden_size={hidden_size}")
    if batch_size := bench.batch_size or (on_cpu and 8):
        overrides.append(f"batch_size={batch_size}")
    spec, folder = bench.spec(*overrides)
    ours = worker.build(spec, folder, device)
    batch = next(iter(ours.batches))
    sizes = f"hidden_size={spec.model.args['hidden_size']}, batch {spec.training.batch_size}"
    title = f"{name} ({sizes}, {spec.training.precision})"
    is_full_size = spec.model.args["hidden_size"] >= 1024
    packed = name == "ds2" or (name == "gru" and not on_cpu)
    baseline = (reference.PackedDeepSpeech2.copy_of if packed else reference.with_plain_loops)(ours.model)
    if on_cpu:  # on CUDA, the tests compare with the CPU's results
        _compare(bench, title, ours, baseline, batch)

    trainer = Trainer(dataclasses.replace(ours, batches=[batch]), spec, device)
    steps = {"ours": trainer.step, "baseline": reference.bare_step(baseline, batch, spec, device, fused=not packed)}
    # With --quick, the CPU runs the lines that a GPU will, but for the graphs, which it cannot record.
    for key, tune in ({} if on_cpu and not (bench.quick and packed) else _tunings(name)).items():
        tuned = spec.but(tune=tune)
        steps[key] = Trainer(
            dataclasses.replace(worker.build(tuned, folder, device), batches=[batch]), tuned, device
        ).step
    times, peaks = _in_turns(steps, spec, device, bench.rounds)

    for key, seconds in times.items():
        bench.figure(f"{title}, {key}", f"{', '.join(f'{time_s:.3g}' for time_s in seconds)} s a step")
    for key in (key for key in times if key != "baseline"):
        ratio = statistics.median(theirs / mine for mine, theirs in zip(times[key], times["baseline"], strict=True))
        what = f"{title}, {key} against {'packed layers' if packed else 'a plain autograd loop'}"
        if key == "ours" and (on_cpu or name == "ds2"):
            least = 1.5
            if on_cpu and packed:
                least = 5.0 if is_full_size else 4.0
            bench.target(what, f"{ratio:.2f} times as fast", f"at least {least}", ratio >= least)
        else:
            bench.figure(what, f"{ratio:.2f} times as fast")

    assert ours.work
    flops, step_s, peak = ours.work(batch)["flops"], statistics.median(times["ours"]), max(peaks)
    share = flops / peak / step_s
    figure = f"{share:.0%} ({flops / 1e9:,.0f} GFLOP at a measured {peak / 1e9:,.0f} GFLOP/s is {flops / peak:.3g} s)"
    if name == "ds2" and on_cpu and is_full_size:
        bench.target(f"{title}, of the floor's speed", figure, "at least 65%", share >= 0.65)
    else:
        bench.figure(f"{title}, of the floor's speed", figure)
    environment = describe_environment(device)
    if known := known_peak(environment.device_name, spec.training.precision, environment.compute_units):
        bench.figure(f"{title}, MFU by the published peak", f"{flops / known / step_s:.1%}")


def _tunings(name: str) -> dict[str, PerformanceSwitches]:
    """Each step sets cuDNN's flag for itself: see `_in_turns`."""
    found = {"cudnn_benchmark and channels_last": PerformanceSwitches(cudnn_benchmark=True, channels_last=True)}
    key = "cuda_graphs" if name == "ds2_paddle" else "padded_rnn"
    return {key: PerformanceSwitches(**{key: True}), **found}


def _compare(bench: Bench, title: str, ours: Workload, baseline: nn.Module, batch: SpeechBatch) -> None:
    """It is the warm-up too. float64 has no fused LSTM and is slow, so it takes the first second of each clip."""
    single = reference.differences(ours, baseline, batch)
    lengths = batch.audio_lengths // 7
    short = SpeechBatch(batch.audio[:, : int(lengths[0])], lengths, batch.text, batch.text_lengths // 14)
    double = reference.differences_in_float64(ours, baseline, short)
    figure = "; ".join(
        f"{name} loss {loss:.1e}, gradient {whole:.1e}, worst parameter's {worst:.1e}"
        for name, (loss, whole, worst) in (("float32", single), ("float64", double))
    )
    goal, met = f"{MOST_DIFFERENCE:g}, for single parameters in float64", max(single[0], *double) <= MOST_DIFFERENCE
    if single[1] > MOST_DIFFERENCE:  # sums in another order can put a unit on the other side of a clamp
        mine, theirs = reference.rounding_errors(ours, baseline, batch)
        figure += f"; from float64, our gradient is {mine:.1e} and the baseline's {theirs:.1e}"
        goal, met = f"{goal}, or at most twice the baseline's own rounding", met and mine <= 2 * theirs
    bench.target(f"{title}, relative difference", figure, goal, met)


def _in_turns(
    steps: dict[str, Callable[[], object]], spec: Spec, device: torch.device, rounds: int
) -> tuple[dict[str, list[float]], list[float]]:
    """Each one's seconds a step, and the matrix-product rate, by round."""

    def timed(key: str, count: int) -> float:
        torch.backends.cudnn.benchmark = "cudnn_benchmark" in key
        drain(device)
        start = time.perf_counter()
        for _ in range(count):
            steps[key]()
        drain(device)
        return (time.perf_counter() - start) / count

    if device.type == "cuda":
        for key in steps:
            timed(key, 4 * CUDA_STEPS)  # until fp16 has found its scale
    else:
        timed("ours", 1)  # DDP rebuilds its buckets after it
    measure = functools.partial(timed, count=CUDA_STEPS if device.type == "cuda" else 1)
    times: dict[str, list[float]] = {key: [] for key in steps}
    peaks = []
    for _ in range(rounds):
        peaks.append(matmul_flops_per_s(device, spec.training.precision))
        for key in steps:
            times[key].append(measure(key))
    return times, peaks
