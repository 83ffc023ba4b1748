"""Causes planted in a sleeping workload, and whether `lost` and the findings name them. It tests the instrument."""

from typing import Any

from benchmarks import sandbox
from benchmarks.bench import HERE, Bench
from scaling.record.quoting import hydra_string

PLANTED = ["model=custom", f"model.factory={hydra_string(HERE.parent.parent / 'tests' / 'factories.py:planted')}"]
STUDY = [*PLANTED, "gpus=[1,2]", "device=cpu", "batch_size=8", "repeats=1", "warmup=3", "steps=20"]
CODES = {
    "straggler": "slow_rank",
    "input": "input_bound",
    "compute": "compute_slowdown",
    "communication": "communication_bound",
}
# The arguments, and the seconds that they add to a step. None is the slow link's, which takes the rest of the loss.
CASES: dict[str, tuple[dict[str, float], dict[str, float | None]]] = {
    "healthy": ({}, {}),
    "one slow rank": ({"slow_rank_s": 0.06}, {"straggler": 0.06}),
    "a loader that slows": ({"load_s": 0.06}, {"input": 0.06}),
    "computing that slows": ({"all_ranks_s": 0.06}, {"compute": 0.06}),
    "a slow rank and a loader": ({"slow_rank_s": 0.08, "load_s": 0.04}, {"straggler": 0.08, "input": 0.04}),
    "200 Mbit/s": ({"megabytes": 3}, {"communication": None}),
    "200 Mbit/s and computing": ({"megabytes": 3, "all_ranks_s": 0.06}, {"communication": None, "compute": 0.06}),
}


def run(bench: Bench) -> None:
    for name in CASES:
        if "Mbit" not in name:
            _case(bench, name, [])
    if sandbox.is_there():
        with sandbox.running() as shape:
            shape("200mbit")
            for name in CASES:
                if "Mbit" in name:
                    _case(bench, name, sandbox.TWO_NODES)


def _case(bench: Bench, name: str, inside: list[str]) -> None:
    arguments, added_s = CASES[name]
    (curve,) = bench.study(*STUDY, *(f"+model.{key}={value}" for key, value in arguments.items()), inside=inside)
    point: dict[str, Any] = curve["points"][1]
    loss, codes = 1 - point["efficiency"], [finding["code"] for finding in curve["findings"]]
    # The first cause has all of the loss that the second was not planted to take.
    expected = {part: (seconds or 0.0) / point["step_s"] for part, seconds in list(added_s.items())[1:]}
    expected |= {part: loss - sum(expected.values()) for part in list(added_s)[:1]}
    error = max(abs(share - expected.get(part, 0.0)) for part, share in point["lost"].items())
    shares = ", ".join(f"{part} {100 * share:.1f}" for part, share in point["lost"].items())
    figure = f"{100 * loss:.1f} points lost: {shares}; worst error {100 * error:.1f}; findings {codes}"
    bench.target(
        name, figure, "within 5 points, and named", error <= 0.05 and codes == [CODES[part] for part in added_s]
    )
