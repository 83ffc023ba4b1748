"""The law of the work, against published runs with their largest batch hidden."""

import os
import statistics
from pathlib import Path

from benchmarks.bench import Bench
from tests.published_runs import hidden_largest


def run(bench: Bench) -> None:
    if not (folder := Path(os.environ.get("SCALING_TEST_DATA", ""), "convergence")).is_dir():
        print("Not measured: SCALING_TEST_DATA must name a folder that holds convergence/.")
        return
    scores = {path.stem: hidden_largest(path) for path in sorted(folder.glob("*.csv"))}
    for name, (error, held, width) in scores.items():
        bench.figure(name, f"{error:+.1%}, {'inside' if held else 'OUTSIDE'} an interval {width:.0%} wide")
    errors, held, widths = zip(*(score for name, score in scores.items() if name.startswith("mlperf")), strict=True)
    error, width = statistics.fmean(map(abs, errors)), statistics.fmean(widths)
    bench.target("MLPerf's mean error", f"{error:.1%}", "within 5%", error <= 0.05)
    bench.target("Inside their intervals", f"{sum(held)} of {len(held)}", "6 or more", sum(held) >= 6)
    bench.target("Their mean width", f"{width:.0%}", "under 60%", width < 0.6)
