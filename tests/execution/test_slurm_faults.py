"""What clusters do to jobs, on a real SLURM."""

import json
import re
import subprocess
from pathlib import Path

import psutil
import pytest

from tests.support import cli, command, custom, held, ranks_alive, statuses, wait_for

# A launch of 2 ranks, one on each node, is held in its first step.
HELD = ["gpus=2", "warmup=1", "steps=4", *custom("gated", hold_gpus=2)]
SUBMIT = [*HELD, "cluster=slurm", "cluster.gpus_per_node=1"]
# The sandbox gives no job cores of its own. Apart like this, two jobs don't see each other and count as spoilt.
SUBMIT += ["cluster.setup=['export TMPDIR=$(mktemp -d)']"]


def submit(*overrides):
    done = cli("run", *SUBMIT, *overrides)
    assert done.returncode == 0, done.stderr
    return re.findall(r"Submitted job (\d+)", done.stdout)


def left_out(call):
    return [
        (run["status"], run["reason"])
        for run in json.loads(call("summarize", "outputs/default", "--json", "--no-mlflow").stdout)["excluded"]
    ]


def queue_is_empty():
    return not subprocess.check_output(["squeue", "--noheader"])


@pytest.mark.slow
def test_after_scancel_the_summary_says_what_is_missing_and_resume_submits_only_that(slurm, call):
    single, double = submit("gpus=[1,2]", "repeats=2")
    wait_for(lambda: held() == 2 and statuses().count((1, "ok")) == 3)
    assert [status for status, _ in left_out(call)] == ["running", "queued", "queued"]
    assert submit("gpus=[1,2]", "repeats=2", "resume=true") == []  # the live job will see to them

    subprocess.run(["scancel", double], check=True)
    wait_for(queue_is_empty)
    assert ranks_alive() == []
    missing = left_out(call)
    assert [status for status, _ in missing] == ["interrupted", "lost", "lost"]
    assert f"job {double} ended first (cancelled)" in missing[1][1]

    Path("go").touch()
    (again,) = submit("gpus=[1,2]", "repeats=1", "resume=true", "cluster.wait=true")
    assert again not in (single, double)
    assert sorted(statuses()) == [(1, "ok"), (1, "ok"), (1, "ok"), (2, "interrupted"), (2, "ok")]


@pytest.mark.slow
def test_a_requeued_job_goes_on_where_it_was_and_the_time_limit_ends_it_in_order(slurm, call):
    _, job = submit("gpus=[1,2]")
    wait_for(lambda: held() == 2)
    subprocess.run(["scontrol", "requeue", job], check=True)
    wait_for(lambda: subprocess.check_output(["squeue", "-h", "-j", job, "-o%T"], text=True).strip() == "PENDING")
    assert ranks_alive() == []
    assert [status for status, _ in left_out(call)] == ["interrupted", "queued"]

    # Else it would wait two minutes.
    subprocess.run(["scontrol", "update", f"JobId={job}", "StartTime=now"], check=True)
    wait_for(lambda: held() == 4, 240)
    subprocess.run(["scontrol", "update", f"JobId={job}", "EndTime=now+2"], check=True)
    wait_for(queue_is_empty)
    assert ranks_alive() == []
    assert sorted(statuses()) == [(1, "ok"), (1, "ok"), (2, "interrupted"), (2, "interrupted")]
    log = Path("outputs/default/jobs/002/slurm.log").read_text()
    assert "DUE TO JOB REQUEUE" in log and "DUE TO TIME LIMIT" in log


@pytest.mark.slow
def test_two_jobs_of_one_study_share_nodes_without_clashing(slurm):
    assert submit() != submit()
    wait_for(lambda: held() == 4)
    Path("go").touch()
    wait_for(queue_is_empty)
    assert statuses() == [(2, "ok"), (2, "ok")]


@pytest.mark.slow
def test_sigkill_of_the_parent_ends_the_ranks_on_every_node(slurm):
    # The shell keeps the allocation, so that it is not SLURM that ends them.
    shell = ["sh", "-c", '"$@" & echo $! > parent; read line', "sh", *command("run", *HELD)]
    with subprocess.Popen(["salloc", "-N2", "--gpus-per-node=1", *shell], stdin=subprocess.PIPE):
        wait_for(lambda: held() == 2)
        psutil.Process(int(Path("parent").read_text())).kill()
        wait_for(lambda: not ranks_alive(), 30)
        assert not queue_is_empty()
    assert statuses() == [(2, "lost")]
