"""`scaling.plan`, on published tables and on made-up studies whose answers can be worked out by hand."""

import contextlib
import json
import statistics
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from scaling.analysis.curves.speedup import speedup_points
from scaling.analysis.forecast import law
from scaling.config.amounts import read_bandwidth, read_duration
from scaling.errors import UsageError
from scaling.record.result import GpuReadings
from tests.support import REPOSITORY, add_curve, add_launch, summarized


@pytest.fixture
def plan(call):
    def plan(*arguments):
        done = call("plan", *arguments, "--json")
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    return plan


@pytest.fixture
def table():
    Path("table.csv").write_text("gpus,seconds\n1,3600\n2,1890\n4,1035\n8,607.5\n")  # Amdahl's law, with 5% serial
    return "table.csv"


def test_the_law_predicts_the_largest_count_of_published_tables(plan, shared, capsys):
    names = [
        path for path in sorted((shared / "tables").glob("*.csv")) if not path.name.startswith(("cloud", "lambda"))
    ]
    tests = [plan(path)["self_test"] for path in names]
    errors, held = [abs(test["error"]) for test in tests], sum(test["held"] for test in tests)
    width = statistics.fmean(
        (t["speedup_interval"][1] - t["speedup_interval"][0]) / t["predicted_speedup"] for t in tests
    )
    with capsys.disabled():
        print(f"Mean error {statistics.fmean(errors):.1%}, worst {max(errors):.1%}; {held} held, {width:.1%} wide")
    assert len(tests) == 8 and statistics.fmean(errors) <= 0.06 and max(errors) <= 0.2
    assert held >= 7 and width <= 0.3
    lambda_table = plan(shared / "tables" / "lambda_h100_bert_base_superlinear.csv")
    assert [finding["code"] for finding in lambda_table["findings"]] == ["superlinear"]


def test_the_self_test_does_not_see_the_count_that_it_hides(plan, table):
    before = plan(table)
    assert before["serial_fraction"] == pytest.approx(0.05)
    Path(table).write_text(Path(table).read_text().replace("607.5", "900"))
    after = plan(table)["self_test"]
    assert after["predicted_speedup"] == before["self_test"]["predicted_speedup"]
    assert before["self_test"]["held"] and not after["held"]


@given(st.lists(st.floats(0.05, 1.5), min_size=1, max_size=5), st.sampled_from([1, 2, 8]), st.integers(1, 4096))
def test_the_law_stays_inside_its_interval_and_never_expects_a_gain(efficiencies, baseline, factor):
    rates = {baseline * 2**power: [2**power * share] for power, share in enumerate([1.0, *efficiencies])}
    least, likely, most = law.efficiency(speedup_points(rates), baseline * factor)
    assert 0 < least <= likely * (1 + 1e-9) and likely <= most * (1 + 1e-9)
    if baseline * factor >= max(rates):
        assert likely <= efficiencies[-1] * (1 + 1e-9)


@pytest.mark.parametrize(
    ("limits", "gpus"),
    [
        ([], 4),
        (["--min-efficiency=90%"], 2),
        (["--deadline=3h"], 4),
        (["--deadline=02:00:00", "--min-efficiency=0.7"], 8),
        (["--budget=24", "--price=2"], 4),
        (["--gpu-hours=10.6"], 2),
        (["--deadline=3h", "--budget=21", "--price=2"], None),
    ],
)
def test_the_recommendation_keeps_every_limit(plan, table, limits, gpus):
    advice = plan(table, "--epochs=10", *limits)["recommendation"]
    assert advice["gpus"] == gpus
    if gpus is None:
        assert advice["message"].startswith("Nothing fits")
    else:
        assert advice["wall_s"] == pytest.approx(36_000 * (0.05 + 0.95 / gpus))
        assert advice["gpu_hours"] == pytest.approx(advice["wall_s"] * gpus / 3600)
        assert advice["cost"] == (pytest.approx(2 * advice["gpu_hours"]) if "--price=2" in limits else None)


def one_gpu(**changes):
    """A step of 1 s for 10 samples. 50 MB of gradients are ready 0.3 s before backward ends, and 50 MB at its end."""
    add_launch("study", 1, 10, own_s=1.0, device="cuda", gpus_per_node=4, **changes)


@pytest.mark.parametrize(
    ("flags", "step_s", "samples"),
    [
        (["--gpus=2", "--bandwidth=1GB/s"], 1.05, 20),  # the first half is hidden
        (["--gpus=2", "--bandwidth=800Mbit"], 1.7, 20),
        (["--gpus=8", "--bandwidth=800Mbit"], 1 + 1.75 - 0.3, 80),
        (["--gpus=2", "--bandwidth=800Mbit", "--compression=fp16"], 1.25, 20),
        (["--gpus=2", "--bandwidth=800Mbit", "--compression=powersgd"], 1.0016, 20),
        (["--gpus=2", "--bandwidth=800Mbit", "--batch-size=20"], 1.9 + 0.5, 40),
    ],
)
def test_what_ifs_from_one_gpu(plan, flags, step_s, samples):
    one_gpu()
    (predicted,) = plan("study", *flags)["predictions"]
    assert (predicted["step_s"], predicted["samples_per_s"]) == pytest.approx((step_s, samples / step_s))
    assert predicted["speedup_interval"][0] < predicted["speedup"] < predicted["speedup_interval"][1]


def test_under_strong_scaling_the_optimizer_does_not_shrink(plan):
    one_gpu(global_batch_size=10)
    five, three = reversed(
        plan("study", "--gpus=3,5", "--bandwidth=1000GB/s", "--local-bandwidth=1000GB/s")["predictions"]
    )
    assert five["step_s"] == pytest.approx(0.1 + 0.9 / 5, rel=1e-3)
    assert three["speedup"] is None and "shared equally" in three["reason"]


def test_a_second_node_needs_a_bandwidth_that_was_measured_or_stated(plan, call):
    one_gpu()
    add_launch("study", 2, 20 / 1.005, own_s=1.0, link=1e10, device="cuda", gpus_per_node=4)
    within, across = plan("study")["predictions"]
    assert within["step_s"] == pytest.approx(1.0075, rel=1e-3)
    assert (across["gpus"], across["nodes"], across["samples_per_s"]) == (8, 2, None)
    assert "--bandwidth" in call("plan", "study").stdout

    add_launch("link", 8, 50, own_s=0.1, link=1e8, device="cuda", nodes=2, ranks_per_node=[4, 4])
    for flag in ("--link=link", "--bandwidth=100MB/s"):
        same, across = plan("study", flag)["predictions"]
        assert (same, across["step_s"]) == (within, pytest.approx(2.45, rel=1e-3))


def test_energy_is_given_where_it_was_measured(plan):
    one_gpu(window={"gpu": GpuReadings(1440.0, [])})  # 36 J a sample
    advice = plan("study", "--audio-hours=1750")["recommendation"]  # a million clips of 6.3 s
    assert (advice["wall_s"], advice["energy_kwh"]) == pytest.approx((100_000, 10))


def test_a_study_from_the_first_release_is_planned_by_the_law(plan):
    found = plan(REPOSITORY / "tests" / "stored" / "v1")
    assert {one["basis"] for one in found["predictions"]} == {"law"}
    assert any("more epochs" in note for note in found["notes"])


def test_a_plan_has_every_warning_of_its_summary(plan):
    add_curve("study", warmup=0, environment={"cores": 1}, window={"loss_scale_fell": True}, exclusive=False)
    add_launch("study", 8, status="oom")
    (curve,), planned = summarized().curves, plan("study")
    assert len(curve.notes) > 6 and set(curve.notes) < set(planned["notes"])
    assert any("1 launch(es) did not finish" in note for note in planned["notes"])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--gpus=0"], "whole number"),
        (["--deadline=12"], "Give its unit"),
        (["--deadline=1h"], "needs the work"),
        (["--epochs=1", "--budget=5"], "needs --price"),
        (["--epochs=nan"], "plain number"),
        (["--samples=5"], "use --epochs"),
        (["--min-efficiency=80"], "0.8 or 80%"),
        (["--bandwidth=10gb"], "Give its unit"),
        (["--bandwidth=10Gbit"], "needs the phases"),
        (["--epochs=1", "--samples=5"], "cannot go together"),
        (["--curve=other"], "fits 0 curves"),
    ],
)
def test_a_wrong_request_gets_the_way_out(call, table, flags, message):
    done = call("plan", table, *flags)
    assert (done.returncode, done.stdout) == (2, "") and message in done.stderr


def test_units():
    assert [read_bandwidth(text) for text in ("200mbit", "1 Gbit/s", "8Gb/s", "12.5GB/s")] == [25e6, 125e6, 1e9, 12.5e9]
    assert [read_duration(text) for text in ("90min", "1.5 hours", "1:30:00", "1-00:00:00")] == [5400] * 3 + [86_400]


@given(st.text("0123456789.e-+: hmsdGbitB/", max_size=12))
def test_any_text_is_a_positive_amount_or_refused(text):
    for read in (read_bandwidth, read_duration):
        with contextlib.suppress(UsageError):
            assert 0 < read(text) < float("inf")


def test_the_error_in_modelling_a_slow_link_does_not_outlive_the_link(plan):
    one_gpu()
    add_launch("study", 2, 20 / 10.2, own_s=1.0, link=1e7, device="cuda", gpus_per_node=4)  # modelled: 10.7 s
    (predicted,) = plan("study", "--gpus=2", "--bandwidth=1000GB/s")["predictions"]
    assert predicted["step_s"] == pytest.approx(1, rel=0.01)
    # Nor does a fast network mend the link inside the nodes.
    assert plan("study", "--gpus=8", "--bandwidth=1000GB/s")["predictions"][0]["step_s"] > 10


@pytest.mark.parametrize(("last", "speedup"), [(120, 1.2), (1100, 16)])
def test_neither_a_recovery_nor_a_superlinear_gain_is_predicted(plan, last, speedup):
    Path("odd.csv").write_text(f"gpus,samples_per_s\n1,100\n2,150\n4,160\n8,{last}\n")
    assert plan("odd.csv", "--gpus-per-node=4")["predictions"][0]["speedup"] == pytest.approx(speedup)
