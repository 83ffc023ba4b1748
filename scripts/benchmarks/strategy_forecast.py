"""Each strategy's step on 8 and 16 of the sandbox's GPUs, predicted from 1 and 2, and then measured.

The 16 are on two nodes, whose network the forecast knows from a `model=link` launch. These are no GPU measurements.
"""

import itertools
import json
import math
import os
import statistics
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

from benchmarks import sandbox
from benchmarks.bench import HERE, Bench, command
from scaling.record.quoting import hydra_string
from tests.sandbox.gpus import SandboxUnavailable, build_sandbox, variables_for

STRATEGIES = ("ddp", "zero1", "fsdp", "hsdp")
BATCHES = {"weak": ["batch_size=4"], "strong": ["batch_size=16", "global_batch_size=16"]}
GPUS_PER_NODE = 8
COUNTS = (8, 16)
# Slow enough that a step is mostly planted time, even when 16 ranks share two cores.
LINKS = {"GPU_SANDBOX_LINK_GBPS": "0.4", "GPU_SANDBOX_NETWORK_GBPS": "0.15"}
MODEL = ["model=custom", f"model.factory={hydra_string(f'{HERE}/timed_layers.py:build')}"]
MAX_ERROR = 0.1
TIE = 0.02  # Steps that are this close have no order. On one node, hsdp is fsdp.


@dataclass(frozen=True)
class Case:
    """The step of one strategy at one count, in seconds."""

    measured_s: float
    predicted_s: float
    same_efficiency_s: float
    plain_rule_s: float
    held: bool  # by the prediction's interval


def run(bench: Bench) -> None:
    if not sandbox.is_there():
        return
    try:
        variables = build_sandbox()
    except SandboxUnavailable as error:
        print(f"Not run: {error}")
        return
    gpus_folder = bench.new_study()[0]
    with sandbox.running(), mock.patch.dict(os.environ, variables_for(gpus_folder, variables) | LINKS):
        # The sweep of all-reduces gets a share of the launch's time, and needs this long to reach large sizes.
        network = _study(bench, "network", [max(COUNTS)], "model=link", "steps=30")
        cases = []
        for scaling, gpus in itertools.product(BATCHES, COUNTS):
            by_strategy = {strategy: _case(bench, strategy, scaling, gpus, network) for strategy in STRATEGIES}
            _report(bench, f"{scaling}, {gpus} sandbox GPUs", by_strategy)
            cases += by_strategy.values()
    _report_means(bench, cases)


def _study(bench: Bench, name: str, counts: list[int], *keys: str) -> Path:
    """Run a study, unless the scratch folder already has it, and return its folder."""
    folder = bench.scratch / name
    if (folder / "summary.json").exists():
        return folder
    cluster = ["cluster=local"]
    if max(counts) > GPUS_PER_NODE:
        cluster = ["cluster=slurm", "cluster.wait=true", "cluster.exclusive=true"]
    place = [f"output_dir={hydra_string(bench.scratch)}", f"study={name}", "mlflow.enabled=false"]
    command("run", f"gpus={counts}", "precision=fp32", "warmup=3", "repeats=1", *keys, *cluster, *place)
    return folder


def _steps_s(study: Path) -> list[float]:
    (curve,) = json.loads((study / "summary.json").read_text())["curves"]
    return [point["step_s"] for point in curve["points"]]


def _case(bench: Bench, strategy: str, scaling: str, gpus: int, network: Path) -> Case:
    keys = [*MODEL, f"strategy={strategy}", *BATCHES[scaling], "loader_workers=0", "steps=5"]
    known = _study(bench, f"{strategy}-{scaling}", [1, 2], *keys)
    (measured_s,) = _steps_s(_study(bench, f"{strategy}-{scaling}-{gpus}", [gpus], *keys, "diagnose=false"))
    plan = json.loads(command("plan", str(known), f"--gpus={gpus}", f"--link={network}", "--json"))
    (predicted,) = plan["predictions"]
    low, high = predicted["speedup_interval"]
    measured_speedup = predicted["speedup"] * predicted["step_s"] / measured_s

    # The two simple rules go on from the GPU time of a sample. With two counts, the plain rule's power is 1.
    one_s, two_s = _steps_s(known)
    if scaling == "weak":
        same_efficiency_s = two_s
        plain_rule_s = two_s + (two_s - one_s) * math.log2(gpus / 2)
    else:
        same_efficiency_s = 2 * two_s / gpus
        plain_rule_s = (2 * two_s + (2 * two_s - one_s) * (gpus - 2)) / gpus
    return Case(measured_s, predicted["step_s"], same_efficiency_s, plain_rule_s, low <= measured_speedup <= high)


def _errors(case: Case) -> list[float]:
    """Return the errors of the step model, of unchanged efficiency and of the plain rule."""
    return [step_s / case.measured_s - 1 for step_s in (case.predicted_s, case.same_efficiency_s, case.plain_rule_s)]


def _report(bench: Bench, title: str, cases: dict[str, Case]) -> None:
    for strategy, case in cases.items():
        model, same, plain = _errors(case)
        interval = "inside" if case.held else "OUTSIDE"
        figure = (
            f"{case.measured_s:.2f} s, {model:+.1%}, {interval} its interval "
            f"(efficiency stays as it is: {same:+.1%}; plain rule: {plain:+.1%})"
        )
        bench.target(f"{strategy}, {title}", figure, f"within {MAX_ERROR:.0%}", abs(model) <= MAX_ERROR)

    measured = sorted(cases, key=lambda strategy: cases[strategy].measured_s)
    predicted = sorted(cases, key=lambda strategy: cases[strategy].predicted_s)
    is_right = all(
        cases[faster].predicted_s < cases[slower].predicted_s
        for faster, slower in itertools.combinations(measured, 2)
        if cases[slower].measured_s > (1 + TIE) * cases[faster].measured_s
    )
    figure = f"measured {', '.join(measured)}; predicted {', '.join(predicted)}"
    bench.target(f"The order, {title}", figure, f"the same, but for ties within {TIE:.0%}", is_right)


def _report_means(bench: Bench, cases: list[Case]) -> None:
    by_rule = zip(*map(_errors, cases), strict=True)
    model, same, plain = (statistics.fmean(map(abs, errors)) for errors in by_rule)
    bench.figure("Mean error", f"{model:.1%} (efficiency stays as it is: {same:.1%}; plain rule: {plain:.1%})")
    bench.figure("Inside their intervals", f"{sum(case.held for case in cases)} of {len(cases)}")
