"""The epoch time that `warmup=auto steps=auto` derives, against a real pass."""

import math
import statistics
from dataclasses import dataclass

from benchmarks.bench import Bench, command
from scaling.analysis.curves.build import summarize_study
from scaling.record.store import load_runs

PASS_S = 360
# Steps of about a quarter of a second, as on a GPU. Clips of 2 to 10 s in 8 buckets make them differ severalfold.
STUDY = ["model=ds2_tiny", "model.hidden_size=256", "model.lr=1e-4", "batch_size=2", "gpus=1", "repeats=1"]
STUDY += ["data.min_duration=2", "data.max_duration=10", "diagnose=false"]


@dataclass(frozen=True)
class Launch:
    epoch_s: float
    training_s: float  # warm-up included
    steps: int


def run(bench: Bench) -> None:
    sizing = ["data.utterances=32", "time_cap_s=3"]
    clips = 32 if bench.quick else math.ceil(32 * PASS_S / _launch(bench, *sizing).epoch_s)
    data = sizing if bench.quick else [f"data.utterances={clips}"]
    # Before and after, since the machine drifts.
    derived = [_launch(bench, *data) for _ in range(bench.rounds - bench.rounds // 2)]
    real = _launch(bench, *data, "epochs=1")
    derived += [_launch(bench, *data) for _ in range(bench.rounds // 2)]
    print(f"A real pass over {clips:,} synthetic clips: {real.epoch_s:.1f} s, in {real.steps} steps")
    for launch in derived:
        print(
            f"Derived: {launch.epoch_s:.1f} s ({launch.epoch_s / real.epoch_s - 1:+.1%}), from {launch.steps} steps "
            f"and {launch.training_s:.1f} s of training"
        )
    error = statistics.median(abs(launch.epoch_s / real.epoch_s - 1) for launch in derived)
    share = max(launch.training_s for launch in derived) / real.epoch_s
    bench.target("The median launch's error", f"{error:.1%}", "at most 3%", error <= 0.03)
    bench.target("The longest launch's training time", f"{share:.1%} of the pass", "at most 10%", share <= 0.1)


def _launch(bench: Bench, *overrides: str) -> Launch:
    folder, place = bench.new_study()
    command("run", *STUDY, f"device={bench.device}", *overrides, *place)
    study = load_runs(folder)
    window, epoch_s = study.runs[0].result.ranks[0].window, summarize_study(study).curves[0].points[0].epoch_s
    assert epoch_s and window.warmup_s
    return Launch(epoch_s, window.warmup_s + window.window_s, len(window.step_s))
