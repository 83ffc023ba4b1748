"""Watched jobs on the sandbox's GPUs, whose times are planted, and whose log shows each wait and each collective."""

import os
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from tests.sandbox.logs import log_lines
from tests.sandbox.planted import expected_step_s
from tests.support import REPOSITORY, command, summarized

pytestmark = pytest.mark.slow

JOB = REPOSITORY / "tests" / "scripts" / "planted_job.py"


def train(gpus, *arguments, watched=True):
    """Run the planted job, and return how often each rank made each wait and each collective."""
    shutil.rmtree(Path(os.environ["GPU_SANDBOX_DIR"], "log"))
    Path(os.environ["GPU_SANDBOX_DIR"], "log").mkdir()
    job = [sys.executable, "-m", "torch.distributed.run", "--standalone", f"--nproc-per-node={gpus}", JOB, *arguments]
    done = subprocess.run(command("watch", "--", *job) if watched else job, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    assert not [line for line in log_lines() if line.kind == "FAULT"]
    lines_by_rank = [log_lines(f"*-rank{rank}") for rank in range(gpus)]
    return [Counter(line.call for line in lines if line.kind in ("sync", "collective")) for lines in lines_by_rank]


def test_jobs_at_three_counts_give_the_planted_speedups_and_shares(gpu_sandbox):
    gpu_sandbox(slow="1:1.5", link_gbps=0.5)
    for gpus in (1, 2, 4):
        train(gpus, "ddp", "0", "0")
    summary = summarized("outputs/default")
    (curve,) = summary.curves
    one, *others = curve.points
    assert one.step_s == pytest.approx(expected_step_s(1), rel=0.03)
    assert [point.gpus for point in others] == [2, 4]
    for point in others:
        step_s = expected_step_s(point.gpus, bus_bytes_per_s=0.5e9, slowdown=1.5)
        assert point.speedup / point.gpus == pytest.approx(expected_step_s(1) / step_s, abs=0.03)
        shares = {"input": 0, "compute": 0, "straggler": 0.15 / step_s, "communication": 1 - 0.45 / step_s, "other": 0}
        assert {part: point.lost[part] for part in shares} == pytest.approx(shares, abs=0.03)
    assert [job.slow_rank for job in summary.jobs] == [None, 1, 1]


@pytest.mark.parametrize("strategy", ["ddp", "fsdp"])
def test_watching_adds_no_wait_and_no_collective(gpu_sandbox, strategy):
    unwatched = train(2, strategy, "1", "0", watched=False)
    assert train(2, strategy, "1", "0") == unwatched
    assert all(calls.total() > 80 for calls in unwatched)  # Each layer has a collective in each step.
    (job,) = summarized("outputs/default").jobs
    assert job.step_s == pytest.approx(expected_step_s(2), rel=0.03)
