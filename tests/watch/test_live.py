"""A real job, read from another process while it runs, hangs and is killed."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import REPOSITORY, cli, command, summarized, wait_for

JOB = str(REPOSITORY / "tests" / "scripts" / "job.py")
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]


@pytest.mark.slow
def test_a_job_that_hangs_says_who_is_behind_and_keeps_its_steps_when_it_is_killed():
    environment = os.environ | {"HANG": "600", "SLOW_LOADER": "0.02", "CUDA_VISIBLE_DEVICES": ""}
    watch = subprocess.Popen(command("watch", "--", *TORCHRUN, JOB), env=environment)
    try:
        wait_for(lambda: Path("outputs/default/hooks").is_dir())
        follower = subprocess.Popen(command("summarize", "--follow", "--no-mlflow"), stdout=subprocess.PIPE, text=True)
        next(line for line in follower.stdout if line.startswith("Verdict:") and "has taken no step" in line)
        stall = next(follower.stdout)  # The cause.
        assert "Behind: rank 1" in stall and "in planted (job.py:" in stall
        assert "Rank 0" in stall and "called from main (job.py:" in stall
    finally:
        watch.send_signal(signal.SIGTERM)
        watch.wait(60)
    assert "Report:" in follower.communicate(timeout=120)[0]
    summary = summarized("outputs/default")
    (job,) = summary.jobs
    assert (job.state, job.steps, job.slow_rank, job.stall.places[0].ranks) == ("killed", 20, 1, [1])
    assert summary.curves[0].findings[0].code == "input_bound"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Put the command to watch after --"),
        (["--env", "--", "true"], "runs nothing"),
        (["--study", "a/b", "--", "true"], "plain folder name"),
        (["--batch-size", "0", "--", "true"], "not a whole number"),
    ],
)
def test_wrong_flags_are_refused_before_anything_is_made(call, arguments, message):
    done = call("watch", *arguments)
    assert done.returncode == 2 and message in done.stderr and not Path("outputs").exists()


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("PYTHONPATH=src true", 'PYTHONPATH="$PYTHONPATH:src"'),
        ("true apptainer exec --cleanenv x.sif", "--env PYTHONPATH="),
        ("true python -I train.py", "-I, -E and -S"),
        ("true", "No Python in it imported torch"),
    ],
)
def test_if_nothing_was_recorded_it_says_why(call, line, words):
    Path("job.sh").write_text(f"{line}\nexit 7\n")
    done = cli("watch", "--", "sh", "job.sh")
    assert (done.returncode, done.stdout) == (7, "") and words in done.stderr
    assert "nothing was recorded" in call("summarize", "--no-mlflow").stdout


def test_a_job_that_names_the_usual_folder_has_it_to_itself():
    assert cli("watch", "--", "mkdir", "./outputs").returncode == 0
    assert not list(Path("outputs").iterdir()) and Path("scaling-outputs/default/runs").is_dir()
