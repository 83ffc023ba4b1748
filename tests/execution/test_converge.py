"""`converge`, with real launches."""

import json
from pathlib import Path

import pytest
from mlflow import MlflowClient

from tests.support import add_curve, cli, custom


@pytest.mark.plots
@pytest.mark.slow
def test_a_planted_critical_batch_is_recovered_and_planned_with(call):
    keys = ["batch_size=8", "converge.batches=[8,64,512]", "converge.target=0.001", "converge.lr_rule=none"]
    keys = [*custom("noisy_bowl", critical=64), *keys, "gpus=1", "mlflow.enabled=true"]
    done = cli("converge", *keys, "--json")
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout)
    assert found["critical_batch"] == pytest.approx(64, rel=0.15)
    assert [run["global_batch_size"] for run in found["runs"]] == [8, 64, 512]
    assert all(run["samples_to_target"] == run["steps_to_target"] * run["global_batch_size"] for run in found["runs"])

    client = MlflowClient(f"sqlite:///{Path('outputs/mlflow.db').resolve()}")
    runs = client.search_runs([one.experiment_id for one in client.search_experiments()])
    assert sum(len(client.get_metric_history(run.info.run_id, "value")) > 10 for run in runs) == 3
    page = Path("outputs/default/report.html").read_text()
    assert "Critical" in page.title() and "CPU ranks" in page
    assert "mathdefault" not in Path("outputs/default/learning.svg").read_text()

    again = json.loads(cli("converge", *keys, "resume=true", "--json").stdout)
    assert again["runs"] == found["runs"]

    plan = json.loads(call("plan", add_curve("timed"), "--convergence", "outputs/default", "--json").stdout)
    assert plan["known"][-1]["work_ratio"] == pytest.approx((64 + 40) / (64 + 10), rel=0.1)


def test_a_rate_that_diverges_is_reported_and_the_best_counts():
    keys = ["batch_size=64", "converge.batches=[128]", "converge.target=0.01", "converge.lr_search=[1,2,1000]"]
    done = cli("converge", *custom("noisy_bowl"), *keys, "gpus=2", "converge.lr_rule=none", "--json")
    found = json.loads(done.stdout)
    assert [(run["lr_factor"], run["ending"]) for run in found["runs"]] == [(2, "reached")]
    assert [(run["lr_factor"], run["ending"]) for run in found["other_runs"]] == [(1, "reached"), (1000, "diverged")]
    assert found["critical_batch"] is None


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ([], "converge.target="),
        (["converge.target=1", "converge.batches=[0]"], "converge.batches"),
    ],
)
def test_a_wrong_request_is_refused(call, keys, cause):
    done = call("converge", "device=cpu", *keys)
    assert done.returncode == 2 and cause in done.stderr


@pytest.mark.slow
def test_it_runs_as_a_job(slurm):
    keys = ["batch_size=64", "converge.batches=[64]", "converge.target=0.1", "converge.lr_rule=none", "gpus=1"]
    done = cli("converge", *custom("noisy_bowl"), *keys, "cluster=slurm", "cluster.wait=true", "--json")
    assert done.returncode == 0, done.stderr
    assert [run["ending"] for run in json.loads(done.stdout)["runs"]] == ["reached"]
