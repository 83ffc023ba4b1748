"""The strategies on the sandbox's two nodes: their losses, and their steps as one rank and the link predict them."""

import json
import subprocess
import sys

from benchmarks import sandbox
from benchmarks.bench import HERE, Bench, command
from tests.support import LM

STRATEGIES = ("ddp", "zero1", "fsdp", "hsdp")


def run(bench: Bench) -> None:
    if not sandbox.is_there():
        return
    with sandbox.running() as shape:
        for per_node in (1, 2):
            _losses(bench, per_node)
        shape("200mbit")
        keys = ["-m", f"strategy={','.join(STRATEGIES)}", *LM, "batch_size=2", "device=cpu", "loader_workers=0"]
        keys += ["repeats=1", "warmup=3", "steps=6"]
        alone, place = bench.new_study()
        command("run", *keys, "gpus=1", *place)
        for per_node in (1, 2):
            nodes, gpus = ["salloc", "--nodes=2", f"--gres=gpu:{per_node}"], f"gpus={2 * per_node}"
            link, place = bench.new_study()
            sizes = ["model.megabytes=4", "repeats=1", "warmup=2", "steps=12"]
            command("run", "model=link", "device=cpu", gpus, *sizes, *place, inside=nodes)
            made = json.loads(command("plan", str(alone), f"--{gpus}", f"--link={link}", "--json"))
            predicted = {one["label"]: one["predictions"][0]["step_s"] for one in (made, *made["variants"])}
            curves = bench.study(*keys, gpus, "diagnose=false", inside=nodes)
            measured = {curve["label"]: curve["points"][0]["step_s"] for curve in curves}
            for label, step_s in measured.items():
                error = predicted[label] / step_s - 1
                bench.target(f"{label}, {gpus}", f"{step_s:.2f} s, {error:+.1%}", "within 15%", abs(error) <= 0.15)
            orders = [sorted(measured, key=steps.get) for steps in (measured, predicted)]
            bench.target(f"The order, {gpus}", " against ".join(map(str, orders)), "the same", orders[0] == orders[1])


def _losses(bench: Bench, per_node: int) -> None:
    models = {"ds2_tiny": ["model=ds2_tiny", *bench.data()], "lm": [*LM, "+model.clip_norm=0.1"]}
    cases = {
        f"{name} x {n}": [*keys, "batch_size=2", f"accumulation={n}"] for name, keys in models.items() for n in (1, 2)
    }
    settings = {f"{case} {one}": [*keys, f"strategy={one}"] for case, keys in cases.items() for one in STRATEGIES}
    (bench.scratch / "settings.json").write_text(json.dumps(settings))
    torchrun = f"{sys.executable} -m torch.distributed.run --nnodes=2 --nproc-per-node={per_node} --master-addr=node1"
    line = f"{torchrun} --node-rank=$SLURM_PROCID {HERE.parent.parent}/tests/in_ranks.py {per_node}"
    subprocess.run(["srun", "--nodes=2", "sh", "-c", f"OMP_NUM_THREADS=1 {line}"], check=True, cwd=bench.scratch)
    found = json.loads((bench.scratch / "results.json").read_text())
    worst = max(
        abs(loss - expected)
        for case in cases
        for one in STRATEGIES
        for loss, expected in zip(found[f"{case} {one}"]["losses"], found[f"{case} ddp"]["losses"], strict=True)
    )
    bench.target(f"The losses against DDP's, on {2 * per_node} ranks", f"{worst:.1e}", "within 1e-4", worst <= 1e-4)
