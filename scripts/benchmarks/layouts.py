"""A script that divides its model among 4 CPU ranks: our tokens a second, against its own count over the same steps."""

import shlex

from benchmarks.bench import HERE, Bench, command
from scaling.analysis.curves.figures import launch_figures
from scaling.record.quoting import hydra_string
from scaling.record.store import load_runs

SCRIPT = HERE.parent.parent / "tests" / "scripts" / "divided.py"
LAYOUTS = {
    "Tensor parallelism": "--tp 4",
    "A pipeline": "--pp 4 --schedule 1F1B",
    "Context parallelism": "--cp 4",
    "Tensor parallelism over FSDP": "--tp 2 --fsdp",
}
WARMUP = 5


def run(bench: Bench) -> None:
    steps = 5 if bench.quick else 60
    for name, flags in LAYOUTS.items():
        folder, place = bench.new_study()
        line = hydra_string(f"{shlex.quote(str(SCRIPT))} {flags} --sleep 0.1 --clock {{run_dir}}/steps.log")
        keys = ["gpus=4", "device=cpu", "cluster=local", "repeats=1", f"warmup={WARMUP}", f"steps={steps}"]
        command("run", "model=script", f"model.command={line}", "batch_size=8", *keys, *place)
        (launch,) = load_runs(folder).runs
        log = [list(map(float, line.split())) for line in (launch.files.folder / "steps.log").read_text().splitlines()]
        # The script logs the last timed step only after we have worked out the result, so that one is left out.
        start_s, before = log[WARMUP - 1]
        end_s, after = log[WARMUP + steps - 2]
        own = (after - before) / (end_s - start_s)
        ours = launch_figures(launch.result).work_per_s["tokens"]
        figure = f"{ours:,.1f} tokens/s against its own {own:,.1f} ({ours / own - 1:+.2%})"
        bench.target(name, figure, "within 1%", abs(ours / own - 1) <= 0.01)
