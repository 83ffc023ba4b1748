"""Real pipelines whose stage times are planted, under `run` and `watch`."""

import shutil
import subprocess
import sys

import pytest

from tests.support import REPOSITORY, command, script, summarized

pytestmark = pytest.mark.slow

JOB = REPOSITORY / "tests" / "scripts" / "planted_pipeline.py"


def watched(*arguments):
    """Watch the job on two ranks, and return the study's summary."""
    job = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2", JOB, "--steps=10"]
    done = subprocess.run(command("watch", "--", *job, *arguments), capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    return summarized("outputs/default")


def test_a_launched_1f1b_schedule_loses_its_bubble(call, gpu_sandbox):
    """That schedule batches a send with a receive."""
    shutil.copy(JOB, "train.py")
    keys = [*script("train.py --schedule 1f1b"), "device=cuda", "precision=fp32", "warmup=3", "steps=4"]
    done = call("run", "cluster=local", "gpus=[1,2]", *keys)
    assert done.returncode == 0, done.stderr
    (curve,) = summarized("outputs/default").curves
    lost = curve.points[1].lost
    shares = {"compute": 0, "straggler": 0, "communication": 0, "pipeline": 1 / 5, "other": 0}
    assert {part: lost[part] for part in shares} == pytest.approx(shares, abs=0.03)
    assert curve.findings[0].code == "pipeline_bubble"


def test_a_watched_job_on_cpu_ranks_names_its_heavy_stage_and_no_slow_rank():
    summary = watched("--last-layer=7", "--norm")
    (job,) = summary.jobs
    # A micro-batch takes 60 ms in the first stage and 240 ms in the second, so a step takes 1,020 ms.
    assert job.parts_s["pipeline"] / job.step_s == pytest.approx(1 - 600 / 1020, abs=0.05)
    assert job.slow_rank is None
    finding = summary.curves[0].findings[0]
    assert finding.code == "uneven_stages" and "stage 1 of the pipeline" in finding.message
