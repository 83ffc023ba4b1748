"""The share `pipeline` of a GPipe schedule with planted stage times, against the known size of its bubble."""

import json
import os
import shlex
import sys
from unittest import mock

from benchmarks.bench import Bench, command
from scaling.record.quoting import hydra_string
from tests.sandbox.gpus import SandboxUnavailable, build_sandbox, variables_for
from tests.support import REPOSITORY

SCRIPT = str(REPOSITORY / "tests" / "scripts" / "planted_pipeline.py")
LAYER_S = {"cpu": 0.06, "cuda": 0.01}  # CPU ranks add real milliseconds to each hop, which must stay small.
NAMES = {"cpu": "CPU ranks", "cuda": "sandbox GPUs"}
MAX_ERROR = 0.03


def run(bench: Bench) -> None:
    _launched(bench, "cpu")
    _watched(bench, "cpu")
    try:
        variables = variables_for(bench.scratch / "pipeline-gpus", build_sandbox())
    except SandboxUnavailable as error:
        print(f"Not run on the GPU sandbox: {error}")
        return
    with mock.patch.dict(os.environ, variables):
        _launched(bench, "cuda")
        _watched(bench, "cuda")


def _launched(bench: Bench, device: str) -> None:
    """Judge `lost` on 2 and 4 stages, in a study whose baseline is one stage."""
    script = hydra_string(shlex.join([SCRIPT, f"--layer-s={LAYER_S[device]}"]))
    keys = ["model=script", f"model.command={script}", "global_batch_size=8", "precision=fp32", f"device={device}"]
    (curve,) = bench.study(*keys, "cluster=local", "gpus=[1,2,4]", "repeats=1", "warmup=3", "steps=6")
    for point in curve["points"][1:]:
        _judge(bench, f"run, {NAMES[device]}", point["lost"]["pipeline"], stages=point["gpus"], micro_batches=4)


def _watched(bench: Bench, device: str) -> None:
    """Judge the share of a step in one watched job, whose stages also meet in an all-reduce."""
    folder, _ = bench.new_study()
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=4"]
    job = [*torchrun, SCRIPT, f"--layer-s={LAYER_S[device]}", "--micro-batches=8", "--norm", "--steps=12"]
    command("watch", "--output-dir", str(folder.parent), "--study", folder.name, "--", *job)
    (seen,) = json.loads(command("summarize", str(folder), "--json"))["jobs"]
    _judge(bench, f"watch, {NAMES[device]}", seen["parts_s"]["pipeline"] / seen["step_s"], stages=4, micro_batches=8)


def _judge(bench: Bench, name: str, share: float, *, stages: int, micro_batches: int) -> None:
    bubble = (stages - 1) / (micro_batches + stages - 1)
    bench.target(
        f"{name}, {stages} stages and {micro_batches} micro-batches",
        f"{100 * share:.1f} points, against {100 * bubble:.1f}",
        "within 3",
        abs(share - bubble) <= MAX_ERROR,
    )
