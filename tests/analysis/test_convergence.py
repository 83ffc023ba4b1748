"""The work at each batch size, and plans by time to the target."""

import csv
import math
import random
import statistics
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from scaling.analysis.convergence.build import of_runs
from scaling.importers.convergence import TrainingRun, read_runs
from tests.support import add_curve

BATCHES = [16, 32, 64, 128, 256, 512]


def on_the_law(critical=100, floor=1000):
    return [TrainingRun(batch, floor * (1 + batch / critical), True) for batch in BATCHES]


def law_of(works):
    return of_runs([TrainingRun(batch, work, True) for batch, work in works.items()], "samples", "")[1]


def width(estimate):
    value, (low, high) = estimate
    return (high - low) / value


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


def test_the_manuals_example_can_be_worked_out_by_hand():
    law = law_of({32: 100, 64: 115, 128: 130, 256: 190})
    assert law.critical_batch == pytest.approx(229, abs=1)
    assert law.work(192)[0] == pytest.approx(160)
    assert law.work(512)[1] == pytest.approx((228, 369), abs=1)
    assert law.work(512)[0] == pytest.approx(190 * (229 + 512) / (229 + 256), rel=0.002)


def test_work_that_falls_is_not_predicted_to_fall_further():
    assert law_of({16: 100, 32: 95, 64: 92}).work(1024)[0] == pytest.approx(92)


def test_work_is_not_predicted_to_grow_faster_than_the_batch():
    assert law_of({16: 100, 32: 250, 64: 700}).work(128)[0] == pytest.approx(1400)


def test_an_erratic_series_earns_a_wider_interval_than_a_clean_one():
    clean = {batch: 100 + batch for batch in BATCHES}
    erratic = clean | {64: 1.3 * clean[64], 256: 0.8 * clean[256]}
    assert width(law_of(erratic).work(1024)) > 3 * width(law_of(clean).work(1024))


def test_an_interval_widens_with_the_distance_but_never_has_rising_work_fall():
    law = law_of({16: 100, 32: 101, 64: 104})
    assert width(law.work(64)) < width(law.work(128)) < width(law.work(4096))
    assert law.work(128)[1][0] == law.work(64)[1][0]
    assert law.ratio(128, 64)[1][0] == 1
    assert law.ratio(64, 128)[1][1] == 1
    assert law.ratio(100, 100) == (1, (1, 1))


def test_about_nine_in_ten_intervals_hold_on_series_that_drift():
    generator = random.Random(0)
    inside = 0
    for _ in range(200):
        offset = 0.0
        works = {}
        for batch in BATCHES:
            offset += generator.gauss(0, 0.1)
            works[batch] = (100 + batch) * math.exp(offset)
        truth = works.pop(512)
        low, high = law_of(works).work(512)[1]
        inside += low <= truth <= high
    assert 170 <= inside <= 196


def test_a_size_that_was_given_up_early_is_not_taken_for_an_outlier():
    found, law = of_runs([*on_the_law(), TrainingRun(90, 10, False)], "samples", "")
    assert 90 in [level.batch for level in law.levels]
    assert law.work(90)[0] == pytest.approx(1900)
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
    errors = []
    inside = 0
    for path in (shared / "convergence").glob("mlperf-*.csv"):
        runs, unit = read_runs(path)
        largest = max(run.batch for run in runs)
        truth = statistics.fmean(run.work for run in runs if run.batch == largest)
        _, law = of_runs([run for run in runs if run.batch < largest], unit, path.name)
        work, (low, high) = law.work(largest)
        errors.append(abs(work / truth - 1))
        inside += low <= truth <= high
    assert inside >= 6
    assert statistics.fmean(errors) < 0.05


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
