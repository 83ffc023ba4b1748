"""Studies whose times are set by the sandbox's knobs, so that each figure has a known answer."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from scaling.record.store import load_runs
from tests.sandbox.logs import log_lines
from tests.sandbox.planted import expected_step_s
from tests.support import PLANTED, REPOSITORY, script, summary_of

pytestmark = pytest.mark.slow

BASELINE_S = expected_step_s(1)


def study(call, *overrides):
    done = call("run", "cluster=local", *overrides)
    assert done.returncode == 0, done.stderr
    for run in load_runs(Path("outputs/default")).runs:
        assert_the_host_waits_only_at_the_windows_ends(run)
    (curve,) = summary_of("outputs/default")["curves"]
    return curve


def assert_the_host_waits_only_at_the_windows_ends(run):
    for rank in run.result.ranks:
        later = log_lines(f"*-rank{rank.rank}", rank.window.started_unix_s)
        opening, closing, *_ = sorted(line for line in later if line.kind == "sync")
        assert opening.call == closing.call == "cudaDeviceSynchronize"
        assert closing.unix_s - opening.unix_s > 0.97 * rank.window.window_s


def test_a_slow_gpu_and_a_slow_link_are_found_and_told_apart(call, gpu_sandbox):
    gpu_sandbox(slow="1:1.5", link_gbps=0.5)
    curve = study(call, "gpus=[1,2]", *PLANTED)
    one, two = curve["points"]
    step_s = expected_step_s(2, bus_bytes_per_s=0.5e9, slowdown=1.5)  # 450 ms of work, and 60 for the last bucket
    assert (one["step_s"], two["step_s"]) == pytest.approx((BASELINE_S, step_s), rel=0.02)
    assert two["speedup"] == pytest.approx(2 * BASELINE_S / step_s, rel=0.02)
    shares = {"input": 0, "compute": 0, "straggler": 0.15 / step_s, "communication": 0.06 / step_s, "other": 0}
    assert two["lost"] == pytest.approx(shares, abs=0.02)
    assert two["all_reduce"]["bus_bytes_per_s"] == pytest.approx(0.5e9, rel=0.1)
    assert curve["findings"][0]["code"] == "slow_rank"


def test_only_a_loader_that_the_gpu_waits_for_is_blamed(call, gpu_sandbox):
    """On one GPU, the host waits 150 ms for each batch while the GPU works through its queue."""
    curve = study(call, "gpus=1", *PLANTED, "+model.load_s=0.15", "+model.load_s_with_peers=0.5")
    assert curve["points"][0]["step_s"] == pytest.approx(BASELINE_S, rel=0.02)
    (run,) = load_runs(Path("outputs/default")).runs
    assert run.result.ranks[0].window.input.wait_s > 0.2 * run.result.ranks[0].window.window_s
    assert not any("training waited" in note for note in curve["notes"])

    call("run", "cluster=local", "gpus=2", *PLANTED, "+model.load_s=0.15", "+model.load_s_with_peers=0.5")
    (curve,) = summary_of("outputs/default")["curves"]
    assert curve["findings"][0]["code"] == "input_bound" and any("training waited" in note for note in curve["notes"])


def test_our_hooks_make_a_script_wait_nowhere(call, gpu_sandbox):
    shutil.copy(REPOSITORY / "tests" / "scripts" / "convolutions.py", "train.py")
    gpu_sandbox(name="NVIDIA A100-SXM4-40GB", tflops=4)  # TF32 runs at half of that.
    curve = study(call, *script("train.py"), "device=cuda", "gpus=1", "warmup=11", "steps=12", "precision=fp32")
    (point,) = curve["points"]
    flops_per_s = point["work_per_s"]["flops"]
    assert 2e12 / 8 < flops_per_s <= 2e12  # Above fp32's rate. How near to TF32's depends on the loader's restarts.
    assert point["mfu"] == pytest.approx(flops_per_s / 156e12)
    assert any("ran in TF32" in note for note in curve["notes"])


def test_a_ds2_step_asks_less_of_the_gpu_than_deepspeech_pytorchs_layers(gpu_sandbox):
    gpu_sandbox(tflops=10_000)
    command = [sys.executable, "-m", "tests.sandbox.count_step", "data.utterances=32"]
    counts = json.loads(subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(REPOSITORY)}))
    ours, theirs = counts["ds2"], counts["deepspeech.pytorch's layers"]
    assert ours["launches"] < theirs["launches"] / 4 and ours["peak_bytes"] < theirs["peak_bytes"]
    assert ours["waits"] == 6 < theirs["waits"]  # CTC copies three lists to the GPU, in forward and in backward.
