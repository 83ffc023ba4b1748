"""Launches and samples that must not count, and the verdicts that must not rest on them."""

import json
from pathlib import Path

import pytest

from scaling.record.result import InputTotals
from tests.support import add_curve, add_launch, change_ranks, summarized

LOADER = InputTotals(0.0, 0, 0, 0.0, 0)
BESIDE_ANOTHER = {"neighbours": ["other/runs/1"]}


@pytest.mark.parametrize(
    ("device", "core_wait_s", "counts"), [("cuda", 0.0, False), ("cpu", 0.2, False), ("cpu", 0.001, True)]
)
def test_a_launch_that_lost_its_devices_to_another_is_left_out(device, core_wait_s, counts):
    add_launch("study", 1, 100, device=device)
    add_launch("study", 1, 50, device=device, window=BESIDE_ANOTHER | {"core_wait_s": core_wait_s})
    summary = summarized()
    assert summary.curves[0].points[0].launches == 1 + counts and summary.curves[0].findings == []
    assert [run.status for run in summary.excluded] == ([] if counts else ["spoilt"])


def test_a_check_does_not_pass_on_what_is_left_of_a_spoilt_study(call):
    for rate in (99, 100, 101):
        add_launch("before", 1, rate, device="cuda")
        add_launch("after", 1, rate, device="cuda", window=BESIDE_ANOTHER if rate != 100 else None)
    done = call("compare", "before", "after", "--fail-below=0.95")
    assert done.returncode == 2 and "Withheld" in done.stdout and "resume=true" in done.stdout


def add_stream(study, digests, loader=LOADER):
    for noise in (0.99, 1.0, 1.01):
        add_launch(study, 1, 80 * noise, own_s=0.12, window={"input": loader})
        files = add_launch(study, 2, 160 * noise, own_s=0.12, window={"input": loader})
        change_ranks(files, *({"window": {"batch_digests": list(its)}} for its in digests))


@pytest.mark.parametrize(
    ("digests", "loader", "speedup", "is_found"),
    [
        (["abc", "abc"], LOADER, 1, True),
        (["abc", "abc"], None, 2, True),
        (["abc", "abd"], LOADER, 2, False),
        (["aaa", "aaa"], LOADER, 2, False),
        (["abab", "abab"], LOADER, 2, False),
        (["", ""], LOADER, 2, False),
    ],
)
def test_a_sample_that_every_rank_trains_on_counts_once_unless_it_is_a_benchmarks(digests, loader, speedup, is_found):
    add_stream("study", digests, loader)
    (curve,) = summarized().curves
    assert curve.points[1].speedup == pytest.approx(speedup)
    assert [finding.code for finding in curve.findings] == ["identical_batches"] * is_found


def test_a_doubt_that_withholds_a_plan_withholds_every_other_verdict(call, plan):
    add_stream("study", ["abc", "abc"])
    planned = plan("study", "--epochs=1")
    assert planned["recommendation"]["withheld"] and planned["predictions"][0]["speedup"] is None
    assert planned["options"][1]["wall_s"] == pytest.approx(planned["options"][0]["wall_s"])

    call("summarize", "study", "--no-mlflow")
    for name in ("application.md", "application.tex", "summary.tex"):
        text = Path("study", name).read_text()
        assert "same batches" in text and "Efficiency" not in text, name
    assert "There is no verdict" in Path("study/report.html").read_text()

    done = call("compare", add_curve("sound"), "study", "--fail-below=0.95", "--json")
    compared = json.loads(done.stdout)
    assert done.returncode == 2 and compared["workloads"][0]["fastest"] is None
    assert len(compared["check"]["withheld"]) == 2 and compared["check"]["dropped"] == []


def test_an_edit_to_any_file_that_was_read_splits_the_curve_and_a_ranks_own_file_does_not():
    add_launch("study", 1, 100, facts={"read_files": {"settings.json": "old", "shard-0.json": "a"}})
    add_launch("study", 2, 190, facts={"read_files": {"settings.json": "old", "shard-1.json": "b"}})
    add_launch("study", 4, 900, facts={"read_files": {"settings.json": "new"}})
    assert [[point.gpus for point in curve.points] for curve in summarized().curves] == [[1, 2], [4]]


def test_frozen_parameters_are_shown_too(call):
    add_launch("study", 1, 100, facts={"parameters": 4000, "frozen_parameters": 7_000_000})
    assert "7,004,000 parameters, of which 4,000 are trained" in call("summarize", "study", "--no-mlflow").stdout
