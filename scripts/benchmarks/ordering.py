"""The strategies on the sandbox's two nodes: their losses, and their steps as one rank and the link predict them."""

import json
import subprocess
import sys
from pathlib import Path

from benchmarks import sandbox
from benchmarks.bench import HERE, Bench, command
from tests.support import LM

STRATEGIES = ("ddp", "zero1", "fsdp", "hsdp")
KEYS = ["-m", f"strategy={','.join(STRATEGIES)}", *LM, "batch_size=2", "device=cpu", "loader_workers=0"]
KEYS += ["repeats=1", "warmup=3", "steps=6"]


def run(bench: Bench) -> None:
    if not sandbox.is_there():
        return
    with sandbox.running() as shape:
        for per_node in (1, 2):
            _losses(bench, per_node)
        shape("200mbit")
        alone, place = bench.new_study()
        command("run", *KEYS, "gpus=1", *place)
        for per_node in (1, 2):
            _steps(bench, alone, per_node)


def _link_study(bench: Bench, nodes: int, per_node: int) -> Path:
    """Measure the all-reduce on that layout, and return the study's folder."""
    folder, place = bench.new_study()
    megabytes = 4 if nodes > 1 else 32  # The link within a node is fast, and shows its bandwidth only at a large size.
    # The sweep of all-reduces gets a share of the launch's time, and needs these steps to reach that size.
    keys = ["model=link", f"model.megabytes={megabytes}", "device=cpu", "repeats=1", "warmup=2", "steps=60"]
    command("run", *keys, f"gpus={nodes * per_node}", *place, inside=_allocation(nodes, per_node))
    return folder


def _allocation(nodes: int, per_node: int) -> list[str]:
    return ["salloc", f"--nodes={nodes}", f"--gres=gpu:{per_node}"]


def _steps(bench: Bench, alone: Path, per_node: int) -> None:
    """Predict each strategy's step on two nodes from the study of one rank, and then measure it."""
    gpus = f"gpus={2 * per_node}"
    links = [_link_study(bench, 2, per_node)]
    if per_node > 1:  # hsdp gathers its weights within a node.
        links.append(_link_study(bench, 1, per_node))
    flags = [f"--{gpus}", f"--gpus-per-node={per_node}", *(f"--link={link}" for link in links)]
    made = json.loads(command("plan", str(alone), *flags, "--json"))
    predicted = {plan["label"]: plan["predictions"][0]["step_s"] for plan in (made, *made["variants"])}
    curves = bench.study(*KEYS, gpus, "diagnose=false", inside=_allocation(2, per_node))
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
