"""The search: against every setting of a grid, on a healthy model, and for a real model on a slow link."""

import json
import statistics
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from benchmarks import sandbox
from benchmarks.bench import Bench, command, custom

BUDGET_S = 1200  # the default
FED = ["batch_size=2", "loader_workers=1", "gpus=2", "device=cpu", "repeats=1"]
GRID = {
    "loader_workers": (1, 2, 4, 8),
    "accumulation": (1, 2, 4, 8, 16),
    "ddp.compression": ("none", "fp16", "powersgd"),
}
CAUSES = {"Too few workers": (0.06, "10gbit"), "A slow link": (0.0, "50mbit"), "Both": (0.06, "50mbit")}


def run(bench: Bench) -> None:
    if sandbox.is_there():
        with sandbox.running() as shape:
            for name, (load_s, rate) in CAUSES.items():
                shape(rate)
                against_the_grid(bench, name, [*custom("fed", load_s=load_s), *FED])
            shape("200mbit")
            on_a_slow_link(bench)
    healthy(bench)


def against_the_grid(bench: Bench, name: str, keys: list[str]) -> None:
    """The grid's launches are short, and its best is the best of many. Both flatter the grid."""
    tuned = _tune(bench, *keys, "time_cap_s=4", "--allow=batch,numerics", inside=sandbox.TWO_NODES)
    sweep = [f"{key}={','.join(map(str, values))}" for key, values in GRID.items()]
    curves = bench.study("-m", *keys, *sweep, "warmup=2", "steps=3", "diagnose=false", inside=sandbox.TWO_NODES)
    best = max(curve["points"][0]["samples_per_s"] for curve in curves)
    own = [one["samples_per_s"] for one in tuned["trials"] if one["overrides"] == tuned["overrides"]]
    share, launches = statistics.fmean(own[1:] or own) / best, len(tuned["trials"])  # its first launch was chosen
    figure = f"{share:.0%} of the best rate in {launches} launches against {len(curves)}, by {tuned['overrides']}"
    bench.target(name, figure, "90% in a third", share >= 0.9 and launches <= len(curves) / 3)


def on_a_slow_link(bench: Bench) -> None:
    keys = [*sandbox.REAL_MODEL, *bench.data(), "device=cpu"]
    tuned = _tune(bench, *keys, "gpus=2", "--allow=batch,numerics", inside=sandbox.TWO_NODES)
    studies = (
        bench.study("-m", "gpus=1,2", *keys, *more, "time_cap_s=12", inside=sandbox.TWO_NODES)
        for more in ([], tuned["overrides"])
    )
    before, after = (curves[0]["points"][1] for curves in studies)
    figure = f"{before['efficiency']:.0%} to {after['efficiency']:.0%}, by {tuned['overrides']}"
    bench.target("Efficiency", figure, "under 50% to over 85%", before["efficiency"] < 0.5 < 0.85 < after["efficiency"])
    gain = after["samples_per_s"] / before["samples_per_s"]
    figure = f"{gain:.2f} against a claim of {tuned['gain']:.2f}"
    bench.target("The gain in a separate study", figure, "within 10%", abs(gain / tuned["gain"] - 1) <= 0.1)
    side_by_side(bench, keys)


def side_by_side(bench: Bench, keys: list[str]) -> None:
    """The nodes share this machine, so no setting scales better than two launches that exchange nothing."""

    def rate(_: int) -> float:
        (curve,) = bench.study(*keys, "gpus=1", "threads=1", "repeats=1", "warmup=10", "steps=80", "diagnose=false")
        return float(curve["points"][0]["samples_per_s"])

    with ThreadPoolExecutor(2) as pool:
        ratios = [min(pool.map(rate, range(2))) / rate(0) for _ in range(bench.rounds)]
    bench.figure("The slower of two separate launches, against one alone", ", ".join(f"{one:.0%}" for one in ratios))


def healthy(bench: Bench) -> None:
    tuned = _tune(bench, "model=ds2_tiny", *bench.data(), "gpus=2", "device=cpu", "loader_workers=1")
    bench.target("A healthy model's overrides", str(tuned["overrides"]), "none", not tuned["overrides"])


def _tune(bench: Bench, *words: str, inside: Sequence[str] = ()) -> Any:
    start, flags = time.monotonic(), [f"--budget={BUDGET_S}s", "--json"]
    tuned = json.loads(command("tune", *words, *bench.new_study()[1], *flags, inside=inside))
    took_s, launch_s = time.monotonic() - start, max(trial["seconds"] for trial in tuned["trials"])
    bench.target("The search took", f"{took_s:.0f} s of {BUDGET_S}", "and one launch", took_s <= BUDGET_S + launch_s)
    return tuned
