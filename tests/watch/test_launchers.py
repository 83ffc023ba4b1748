"""Unedited jobs under real launchers, schedulers and containers, and which of them make a curve together."""

import importlib.util
import json
import re
import shlex
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch.distributed as dist

from scaling.rank.watching import identity
from scaling.rank.watching.program import ProgramWatch
from scaling.record.watched.arguments import compared_arguments
from scaling.record.watched.launches import load_watched
from scaling.record.watched.log import NO_ID, WatchSettings, job_folders, trace_path
from scaling.watch.closing import closing_lines
from scaling.watch.session import open_session
from tests.support import REPOSITORY, command, summarized, wait_for

SCRIPTS = REPOSITORY / "tests" / "scripts"
LAUNCHED = SCRIPTS / "launched"
STUDY = Path("outputs/default")
FILES_WITH_TIMES = ("clock.json", "trainer_state.json")


@pytest.fixture(autouse=True)
def _offline(monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")


def run(words):
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    return done


def watch(words):
    return run(command("watch", "--", *words))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def files_in(folder):
    """Return the contents of a job's files by their paths, without those that hold times."""
    paths = [path for path in Path(folder).rglob("*") if path.is_file() and path.name not in FILES_WITH_TIMES]
    return {path: path.read_bytes() for path in paths}


def assert_watching_changes_nothing(job):
    """Run a job unwatched and then watched, and compare what it prints and writes."""
    unwatched = run([*job, "--results", "results"])
    files = files_in("results")
    shutil.rmtree("results")
    watched = watch([*job, "--results", "results"])
    assert "0x" in unwatched.stdout and files
    assert losses_in(watched.stdout) == losses_in(unwatched.stdout)
    assert files_in("results") == files


def losses_in(output):
    """Return a job's output without the lines that DeepSpeed and gloo log, which have times or come in any order."""
    return [line for line in output.splitlines() if "0x" in line or not re.search(r"\[(\d{4}-|Gloo|RANK)", line)]


def assert_rate_is_the_jobs_own(clock, samples_per_step):
    """Compare the rate of the study's newest job with the one that its own clock gives after our warm-up."""
    runs, _ = load_watched(STUDY, None)
    ends_s = json.loads(Path(clock).read_text())[runs[-1].spec.timing.warmup - 1 :]
    own_rate = samples_per_step * (len(ends_s) - 1) / (ends_s[-1] - ends_s[0])
    assert summarized(STUDY).jobs[-1].samples_per_s == pytest.approx(own_rate, rel=0.01)


def copy_job(folder, ranks, **environment):
    """Add a job of that many ranks, each a copy of a job's rank 0 with these changes to its environment."""
    log = json.loads((folder / "0.json").read_text())
    log["training"]["environment"] |= {"host": f"node{ranks}", **environment}
    log["training"]["layout"]["gradient_ranks"] = ranks
    log["training"]["layout"]["digests"] = []
    copy = folder.with_name(f"{folder.name}-as{ranks}")
    copy.mkdir()
    for rank in range(ranks):
        (copy / f"{rank}.json").write_text(json.dumps(log | {"rank": rank, "world_size": ranks}))


def counts_by_curve():
    return [[point.gpus for point in curve.points] for curve in summarized(STUDY).curves]


@pytest.mark.slow
def test_a_trainer_under_accelerate_launch_is_unchanged_and_its_pauses_are_named(monkeypatch):
    monkeypatch.setenv("ACCELERATE_USE_CPU", "1")
    launcher = [sys.executable, "-m", "accelerate.commands.launch", "--multi_gpu", "--num_processes=2"]
    assert_watching_changes_nothing([*launcher, f"--main_process_port={free_port()}", LAUNCHED / "hf_trainer.py"])
    assert_rate_is_the_jobs_own("results/clock.json", samples_per_step=16)
    (job,) = summarized(STUDY).jobs
    periods = {pause.cause: pause.period for pause in job.pauses}
    assert (periods["evaluation"], periods["checkpoint"]) == (10, 15)  # and the evaluation's loader begins no epoch


@pytest.mark.slow
def test_the_jobs_that_lightning_launches_make_one_curve(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS")  # Lightning then divides the cores among its ranks.
    monkeypatch.setenv("OMP_WAIT_POLICY", "passive")
    for devices in (1, 2):
        watch([sys.executable, LAUNCHED / "lit.py", "--devices", devices, "--results", f"on{devices}", "--steps=70"])
        assert_rate_is_the_jobs_own(f"on{devices}/clock.json", samples_per_step=8 * devices)
    assert counts_by_curve() == [[1, 2]]

    # On a larger node, it sets other threads at each count.
    _, two = job_folders(STUDY)
    copy_job(two, ranks=4, cores=64, threads=16)
    copy_job(two, ranks=8, cores=64, threads=8)
    copy_job(two, ranks=3, cores=64, threads=5)
    assert any({4, 8} <= set(counts) and 3 not in counts for counts in counts_by_curve())


@pytest.mark.slow
@pytest.mark.skipif(not importlib.util.find_spec("deepspeed"), reason="DeepSpeed is not installed")
def test_a_job_under_deepspeeds_launcher_is_unchanged(monkeypatch):
    monkeypatch.setenv("DS_ACCELERATOR", "cpu")
    launcher = [sys.executable, "-m", "deepspeed.launcher.runner", "--num_accelerators=2"]
    assert_watching_changes_nothing([*launcher, f"--master_port={free_port()}", LAUNCHED / "zero.py", "--stage=3"])
    assert_rate_is_the_jobs_own("results/clock.json", samples_per_step=32)
    (launch,), _ = load_watched(STUDY, None)
    assert launch.spec.training.strategy == "deepspeed"
    assert launch.result.ranks[0].workload.parameters == 2372


@pytest.mark.slow
def test_a_requeued_batch_job_with_a_task_a_rank_keeps_both_of_its_attempts(slurm):
    job = shlex.join([sys.executable, str(SCRIPTS / "job.py"), "--forward=0.05", "--out=clock.json"])
    Path("job.sh").write_text(f"""#!/bin/bash
#SBATCH --nodes=2 --ntasks=2 --requeue
eval "$({shlex.join(command("watch", "--env"))})"
export MASTER_ADDR=node1 MASTER_PORT=29500 GLOO_SOCKET_IFNAME=eth0
if [ -z "$SLURM_RESTART_COUNT" ]; then steps=4000; else steps=40; fi
srun {job} --steps=$steps
""")
    job_id = run(["sbatch", "--parsable", "job.sh"]).stdout.strip()
    wait_for(lambda: any(launch.result.status == "ok" for launch in load_watched(STUDY, None)[0]))
    run(["scontrol", "requeue", job_id])
    wait_for(lambda: run(["squeue", "--noheader", "--format=%T"]).stdout.strip() == "PENDING")
    run(["scontrol", "update", f"JobId={job_id}", "StartTime=now+2"])  # SLURM refuses it in the same second.
    wait_for(Path("clock.json").exists)
    wait_for(lambda: not run(["squeue", "--noheader"]).stdout)

    first, second = summarized(STUDY).jobs
    assert (first.nodes, second.nodes, second.state, second.steps) == (2, 2, "ended", 40)
    assert first.samples_per_s
    assert counts_by_curve() == [[2]]
    assert_rate_is_the_jobs_own("clock.json", samples_per_step=16)


@pytest.mark.slow
def test_the_line_that_is_given_for_a_sealed_container_mends_it(container):
    flags = ["--cleanenv", "--contain", f"--bind={SCRIPTS},{Path.cwd() / 'work'}", "--env=OMP_NUM_THREADS=1"]
    job = [container.python, SCRIPTS / "job.py", "--forward=0.05", "--out", Path.cwd() / "work" / "clock.json"]
    Path("work").mkdir()
    unseen = watch([*container.wrapper(*flags), *job])
    advice = re.search(r"nothing was recorded\. The container .* exec or run: (.*) \(", unseen.stderr)
    assert advice, unseen.stderr

    mended = watch([*container.wrapper(*flags, *shlex.split(advice[1])), *job])
    assert "recorded 40 steps on 1 CPU rank" in mended.stderr
    assert "0x" in mended.stdout and mended.stdout == unseen.stdout
    assert_rate_is_the_jobs_own("work/clock.json", samples_per_step=8)


@pytest.mark.parametrize(
    ("events", "reason"), [(["torch"], "made no optimizer"), (["torch", "optimizer"], "ended no step")]
)
def test_a_container_that_was_given_our_line_is_not_blamed_again(events, reason):
    session = open_session(STUDY.absolute(), WatchSettings())
    for event in events:
        trace_path(STUDY, NO_ID, event).touch()
    job = ["apptainer", "exec", "--cleanenv", "--env", f"PYTHONPATH={session.hook}", "image.sif", "python", "train.py"]
    (line,) = closing_lines(session, job, started_unix_s=0.0)
    assert reason in line


def test_ranks_agree_on_a_new_name_after_a_restart_that_only_one_node_has_counted(monkeypatch):
    store = dist.HashStore()
    monkeypatch.setattr(identity.torch_private, "default_store", lambda: store)
    monkeypatch.setattr(dist, "is_initialized", lambda: True)
    monkeypatch.setattr(dist, "get_world_size", lambda: 2)

    def name_of(rank, restarts):
        monkeypatch.setattr(dist, "get_rank", lambda: rank)
        monkeypatch.setenv("TORCHELASTIC_RESTART_COUNT", str(restarts))
        return identity.identify().job_name

    first = name_of(0, restarts=0)
    assert name_of(1, restarts=0) == first
    second = name_of(1, restarts=1)
    assert name_of(0, restarts=0) == second != first


def program_with(arguments, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["train.py", *arguments.split()])
    monkeypatch.setattr(ProgramWatch, "_code_hash", lambda self: "")
    return ProgramWatch(started_unix_s=0.0).describe([])


@pytest.mark.parametrize(
    ("first", "second", "are_pooled"),
    [
        ("--devices 1 --results ./a", "--results ./b --devices 2", True),
        ("--gpu_ids 0 --local_rank=0", "--gpu_ids 0 1 2 3", True),
        ("trainer.devices=1 clock=a.json", "trainer.devices=2 clock=b.json", True),
        ("--seed 1 small.yaml", "--seed 1 large.yaml", False),
        ("--epochs=3 imagenet", "--epochs=3 places", False),
        ("--width 64 ./a", "--width 128 ./b", False),
        ("--compile ./a", "./b", False),
        ("--attention kernels.flash", "--attention kernels.math", False),
    ],
)
def test_only_arguments_that_may_change_the_speed_set_jobs_apart(first, second, are_pooled, monkeypatch):
    compared = [compared_arguments(program_with(arguments, monkeypatch), []) for arguments in (first, second)]
    assert (compared[0] == compared[1]) == are_pooled


def test_the_settings_that_accelerate_launch_hands_on_set_jobs_apart(monkeypatch):
    def settings_with(name, value):
        monkeypatch.setenv(name, value)
        return program_with("", monkeypatch).read_files

    eager = settings_with("ACCELERATE_DYNAMO_BACKEND", "NO")
    assert settings_with("ACCELERATE_DEEPSPEED_OFFLOAD_PARAM_NVME_PATH", "/scratch/job7") == eager
    assert settings_with("ACCELERATE_DYNAMO_BACKEND", "INDUCTOR") != eager
