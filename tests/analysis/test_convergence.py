"""The work at each batch size, and plans by time to the target."""

import csv
import statistics
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from scaling.analysis.convergence.build import of_runs
from scaling.importers.convergence import TrainingRun, read_runs
from tests.published_runs import hidden_largest
from tests.support import add_curve

BATCHES = [16, 32, 64, 128, 256, 512]


def on_the_law(critical=100, floor=1000):
    return [TrainingRun(batch, floor * (1 + batch / critical), True) for batch in BATCHES]


def table(text):
    Path("runs.csv").write_text(text)
    return Path("runs.csv")


@given(st.floats(20, 1000), st.floats(1, 1e9))
def test_runs_on_the_law_give_it_back(critical, floor):
    found, law = of_runs(on_the_law(critical, floor), "samples", "")
    assert found.critical_batch == pytest.approx(critical, rel=0.02)
    ratio, (low, high) = law.ratio(2048, 16)
    assert low < ratio < high and ratio == pytest.approx((critical + 2048) / (critical + 16), rel=0.02)


@pytest.mark.parametrize(
    "other",
    [TrainingRun(90, 50_000, True), TrainingRun(4, 3000, True), TrainingRun(1024, 5000, False)],
    ids=["wild", "small", "given up"],
)
def test_a_run_off_the_law_is_named_and_does_not_bend_it(other):
    found, _ = of_runs([*on_the_law(), other], "samples", "")
    assert found.critical_batch == pytest.approx(100, rel=0.05)
    assert len(found.notes) == 1


def test_a_run_that_never_arrived_is_a_lower_bound():
    _, law = of_runs([*on_the_law(10_000), TrainingRun(1024, 5000, False)], "samples", "")
    assert law.work(1024)[0] >= 4999


def test_flat_runs_leave_the_critical_batch_open():
    found, _ = of_runs([TrainingRun(batch, 1000, True) for batch in BATCHES], "samples", "")
    assert found.critical_batch is None and found.critical_batch_interval is None


def test_a_table_may_give_steps_and_runs_that_were_given_up():
    runs, unit = read_runs(table("Global batch size;Steps to target\n10;100\n20;nan\n40;> 50\n"))
    assert (runs, unit) == (
        [TrainingRun(10, 1000, True), TrainingRun(20, None, False), TrainingRun(40, 2000, False)],
        "samples",
    )


def test_the_plan_divides_each_speedup_by_the_work(plan):
    runs = table("global_batch_size,epochs_to_target\n10,11\n20,12\n40,14\n80,18\n")
    row = plan(add_curve("study"), "--convergence", runs)["known"][-1]
    assert (row["global_batch_size"], row["work_ratio"]) == (40, pytest.approx(14 / 11, rel=0.01))
    assert row["speedup_to_target"] == pytest.approx(3.2 * 11 / 14, rel=0.01)


def test_a_count_outside_the_trained_range_is_never_recommended(plan):
    runs = table("global_batch_size,epochs_to_target\n10,10\n20,10\n")
    made = plan(add_curve("study"), "--convergence", runs, "--gpus", "4")
    assert made["recommendation"]["gpus"] == 2
    assert [option["misses"] for option in made["options"]] == [[], [], ["trained range"]]


def test_a_baseline_below_the_trained_range_leaves_the_other_counts(plan):
    runs = table("global_batch_size,epochs_to_target\n20,10\n40,10\n80,10\n")
    made = plan(add_curve("study"), "--convergence", runs, "--gpus", "4")
    assert made["recommendation"]["gpus"] == 4
    assert any("at a global batch of 10, and add that run to runs.csv" in note for note in made["notes"])


def test_a_size_that_never_arrived_is_not_recommended_between_two_that_did(plan):
    runs = table("global_batch_size,epochs_to_target\n10,10\n20,10\n40,> 10\n80,10\n")
    assert plan(add_curve("study"), "--convergence", runs, "--gpus", "4")["recommendation"]["gpus"] == 2


def test_the_answer_names_the_batch_to_train_at_and_rests_on_no_other(plan):
    runs = table("global_batch_size,epochs_to_target\n10,10\n20,10\n")
    made = plan(add_curve("study"), "--convergence", runs, "--gpus", "4")
    assert "at a global batch of 40, and add that run" in made["recommendation"]["message"]
    assert made["stops_paying"].startswith("More GPUs still pay at 2 ")


@pytest.mark.parametrize("sizes", [(2, 4), (100, 200)])
def test_no_count_is_recommended_if_all_lie_outside_the_trained_range(plan, sizes):
    runs = table("global_batch_size,epochs_to_target\n" + "".join(f"{size},10\n" for size in sizes))
    advice = plan(add_curve("study"), "--convergence", runs, "--gpus", "4")["recommendation"]
    assert advice["gpus"] is None and advice["withheld"]
    assert "at a global batch of 40, and add that run" in advice["message"]


def test_mlperfs_largest_batches_lie_in_their_intervals(shared):
    _, held, widths = zip(*map(hidden_largest, (shared / "convergence").glob("mlperf-*.csv")), strict=True)
    assert sum(held) >= 6 and statistics.fmean(widths) < 0.6


def test_polluxs_throughput_overstates_its_progress(shared, plan):
    with (shared / "clusters" / "step-times.csv").open() as file:
        rows = [
            row
            for row in csv.DictReader(file)
            if (row["cluster"], row["workload"], row["batch_size"]) == ("t4", "deepspeech2", "40")
        ]
    lines = [f"{row['gpus']},{row['nodes']},40,{row['step_s']}" for row in rows if int(row["gpus"]) <= 16]
    Path("t4.csv").write_text("\n".join(["gpus,nodes,batch_size,step_s", *lines]))
    row = plan("t4.csv", "--convergence", shared / "convergence" / "pollux-deepspeech2.csv")["known"][-1]
    assert (row["speedup"], row["speedup_to_target"]) == (pytest.approx(12.1, abs=0.1), pytest.approx(5.0, abs=0.5))
