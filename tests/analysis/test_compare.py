"""`scaling.compare`, on made-up launches and on tables."""

import csv
import json
from pathlib import Path

import pytest

from scaling.record.result import GpuReadings
from scaling.record.spec import ModelSpec
from tests.support import add_curve, add_launch


def study(name, *rates, gpus=1, **changes):
    for rate in rates:
        add_launch(name, gpus, rate, **changes)
    return name


def compared(call, *arguments):
    done = call("compare", *arguments, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.plots
def test_the_cloud_table_gives_its_published_ratios(call, shared):
    result = compared(call, shared / "tables" / "cloud_cpu_vs_gpu.csv", "--reference", "gpu")
    (row,) = [row for row in result["rows"] if (row["workload"], row["hardware"]) == ("mnist_mlp", "cpu8")]
    assert (round(row["time_ratio"], 2), round(row["cost_ratio"], 2)) == (1.35, 0.12)
    assert [workload["cheapest"] for workload in result["workloads"]] == ["cpu8"] * 7
    assert Path("outputs/cloud_cpu_vs_gpu-comparison/comparison.png").is_file()


def test_machines_are_compared_by_time_energy_and_cost_for_the_same_samples(call):
    study("old", 99, 100, 101, window={"gpu": GpuReadings(400.0, [])})
    study("new", 396, 400, 404, gpus=2, window={"gpu": GpuReadings(100.0, [])}, batch_size=20)
    Path("prices.yaml").write_text("old: 1\nnew: 9\nelsewhere: 5\n")
    result = compared(call, "old", "new", "--prices", "prices.yaml", "--price", "new=3")
    old, new = result["rows"]
    assert (old["seconds"], old["cost"], old["joules"]) == pytest.approx((10, 10 / 3600, 10_000), rel=1e-3)
    assert (new["time_ratio"], new["energy_ratio"], new["cost_ratio"]) == pytest.approx((0.25, 0.25, 2 * 3 * 0.25))
    assert 0.24 < new["time_ratio_ci"][0] < 0.25 < new["time_ratio_ci"][1] < 0.26
    (ranking,) = result["workloads"]
    assert (ranking["fastest"], ranking["fastest_is_clear"], ranking["cheapest"]) == ("new", True, "old")
    assert "new differs from old in batch_size (20 against 10)" in result["notes"]


@pytest.mark.parametrize(
    ("after", "code", "line"),
    [
        ((89, 90, 91), 1, "Below 0.95"),
        ((70, 90, 110), 0, "Neither shown"),
        ((50,), 0, "no interval"),
        ((99, 100, 101), 0, "Not below 0.95"),
    ],
)
def test_the_check_fails_only_when_the_interval_shows_the_drop(call, after, code, line):
    before = study("a/default", 99, 100, 101, environment={"driver": "535"})
    done = call("compare", before, study("b/default", *after, environment={"driver": "550"}), "--fail-below", "0.95")
    assert done.returncode == code and line in done.stdout


def test_each_count_is_checked_against_the_same_count(call):
    add_curve("before")
    study("after", 99, 100, 101)
    study("after", 250, 251, 252, gpus=4)
    done = call("compare", "after", "before", "--reference", "before", "--fail-below", "95%", "--json")
    check = json.loads(done.stdout)["check"]
    assert (done.returncode, len(check["held"]), len(check["dropped"])) == (1, 1, 1)
    assert "after, 4 CPU ranks runs toy at 0.784 times the throughput of before, 4 CPU ranks" in check["dropped"][0]


def test_a_study_that_spans_a_driver_upgrade_is_its_own_before_and_after(call):
    study("nightly", 49, 50, 51, environment={"driver": "525"})
    study("nightly", 99, 100, 101, environment={"driver": "535"})
    study("nightly", 79, 80, 81, environment={"driver": "550"})
    assert call("compare", "nightly", "--fail-below", "0.95").returncode == 1


def test_only_like_is_checked_against_like_and_the_rest_is_named(call):
    for driver, rate in (("535", 200), ("550", 150)):
        study("both", 99, 100, 101, environment={"driver": driver})
        study("both", rate, rate + 1, precision="bf16", environment={"driver": driver})
    study("both", 10, 11, threads=4, environment={"driver": "550"})
    study("before", 99, 100, 101)
    for sources, expected in ((["both"], (1, 1, 1)), (["before", "both"], (0, 2, 3))):
        check = json.loads(call("compare", *sources, "--fail-below", "0.95", "--json").stdout)["check"]
        assert (len(check["dropped"]), len(check["held"]), len(check["unpaired"])) == expected


def test_other_work_is_never_given_a_ratio(call):
    study("a", 100, 101)
    study("wider", 50, 51, model=ModelSpec("toy", "toy:build", {"width": 16}))
    study("halved", 50, 51, batch_size=5)
    Path("seconds.csv").write_text("hardware,seconds\nx,10\n")
    for arguments, message in [
        (["a", "wider"], "nothing to compare (toy, model.width=8; toy, model.width=16)"),
        (["a", "halved", "--fail-below", "0.9"], "no such pair"),
        (["a", "seconds.csv"], "unknown number of samples"),
        (["a", "halved", "--reference", "halfed"], "Did you mean halved?"),
        (["a", "halved", "--price", "a=-1"], "above zero"),
    ]:
        done = call("compare", *arguments)
        assert done.returncode == 2 and message in done.stderr


def test_names_stay_text_in_the_files(call):
    Path("t.csv").write_text("GPU,Time (min),$/hour\n=1+1,2,\n<b>|x,1,3\n")
    result = compared(call, "t.csv")
    assert [(row["seconds"], row["cost_ratio"]) for row in result["rows"]] == [(120, None), (60, None)]
    folder = Path("outputs/t-comparison")
    assert next(csv.DictReader((folder / "comparison.csv").read_text().splitlines()))["hardware"] == "'=1+1"
    assert r"| \<b\>\|x |" in (folder / "comparison.md").read_text()


def test_of_several_tables_each_takes_the_flags_that_name_its_columns(call):
    Path("a.csv").write_text("gpus,zeta\n1,100\n")
    Path("b.csv").write_text("gpus,samples_per_s\n1,200\n")
    assert compared(call, "a.csv", "b.csv", "--column=zeta=samples_per_s")["workloads"][0]["fastest"] == "b"
    for flag in ("--column=eta=samples_per_s", "--skip-lines=2"):
        done = call("compare", "a.csv", "b.csv", "--column=zeta=samples_per_s", flag)
        assert done.returncode == 2 and flag.partition("=")[0] in done.stderr
