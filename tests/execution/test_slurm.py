"""The three ways into a cluster, on a real SLURM."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from mlflow import MlflowClient

from scaling.record.store import load_runs
from tests.sandbox.planted import expected_step_s
from tests.support import PLANTED, REPOSITORY, cli, command, custom, ranks_alive, script, statuses, summary_of

QUICK = ["warmup=1", "steps=4"]


@pytest.mark.slow
def test_1_to_16_gpus_make_one_curve_that_travels_with_its_folder(slurm, gpu_sandbox, tmp_path):
    gpu_sandbox(network_gbps=0.15)
    workload = [*PLANTED, "loader_workers=0", "mlflow.enabled=true"]
    done = cli("run", "-m", "gpus=1,16", "cluster=slurm", "cluster.wait=true", "cluster.exclusive=true", *workload)
    assert done.returncode == 0, done.stderr
    assert "At most 24.0 GPU-hours" in done.stderr
    (curve,) = summary_of("outputs/default")["curves"]
    points = [(point["gpus"], point["nodes"], point["launches"]) for point in curve["points"]]
    assert points == [(1, 1, 2), (16, 2, 1)]  # each job repeats the baseline
    assert curve["points"][-1]["speedup"] == pytest.approx(16 * expected_step_s(1) / expected_step_s(16, 0.15e9), 0.03)
    runs = load_runs(Path("outputs/default")).runs
    (largest,) = [run for run in runs if run.spec.gpus == 16]
    assert [rank.environment.host for rank in largest.result.ranks] == ["node1"] * 8 + ["node2"] * 8
    assert {run.spec.place.exclusive for run in runs} == {True}

    # On a laptop: no SLURM, no store, and not the same path.
    shutil.copytree("outputs/default", "laptop/default")
    Path("outputs").rename("gone")
    done = cli("summarize", "laptop/default", "--json", env=os.environ | {"PATH": ""})
    assert json.loads(done.stdout) == summary_of("gone/default")
    for folder in ("gone", "laptop"):
        client = MlflowClient(f"sqlite:///{tmp_path}/{folder}/mlflow.db")
        stored = client.search_runs([client.get_experiment_by_name("default").experiment_id])
        assert [run.info.status for run in stored] == ["FINISHED"] * 4
    (summary,) = [run for run in stored if run.data.tags["scaling.kind"] == "summary"]
    assert "speedup.png" in [file.path for file in client.list_artifacts(summary.info.run_id)]


@pytest.mark.slow
def test_odd_text_reaches_slurm_and_the_ranks_as_typed_and_runs_nothing(slurm, tmp_path, monkeypatch):
    odd = """a b;touch ran $(touch ran) `touch ran` $HOME "c" 'd' #%j"""
    (tmp_path / odd).mkdir()
    monkeypatch.chdir(tmp_path / odd)
    monkeypatch.setenv("SBATCH_ACCOUNT", "the-sites-default")
    Path("site.yaml").write_text(
        "time: 12:00:00\naccount: 0123\ngpu_flag: gres\ngpus_per_node: 1\n"
        "setup:\n  - export FROM_SETUP=${SLURM_JOB_ID}/${UNSET:-fallback}\n"
        f"extra_flags:\n  - {json.dumps(f'--comment={odd}')}\n"
    )
    quoted = "'" + odd.replace("'", "\\'") + "'"
    overrides = ["gpus=2", "cluster=slurm", "cluster.site=site.yaml", f"study={quoted}", *QUICK]
    overrides += custom("gated", text=quoted)

    dry = cli("run", *overrides, "dry_run=true")
    assert dry.returncode == 0 and not Path("outputs").exists()
    done = cli("run", *overrides, "cluster.wait=true")
    assert done.returncode == 0, done.stderr
    assert dry.stdout.strip() == Path("outputs", odd, "jobs/001/job.sbatch").read_text().strip()
    assert Path("outputs", odd, "jobs/001/slurm.log").is_file()
    job = re.search(r"Submitted job (\d+)", done.stdout)[1]
    shown = subprocess.check_output(["scontrol", "show", "job", job], text=True)
    for expected in ("TimeLimit=12:00:00", "Account=0123 ", f"Comment={odd}", "gres:gpu:1"):
        assert expected in shown
    for rank in (0, 1):
        seen = json.loads(Path(f"seen-2-{rank}.json").read_text())
        assert seen == {"text": odd, "host": f"node{rank + 1}", "from_setup": f"{job}/fallback"}
    assert not list(tmp_path.rglob("ran"))


@pytest.mark.slow
def test_asking_for_gpus_on_a_login_node_submits_and_the_job_fails_without_cuda(slurm):
    done = cli("run", "gpus=8", "data.utterances=4", "mlflow.enabled=false", "cluster.wait=true")
    assert "has sbatch, so the study goes to SLURM" in done.stderr
    assert done.returncode == 1
    assert "found no CUDA device on node1" in done.stdout
    assert [run["status"] for run in summary_of("outputs/default")["excluded"]] == ["failed"] * 3


def test_a_set_up_line_that_fails_ends_the_job_and_is_quoted(slurm):
    done = cli("run", "gpus=1", "cluster=slurm", "cluster.wait=true", "cluster.setup=no-such-tool", *custom("sleeper"))
    assert done.returncode == 1
    assert "no-such-tool: command not found" in done.stdout
    assert statuses() == []


@pytest.mark.slow
def test_what_slurm_would_refuse_or_never_start_is_not_submitted(slurm):
    for override, message in [
        ("gpus=17", "needs 3 nodes of 8, and the partition has 2"),
        ("cluster.cpus_per_gpu=64", "Nothing was submitted. sbatch says"),
    ]:
        done = cli("run", "cluster=slurm", *custom("sleeper"), override)
        assert done.returncode == 2 and message in done.stderr
    assert not Path("outputs").exists()


@pytest.mark.slow
def test_inside_salloc_ds2_tiny_trains_across_nodes_that_hold_unequal_shares(slurm, shared):
    data = ["data=librispeech", f"data.root='{shared}/librispeech/LibriSpeech'"]
    run = command(
        "run", "gpus=3", "device=cpu", "model=ds2_tiny", *data, "repeats=1", "warmup=0", "steps=8", "batch_size=2"
    )
    done = subprocess.run(["salloc", "-N2", "--gres=gpu:2", *run], capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    (launch,) = load_runs(Path("outputs/default")).runs
    assert [rank.environment.host for rank in launch.result.ranks] == ["node1", "node1", "node2"]
    assert launch.result.ranks[2].window.loss[-1] < 0.7 * launch.result.ranks[2].window.loss[0]
    (curve,) = summary_of("outputs/default")["curves"]
    assert curve["data"]["utterances"] == 128
    assert any("not exclusive" in note for note in curve["notes"])
    assert Path("outputs/mlflow.db").is_file()


@pytest.mark.slow
@pytest.mark.parametrize("asked", ["--ntasks-per-node=8 --gpus-per-task=1", "--gpus=16", "--exclusive"])
def test_a_launch_gets_all_of_a_nodes_gpus_however_the_job_asked_for_them(slurm, asked):
    script = (
        "import subprocess; from scaling.execution.schedulers.slurm.allocation import current_allocation\n"
        "from scaling.execution.schedulers.protocol import Step\n"
        "for nodes in (1, 2):\n"
        "    srun = current_allocation().starter(Step(nodes))\n"
        "    subprocess.run([*srun.prefix, 'printenv', 'SLURM_GPUS_ON_NODE'], env=srun.environment)"
    )
    salloc = ["salloc", "-N2", *asked.split(), sys.executable, "-c", script]
    assert subprocess.check_output(salloc, text=True, timeout=120).split() == ["8"] * 3


@pytest.mark.slow
def test_by_hand_a_fault_on_the_second_node_costs_one_launch(slurm):
    workload = custom("sleeper", fault="raise,kill,hang,none", pids="pids")
    sbatch = ["sbatch", "--wait", "--nodes=2", "--gpus-per-node=1", "--output=log", REPOSITORY / "launch/study.sbatch"]
    overrides = ["-m", "gpus=2", "timeout_s=6", *QUICK, *workload, "mlflow.enabled=true"]
    done = subprocess.run([*sbatch, *overrides], env=os.environ | {"SCALING_PYTHON": sys.executable}, timeout=600)
    assert done.returncode == 1
    assert statuses() == [(2, "failed"), (2, "failed"), (2, "timeout"), (2, "ok")]
    log = Path("log").read_text()
    for reason in (
        "rank 1 on node2: ValueError: the real cause",
        "rank 1 on node2 was killed",
        "rank 1 is in loss (factories.py",
    ):
        assert reason in log
    assert "For MLflow, run on a login node" in log and not Path("outputs/mlflow.db").exists()
    assert ranks_alive() == []


@pytest.mark.slow
def test_without_slurm_a_second_node_is_started_by_hand(sandbox):
    # As on many Debian hosts, each node's own name resolves to 127.0.1.1 there.
    def on(node, *arguments):
        hosts = Path(f"hosts-{node}")
        hosts.write_text(re.sub(f".* {node}", f"127.0.1.1 {node}", Path(sandbox.folder, "hosts").read_text()))
        return sandbox.on(
            node, "unshare", "-m", "sh", "-c", f'mount --bind {hosts} /etc/hosts && exec "$@"', "sh", *arguments
        )

    run = command(
        "run", "gpus=2", "cluster=manual", "cluster.gpus_per_node=1", "startup_timeout_s=120", *QUICK, *custom("gated")
    )
    with subprocess.Popen(on("node1", *run), stderr=subprocess.PIPE, text=True) as first:
        printed = next(line for line in first.stderr if line.startswith("Start node 1 with: "))
        subprocess.run(on("node2", "sh", "-c", printed.removeprefix("Start node 1 with: ")), check=True, timeout=200)
        first.communicate(timeout=200)
    assert first.returncode == 0
    assert json.loads(Path("seen-2-1.json").read_text())["host"] == "node2"


@pytest.mark.slow
def test_a_script_that_is_a_module_is_submitted_across_two_nodes(slurm):
    Path("my_package").mkdir()
    shutil.copy(REPOSITORY / "tests" / "scripts" / "plain.py", "my_package/train.py")
    where = ["cluster=slurm", "cluster.wait=true", "cluster.gpus_per_node=1"]
    done = cli("run", "gpus=2", *where, "time_cap_s=1", *script("-m my_package.train --batch {batch_size}"))
    assert done.returncode == 0, done.stdout + done.stderr
    (curve,) = summary_of("outputs/default")["curves"]
    assert curve["label"].startswith("my_package.train")
    assert [(point["nodes"], point["samples_per_step"]) for point in curve["points"]] == [(2, 16)]
