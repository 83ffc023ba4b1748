"""Longer launches and larger studies."""

import time

from benchmarks.bench import Bench, command, custom
from scaling.config.compose import compose
from tests.support import add_launch

MOST_GROWTH = 0.02


def run(bench: Bench) -> None:
    speech = ["model=ds2_tiny", "batch_size=4", *bench.data()]
    for name, overrides, steps in (("ds2_tiny", speech, 50), ("a tiny MLP", custom("mlp"), 5000)):
        steps //= 25 if bench.quick else 1
        short, long = (
            bench.study(
                *overrides, f"device={bench.device}", "gpus=1", "repeats=1", "diagnose=false", f"steps={count}"
            )[0]["points"][0]
            for count in (steps, 10 * steps)
        )
        before, after = short["peak_memory_bytes"], long["peak_memory_bytes"]
        what = f"Peak memory of {name}, at {steps:,} and {10 * steps:,} steps"
        figure = f"{before / 1e6:,.0f} and {after / 1e6:,.0f} MB"
        bench.target(what, figure, f"within {MOST_GROWTH:.0%}", after <= (1 + MOST_GROWTH) * before)

    runs, (folder, _), (config,) = 20 if bench.quick else 1000, bench.new_study(), compose("config", [])
    for number in range(runs):
        gpus, bucket = 2 ** (number % 5), number // 5 % 4
        rate = (100 + bucket + number % 7) * gpus**0.9
        add_launch(
            folder, gpus, rate, steps=50, own_s=0.1, config=config, batch_size=10 + bucket, micro_batch=10 + bucket
        )
    times = []
    for _ in range(1 + bench.rounds):
        start = time.perf_counter()
        command("summarize", str(folder))
        times.append(time.perf_counter() - start)
    print(f"Importing {runs:,} made-up runs (4 curves, 1 to 16 ranks, 50 steps) into MLflow: {times[0]:.1f} s")
    bench.target("Summarizing them again, at the slowest", f"{max(times[1:]):.1f} s", "under 10 s", max(times[1:]) < 10)
