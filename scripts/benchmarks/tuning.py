"""The search: against every setting of a grid, on a healthy model, and for a real model on a slow link."""

import itertools
import json
import time
from collections.abc import Sequence
from typing import Any

from benchmarks import sandbox
from benchmarks.bench import HERE, Bench, command, quoted

FED = ["model=custom", f"model.factory={quoted(f'{HERE.parent.parent}/tests/factories.py:fed')}", "batch_size=2"]
FED += ["+model.sleep_s=0.05", "loader_workers=1", "warmup=2", "steps=8", "gpus=2", "device=cpu", "repeats=1"]
# The grid is of all their combinations. A sleeping step only gains from more workers and more accumulation, so only the
# settings with the most of both are launched to find its best rate.
GRID = {
    "loader_workers": (1, 2, 4, 8),
    "accumulation": (1, 2, 4, 8, 16),
    "ddp.compression": ("none", "fp16", "powersgd"),
}
CAUSES = {
    "Too few workers": ["+model.load_s=0.15"],
    "A slow link": ["+model.megabytes=4"],
    "Both": ["+model.load_s=0.15", "+model.megabytes=4"],
}


def run(bench: Bench) -> None:
    if not sandbox.is_there():
        return
    with sandbox.running() as shape:
        shape("200mbit")
        for name, cause in CAUSES.items():
            against_the_grid(bench, name, cause)
        on_a_slow_link(bench)
    healthy(bench)


def against_the_grid(bench: Bench, name: str, cause: list[str]) -> None:
    keys = [*FED, *cause]
    tuned = _tune(bench, *keys, "--allow=batch,numerics", inside=sandbox.TWO_NODES)
    sweep = ["-m", *keys, "loader_workers=8", "accumulation=16", "ddp.compression=none,fp16,powersgd"]
    best = max(curve["points"][0]["samples_per_s"] for curve in bench.study(*sweep, inside=sandbox.TWO_NODES))
    rates = [one["samples_per_s"] for one in tuned["trials"] if one["overrides"] == tuned["overrides"]]
    launches, grid = len(tuned["trials"]), len(list(itertools.product(*GRID.values())))
    figure = f"{rates[-1] / best:.0%} of the best rate in {launches} launches against {grid}, by {tuned['overrides']}"
    bench.target(name, figure, "90% in a third", rates[-1] >= 0.9 * best and launches <= grid / 3)


def on_a_slow_link(bench: Bench) -> None:
    keys = [*sandbox.REAL_MODEL, *bench.data(), "device=cpu"]
    tuned = _tune(bench, *keys, "gpus=2", "--allow=batch,numerics", inside=sandbox.TWO_NODES)
    before, after = (
        bench.study("-m", "gpus=1,2", *keys, *more, "repeats=2", "time_cap_s=8", inside=sandbox.TWO_NODES)[0]["points"][
            1
        ]
        for more in ([], tuned["overrides"])
    )
    figure = f"{before['efficiency']:.0%} to {after['efficiency']:.0%}, by {tuned['overrides']}"
    bench.target("Efficiency", figure, "under 50% to over 85%", before["efficiency"] < 0.5 < 0.85 < after["efficiency"])
    gain = after["samples_per_s"] / before["samples_per_s"]
    figure = f"{gain:.2f} against a claim of {tuned['gain']:.2f}"
    bench.target("The gain in a separate study", figure, "within 10%", abs(gain / tuned["gain"] - 1) <= 0.1)


def healthy(bench: Bench) -> None:
    tuned = _tune(bench, "model=ds2_tiny", *bench.data(), "gpus=2", "device=cpu", "loader_workers=1")
    bench.target("A healthy model's overrides", str(tuned["overrides"]), "none", not tuned["overrides"])


def _tune(bench: Bench, *words: str, inside: Sequence[str] = (), budget_s: int = 360) -> Any:
    start, flags = time.monotonic(), [f"--budget={budget_s}s", "--json"]
    tuned = json.loads(command("tune", *words, *bench.new_study()[1], *flags, inside=inside))
    took_s, launch_s = time.monotonic() - start, max(trial["seconds"] for trial in tuned["trials"])
    bench.target("The search took", f"{took_s:.0f} s of {budget_s}", "and one launch", took_s <= budget_s + launch_s)
    return tuned
