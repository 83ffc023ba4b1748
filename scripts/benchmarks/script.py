"""Unchanged scripts on 1 and 2 CPU ranks: our rate, against the one from the script's own clock over the same steps."""

import importlib.util
import json
import shlex

from benchmarks.bench import HERE, Bench, command, quoted
from scaling.analysis.curves.figures import samples_per_s
from scaling.record.store import load_runs

FOLDER = HERE.parent.parent / "tests" / "scripts"
# The package that it needs, its command, its batch, and its samples on one rank in a step.
SCRIPTS = {
    "plain DDP": ("torch", "plain.py", "--batch 256 --width 1024 --clock {run_dir}", 256, 256),
    "Lightning": ("lightning", "with_lightning.py", "{gpus} {run_dir}", 256, 256),
    "Hugging Face Trainer": ("transformers", "with_trainer.py", "{run_dir}", 8, 16),
}


def run(bench: Bench) -> None:
    for name, (package, file, arguments, batch_size, samples) in SCRIPTS.items():
        if not importlib.util.find_spec(package):
            print(f"{name}: not run. It needs: pip install lightning transformers accelerate")
            continue
        folder, place = bench.new_study()
        line = quoted(f"{shlex.quote(str(FOLDER / file))} {arguments}")
        keys = ["gpus=[1,2]", "device=cpu", "repeats=1", f"time_cap_s={1 if bench.quick else 10}", *place]
        command("run", "model=script", f"model.command={line}", f"batch_size={batch_size}", *keys)
        if len(json.loads((folder / "summary.json").read_text())["curves"]) != 1:
            bench.target(name, "its counts are on separate curves", "one curve", False)
        for launch in load_runs(folder).runs:
            spec, ends = launch.spec, json.loads((launch.files.folder / "clock.json").read_text())
            own = (
                samples
                * spec.gpus
                * spec.timing.steps
                / (ends[spec.timing.warmup + spec.timing.steps - 1] - ends[spec.timing.warmup - 1])
            )
            ours = samples_per_s(launch.result)
            figure = (
                f"{ours:,.1f} samples/s against its own {own:,.1f} ({ours / own - 1:+.1%}), {spec.timing.steps} steps"
            )
            bench.target(f"{name}, gpus={spec.gpus}", figure, "within 5%", abs(ours / own - 1) <= 0.05)
