"""Unchanged scripts on 1 and 2 CPU ranks: our tokens a second, against the script's own count over the same steps."""

import importlib.util
import json
import shlex

from benchmarks.bench import HERE, Bench, command
from scaling.analysis.curves.figures import launch_figures
from scaling.record.quoting import hydra_string
from scaling.record.store import load_runs

# The package that it needs, and its command. Each logs the time and its tokens so far, after every step.
SCRIPTS = {
    "plain DDP": ("torch", "examples/lm.py", "--batch 8 --log"),
    "Accelerate": ("accelerate", "tests/scripts/with_accelerate.py", ""),
    "Lightning": ("lightning", "tests/scripts/with_lightning.py", "{gpus}"),
    "Hugging Face Trainer": ("transformers", "tests/scripts/with_trainer.py", ""),
    "TRL": ("trl", "tests/scripts/with_trl.py", ""),
}
WIDTH, LAYERS, CONTEXT, VOCABULARY = 256, 4, 64, 512  # of examples/lm.py


def run(bench: Bench) -> None:
    for name, (package, file, arguments) in SCRIPTS.items():
        if not importlib.util.find_spec(package):
            print(f"{name}: not run. It needs: pip install lightning transformers accelerate trl")
            continue
        folder, place = bench.new_study()
        line = hydra_string(f"{shlex.quote(str(HERE.parent.parent / file))} {arguments} {{run_dir}}/steps.log")
        keys = ["gpus=[1,2]", "device=cpu", "repeats=1", f"time_cap_s={1 if bench.quick else 8}", "peak_tflops=0.1"]
        command("run", "model=script", f"model.command={line}", "batch_size=8", *keys, *place)
        curves = json.loads((folder / "summary.json").read_text())["curves"]
        curve, last = curves[-1], curves[-1]["points"][-1]
        seen = f"{len(curves)} curve, {curve['strategy']}, {curve['parameters']} parameters, MFU {last['mfu']}"
        met = (
            len(curves) == 1 and curve["strategy"] == "ddp" and curve["parameters"] and last["mfu"] and last["epoch_s"]
        )
        bench.target(name, f"{seen}, an epoch of {last['epoch_s']} s", "one curve under DDP, with all figures", met)
        for launch in load_runs(folder).runs:
            log = [list(map(float, line.split())) for line in (launch.files.folder / "steps.log").open()]
            timing, ours = launch.spec.timing, launch_figures(launch.result).work_per_s["tokens"]
            (start_s, before), (end_s, after) = log[timing.warmup - 1], log[timing.warmup + timing.steps - 1]
            own = (after - before) / (end_s - start_s)
            figure = f"{ours:,.1f} tokens/s against its own {own:,.1f} ({ours / own - 1:+.2%}), {timing.steps} steps"
            bench.target(f"{name}, gpus={launch.spec.gpus}", figure, "within 1%", abs(ours / own - 1) <= 0.01)
        if package == "torch":  # PaLM's formula, whose parameters leave out the embeddings
            flops = 6 * (curve["parameters"] - (VOCABULARY + CONTEXT) * WIDTH) + 12 * LAYERS * WIDTH * CONTEXT
            error = last["mfu"] / (flops * last["tokens_per_s_per_gpu"] / 0.1e12) - 1
            bench.target(f"{name}, MFU against 6N + 12LHT", f"{error:+.2%}", "within 5%", abs(error) <= 0.05)
