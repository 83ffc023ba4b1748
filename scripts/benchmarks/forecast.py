"""A model's and a script's step on two nodes, predicted from one rank and a probe of the link, and then measured."""

import json
import shlex
import statistics
from pathlib import Path

from benchmarks import sandbox
from benchmarks.bench import HERE, Bench, command
from scaling.record.quoting import hydra_string

RATES = ("100mbit", "200mbit", "1gbit")


def run(bench: Bench) -> None:
    if not sandbox.is_there():
        return
    length = ["device=cpu", "repeats=1", "warmup=3", "steps=5" if bench.quick else "steps=20"]
    script = f"{shlex.quote(str(HERE.parent.parent / 'tests' / 'scripts' / 'plain.py'))} --batch 1024 --width 1400"
    models = {
        "ds2_tiny": [*sandbox.REAL_MODEL, *bench.data(), *length],
        "A script": ["model=script", f"model.command={hydra_string(script)}", "batch_size=1024", *length],
    }
    with sandbox.running() as shape:
        for rate in RATES:
            shape(rate)
            link, place = bench.new_study()
            command(
                "run", "model=link", "model.megabytes=8", "gpus=2", *length, "steps=8", *place, inside=sandbox.TWO_NODES
            )
            for name, model in models.items():
                pairs = [_pair(bench, model, link) for _ in range(bench.rounds)]
                error = statistics.median(predicted / measured - 1 for predicted, measured in pairs)
                rounds = ", ".join(f"{predicted:.3f} for {measured:.3f} s" for predicted, measured in pairs)
                what = f"{name}, a step on 2 CPU ranks at {rate}"
                bench.target(what, f"predicted {rounds}; median {error:+.1%}", "within 10%", abs(error) <= 0.1)


def _pair(bench: Bench, model: list[str], link: Path) -> tuple[float, float]:
    alone, place = bench.new_study()
    command("run", *model, "gpus=1", *place, inside=sandbox.TWO_NODES)
    (predicted,) = json.loads(command("plan", str(alone), "--gpus=2", f"--link={link}", "--json"))["predictions"]
    (measured,) = bench.study(*model, "gpus=2", "diagnose=false", inside=sandbox.TWO_NODES)[0]["points"]
    return predicted["step_s"], measured["step_s"]
