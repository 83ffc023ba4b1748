"""`tune`, with real launches."""

import json
import signal
import subprocess
from pathlib import Path

import pytest
from mlflow import MlflowClient

from scaling.config.request import read_requests
from tests.support import cli, command, custom, script, wait_for

KEYS = ["gpus=1", "batch_size=2", "warmup=4", "steps=16", "threads=1"]
SCRIPT = """import sys, time, torch
torch.distributed.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
while True:
    model(torch.randn(8, 4)).square().mean().backward()
    time.sleep(float(sys.argv[2]))
    optimizer.step()
"""


@pytest.mark.slow
def test_a_slow_loader_is_mended_and_an_interrupt_loses_no_trial():
    keys = [*custom("fed", sleep_s=0.04, load_s=0.16), *KEYS, "loader_workers=1", "mlflow.enabled=true", "--json"]
    keys += ["--try", "tune.compile=false"]  # in place of true, which takes a minute
    keys += ["--try", "threads=1"]
    with subprocess.Popen(command("tune", *keys, "--budget=15min"), stderr=subprocess.PIPE, text=True) as first:
        kept = wait_for(lambda: list(Path().glob("outputs/default/trials/*/result.json")), 400)
        first.send_signal(signal.SIGINT)
        assert "Traceback" not in first.communicate()[1]

    done = cli("tune", *keys, "--budget=15min")
    assert done.returncode == 0, done.stderr
    tuned = json.loads(done.stdout)
    assert tuned["trials"][0]["run"] == kept[0].parent.name
    assert any(word.startswith("loader_workers=") for word in tuned["overrides"])
    assert tuned["gain"] > 1.8 and tuned["gain_ci"][0] > 1
    assert tuned["shares_before"]["input"] > tuned["shares_after"]["input"] + 0.3
    proofs = [bool(trial["overrides"]) for trial in tuned["trials"] if trial["phase"] == "proof"]
    assert proofs[:4] == [False, True, True, False]
    assert not list(Path().glob("outputs/default/runs/*"))
    assert any("checkpoint" in note for note in tuned["notes"])  # as a study of these launches would warn
    store = MlflowClient(f"sqlite:///{Path.cwd()}/outputs/mlflow.db")
    runs = store.search_runs([store.get_experiment_by_name("default").experiment_id])
    (parent,) = (run for run in runs if "mlflow.parentRunId" not in run.data.tags)
    assert parent.data.metrics["gain"] == tuned["gain"]
    assert [run.data.tags.get("mlflow.parentRunId") for run in runs].count(parent.info.run_id) >= len(tuned["trials"])
    (request,) = read_requests([f"experiment={tuned['config_file']}"])
    assert request.spec.training.loader_workers > 1 and request.spec.model.args["load_s"] == 0.16


@pytest.mark.slow
def test_a_larger_batch_is_judged_by_time_to_the_target():
    """The step sleeps as long at any batch, so twice the batch is twice the rate. It takes a third more samples."""
    Path("runs.csv").write_text("global_batch_size,samples_to_target\n1,1250\n2,1500\n4,2000\n8,nan\n")
    keys = [*custom("fed", sleep_s=0.2), "gpus=1", "batch_size=2", "warmup=2", "steps=6", "loader_workers=0"]
    keys += ["--try", "tune.compile=false", "--try", "threads=auto"]
    done = cli("tune", *keys, "--allow=batch", "--convergence=runs.csv", "--budget=15min", "--json")
    assert done.returncode == 0, done.stderr
    tuned = json.loads(done.stdout)
    assert tuned["overrides"] == ["batch_size=4"]
    assert tuned["gain"] == pytest.approx(1.5, rel=0.12)
    assert tuned["gain_ci"][1] > 1.05 * tuned["gain"]  # three runs leave the work in doubt
    assert ["batch_size=8"] not in [trial["overrides"] for trial in tuned["trials"]]


def test_a_budget_that_allows_one_launch_claims_nothing(call):
    done = call("tune", *custom("fed"), *KEYS, "cluster=local", "--budget=11s", "--json")
    assert done.returncode == 0, done.stderr
    tuned = json.loads(done.stdout)
    assert [trial["status"] for trial in tuned["trials"]] == ["ok"]
    assert (tuned["overrides"], tuned["gain"], tuned["config_file"]) == ([], 1, None)


@pytest.mark.parametrize(
    ("words", "cause"),
    [(["--allow=speed"], "speed"), (["--budget=soon"], "--budget"), (["--try", "colour=1,2"], "colour")],
)
def test_a_wrong_flag_is_refused(call, words, cause):
    done = call("tune", *custom("fed"), *words)
    assert done.returncode == 2 and cause in done.stderr


@pytest.mark.slow
def test_a_scripts_own_argument_is_tried_in_one_job(slurm):
    Path("train.py").write_text(SCRIPT)
    keys = [*script("train.py --pause 0.2"), "gpus=1", "warmup=2", "steps=6", "cluster=slurm", "cluster.wait=true"]
    done = cli(
        "tune", *keys, "--try", "pause=s3://me:planted@soon,0.05", "--try", "threads=auto", "--budget=10min", "--json"
    )
    assert done.returncode == 0, done.stderr
    tuned = json.loads(done.stdout)
    assert tuned["overrides"] == ["model.command='train.py --pause 0.05'"]
    assert [trial["status"] for trial in tuned["trials"][:3]] == ["ok", "failed", "ok"]
    assert len(list(Path().glob("outputs/default/jobs/*"))) == 1
    assert not [path for path in Path("outputs").rglob("*") if path.is_file() and b"planted" in path.read_bytes()]
