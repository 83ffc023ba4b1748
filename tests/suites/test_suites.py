"""The suites: which cells they have on which hardware, and their tables."""

import csv
import json
from pathlib import Path

import pytest
from mlflow import MlflowClient

from scaling.config.request import read_requests
from scaling.record.machine import Gpu
from scaling.record.spec import ModelSpec
from scaling.suites.cells import Room, expand
from scaling.suites.keys import suite_of
from scaling.suites.stored import save_suite
from tests.support import add_launch, cli

SERVER = Room(gpus=4, cores=64, oldest_gpu=Gpu("Made-up Volta", 7))
LAPTOP = Room(gpus=0, cores=2, no_gpu="there is no GPU")


def expanded(room, *argv):
    requests = read_requests(argv)
    return expand(suite_of(requests), requests[0], room, argv)


def test_the_columns_follow_the_hardware():
    requests, suite = expanded(SERVER, "experiment=dl4j")
    assert [(one.spec.device, one.gpus, one.spec.origin.config["threads"]) for one in requests[:3]] == [
        ("cpu", [1], 64),
        ("cuda", [1], "auto"),
        ("cuda", [4], "auto"),
    ]
    assert [one.spec.training.batch_size for one in requests[::3]] == [64, 64, 64, 32, 32, 32]
    _, suite = expanded(SERVER, "experiment=cloud_cost", "model=mnist_cnn")
    assert [cell.hardware for cell in suite.cells] == ["cpu8", "cpu16", "cpu32", "cpu64", "gpu"]
    _, suite = expanded(LAPTOP, "experiment=cloud_cost", "model=mnist_cnn", "suite.threads=[2,8]")
    assert [cell.absent for cell in suite.cells] == [None, "there are only 2 core(s)", "there is no GPU"]


def test_each_mode_is_a_row_that_changes_one_thing():
    requests, suite = expanded(SERVER, "experiment=convnet", "suite.models=[vgg_a]")
    assert [cell.mode for cell in suite.cells if cell.absent] == ["tf32", "bf16"]
    trained = [one.spec.training for one in requests]
    assert [(one.tune.compile, one.tune.channels_last, one.precision) for one in trained] == [
        (False, False, "fp32"),
        (True, False, "fp32"),
        (False, True, "fp32"),
        (False, False, "fp16"),
    ]


def test_the_command_line_wins_over_the_quick_setting():
    (quick,), _ = expanded(LAPTOP, "experiment=dl4j", "model=vgg16", "suite.quick=true")
    (own,), _ = expanded(LAPTOP, "experiment=dl4j", "model=vgg16", "suite.quick=true", "batch_size=5", "repeats=2")
    assert [(one.spec.training.batch_size, one.repeats) for one in (quick, own)] == [(2, 1), (5, 2)]


def made_up(suite, rates):
    """Two launches for each cell that has a rate, and one that ran out of memory for each other."""
    for cell, rate in zip(suite.cells, rates, strict=True):
        if cell.absent:
            continue
        changes = {"setting": cell.setting, "model": ModelSpec(cell.model, "toy:build", {})}
        changes |= {"threads": int(cell.hardware[3:])} if cell.hardware.startswith("cpu") else {"device": "cuda"}
        for noise in (0.99, 1 / 0.99):
            add_launch("s", cell.gpus, rate and rate * noise, "ok" if rate else "oom", own_s=0.01, **changes)
    save_suite(suite, Path("s"))


def rows_of(call):
    done = call("summarize", "s", "--no-mlflow")
    assert done.returncode == 0, done.stderr
    return [line.split() for line in done.stdout.splitlines()]


@pytest.mark.slow
def test_a_model_that_does_not_fit_is_a_row_that_says_so(call):
    made_up(expanded(SERVER, "experiment=dl4j", "suite.models=[mlp,vgg16]")[1], [100, 1000, 3200, 10, None, None])
    rows = rows_of(call)
    assert ["Samples/s", "100.0", "1,000", "3,200"] in rows
    assert ["Batches/s", "10.00", "100.0", "320.0"] in rows
    assert ["mlp", "Forward", "(ms)", "30.00", "3.000", "3.000"] in rows
    assert ["Samples/s", "10.00", *["out", "of", "memory"] * 2] in rows


def test_a_model_that_is_run_again_keeps_the_others_and_never_its_own_old_figures(call):
    made_up(
        expanded(LAPTOP, "experiment=dl4j", "suite.models=[mlp,lenet]", "study=s", "output_dir=.")[1], [100, 1, 1] * 2
    )
    _, again = expanded(LAPTOP, "experiment=dl4j", "model=lenet", "study=s", "output_dir=.")
    save_suite(again, Path("s"))
    add_launch("s", 1, status="failed", setting=again.cells[3].setting)
    rows = rows_of(call)
    assert ["Samples/s", "100.0", "n/a", "n/a"] in rows and ["Samples/s", "failed", "n/a", "n/a"] in rows


def test_time_and_cost_are_relative_to_the_gpu(call):
    keys = ["model=mnist_mlp", "suite.threads=[8]", "suite.prices={gpu:3.6,cpu8:0.36}"]
    made_up(expanded(SERVER, "experiment=cloud_cost", *keys)[1], [100, 400])
    rows = rows_of(call)
    assert ["mnist_mlp", "Time", "(s)", "10.00", "2.500"] in rows and ["Cost", "ratio", "0.40", "1.00"] in rows
    assert ["mnist_mlp:", "Fastest:", "gpu.", "Cheapest:", "cpu8."] in rows
    for source in ("s", "s/suite.csv"):
        rows = json.loads(call("compare", source, "--reference", "gpu", "--json").stdout)["rows"]
        assert [row["cost_ratio"] for row in rows] == pytest.approx([0.4, 1])


def test_cpu_against_gpu_is_a_ratio_with_its_interval(call):
    made_up(expanded(SERVER, "experiment=cpu_vs_gpu")[1], [100, 400])
    assert ["small_cnn", "1,000", "2", "10.00", "2.500", "4.00", "3.76", "to", "4.25"] in rows_of(call)


@pytest.mark.slow
def test_a_suite_runs_and_leaves_its_table_in_files_and_mlflow(tmp_path):
    done = cli("run", "experiment=dl4j", "suite.models=[lenet]", "suite.quick=true", "suite.threads=1")
    assert done.returncode == 0, done.stderr
    assert "1 GPU: n/a: this machine has no GPU" in done.stdout and "synthetic data" in done.stdout
    cpu, gpu, _ = csv.DictReader(Path("outputs/dl4j/suite.csv").read_text().splitlines())
    assert 0 < float(cpu["total_ms"]) < float(cpu["iteration_ms"]) and (gpu["status"], gpu["total_ms"]) == ("n/a", "")
    assert "| lenet | Forward (ms) |" in Path("outputs/dl4j/suite.md").read_text()
    client = MlflowClient(f"sqlite:///{tmp_path}/outputs/mlflow.db")
    (run,) = client.search_runs([client.get_experiment_by_name("dl4j").experiment_id], "tags.scaling.kind = 'suite'")
    assert run.data.metrics["lenet/cpu1/samples_per_s"] == pytest.approx(float(cpu["samples_per_s"]))
    assert {"suite.md", "suite.csv"} <= {file.path for file in client.list_artifacts(run.info.run_id)}
