"""`scaling.plan`, on published tables and on made-up studies whose answers can be worked out by hand."""

import shlex
from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from scaling.config.amounts import read_bandwidth, read_duration
from scaling.errors import UsageError
from scaling.record.model_kinds import SCRIPT_FUNCTION
from scaling.record.result import GpuReadings, Traffic, Transfer
from scaling.record.spec import ModelSpec
from tests.support import REPOSITORY, add_curve, add_launch, summarized


@pytest.fixture
def table():
    Path("table.csv").write_text("gpus,seconds\n1,3600\n2,1890\n4,1035\n8,607.5\n")  # Amdahl's law, with 5% serial
    return "table.csv"


def test_the_self_test_does_not_see_the_count_that_it_hides(plan, table):
    before = plan(table, "--gpus-per-node=8")
    assert before["serial_fraction"] == pytest.approx(0.05)
    Path(table).write_text(Path(table).read_text().replace("607.5", "900"))
    after = plan(table, "--gpus-per-node=8")["self_test"]
    assert after["predicted_speedup"] == before["self_test"]["predicted_speedup"]
    assert before["self_test"]["held"] and not after["held"]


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


@pytest.mark.parametrize(
    ("machine", "flags", "largest"),
    [
        ({"cores": 4}, [], 4),
        ({"cores": 2}, [], 4),  # What was measured stands.
        ({"cores": 8}, [], 8),
        ({"cores": 16, "threads": 2}, [], 8),
        ({"cores": 4}, ["--gpus-per-node=16"], 16),
        ({"cores": 4}, ["--local-bandwidth=100GB/s"], 16),
    ],
)
def test_cpu_ranks_are_predicted_only_as_far_as_they_have_cores(plan, machine, flags, largest):
    for gpus in (1, 2, 4):
        add_launch("study", gpus, 9.9 * gpus, own_s=1.0, environment=machine)
    found = plan("study", *flags)
    assert found["recommendation"]["gpus"] == largest
    for count in found["predictions"]:
        if count["gpus"] > largest:
            assert count["speedup"] is None and f"no cores for more than {largest} CPU ranks" in count["reason"]


def test_energy_is_given_where_it_was_measured(plan):
    one_gpu(window={"gpu": GpuReadings(1440.0, [])})  # 36 J a sample
    (option,) = plan("study", "--audio-hours=1750")["options"]  # a million clips of 6.3 s
    assert (option["wall_s"], option["energy_kwh"]) == pytest.approx((100_000, 10))


def test_a_study_from_the_first_release_is_planned_by_the_law(plan):
    found = plan(REPOSITORY / "tests" / "stored" / "v1", "--gpus-per-node=16")  # Its own machine had 2 cores.
    assert {one["basis"] for one in found["predictions"]} == {"law"}
    assert any("more epochs" in note for note in found["notes"])


def test_a_plan_has_every_warning_of_its_summary(plan):
    add_curve("study", warmup=0, environment={"cores": 1}, window={"loss_scale_fell": True}, exclusive=False)
    add_launch("study", 8, status="oom")
    (curve,), planned = summarized().curves, plan("study")
    assert len(curve.notes) > 6 and set(curve.notes) < set(planned["notes"])
    assert any("1 launch was left out" in note for note in planned["notes"])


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


UNITS = [
    *((read_bandwidth, unit, worth) for unit, worth in {"Mbit": 125e3, "Gb/s": 125e6, "GB/s": 1e9, "kB": 1e3}.items()),
    *((read_duration, unit, worth) for unit, worth in {"s": 1, "min": 60, "hours": 3600, "d": 86_400}.items()),
]


@given(st.sampled_from(UNITS), st.floats(0.001, 1e6), st.sampled_from(["{:f}", "{:f} ", "{:e}", " {:g}"]))
def test_any_number_with_a_unit_is_read(case, number, form):
    read, unit, worth = case
    typed = form.format(number)
    assert read(typed + unit) == pytest.approx(float(typed) * worth)


@given(st.sampled_from(UNITS), st.sampled_from(["", "0", "0.0", "-1", "1e", "1.2.3", "1e400", "1,5", "nan", "1 2"]))
def test_a_unit_without_a_positive_number_is_refused(case, number):
    read, unit, _ = case
    with pytest.raises(UsageError, match="Give its unit"):
        read(number + unit)


@given(st.sampled_from(UNITS), st.text("0123456789.e-+: hmsdGbitB/", max_size=3), st.integers(0, 6))
@example(UNITS[0], "", 0)
def test_a_typing_error_gives_a_positive_amount_or_a_refusal(case, inserted, position):
    read, unit, worth = case
    clean = f"12.5{unit}"
    try:
        amount = read(clean[:position] + inserted + clean[position:])
    except UsageError:
        assert inserted
    else:
        assert 0 < amount < float("inf")
        assert inserted or amount == 12.5 * worth


def test_the_error_in_modelling_a_slow_link_does_not_outlive_the_link(plan):
    one_gpu()
    add_launch("study", 2, 20 / 10.2, own_s=1.0, link=1e7, device="cuda", gpus_per_node=4)  # modelled: 10.7 s
    (predicted,) = plan("study", "--gpus=2", "--bandwidth=1000GB/s")["predictions"]
    assert predicted["step_s"] == pytest.approx(1, rel=0.01)
    # Nor does a fast network mend the link inside the nodes.
    assert plan("study", "--gpus=8", "--bandwidth=1000GB/s")["predictions"][0]["step_s"] > 10


def test_a_scripts_own_exchanges_and_compression_are_in_its_forecast(plan):
    one_gpu(diagnosis={"exchanges": 4, "compression": "fp16"})
    found = plan("study", "--gpus=2", "--bandwidth=800Mbit")
    assert found["predictions"][0]["step_s"] == pytest.approx(1 + 4 * 0.25)
    assert any("4 times a step" in note for note in found["notes"])


def test_what_ranks_lose_to_each_other_stops_growing_once_the_node_is_full(plan):
    one_gpu()
    add_launch("study", 4, 40 / 1.5, own_s=1.5, device="cuda", gpus_per_node=4)
    predictions = plan("study", "--gpus=8,64", "--bandwidth=1000GB/s")["predictions"]
    assert [one["step_s"] for one in predictions] == pytest.approx([1.5, 1.5], rel=0.01)


def test_two_counts_of_a_study_are_enough_for_a_self_test(plan):
    one_gpu()
    add_launch("study", 2, 20 / 1.7, own_s=1.0, link=1e8, device="cuda", gpus_per_node=4)
    test = plan("study")["self_test"]
    assert (test["gpus"], test["used_its_link"], test["error"]) == (2, True, pytest.approx(0, abs=0.001))


def test_a_table_that_may_be_misread_gets_no_recommendation_until_that_is_settled(plan, call):
    Path("each.csv").write_text("gpus,samples_per_s,speedup\n1,500,1\n2,480,1.92\n4,450,3.6\n")
    advice = plan("each.csv")["recommendation"]
    assert (advice["gpus"], advice["withheld"], len(advice["doubts"])) == (None, True, 2)
    assert "Ask for" not in (text := call("plan", "each.csv").stdout) and text.count("disagrees") == 1
    for role, gpus in (("samples_per_s_per_gpu", 8), ("samples_per_s", 1)):
        advice = plan("each.csv", "--gpus=8", f"--column=samples_per_s={role}")["recommendation"]
        assert (advice["gpus"], advice["doubts"]) == (gpus, [])


@pytest.mark.parametrize(("floor", "gpus"), [(0.5, 4), (0.8, None)])
def test_a_doubt_withholds_the_recommendation_only_where_it_could_overturn_it(plan, floor, gpus):
    Path("slow-baseline.csv").write_text("gpus,samples_per_s\n1,100\n2,260\n4,360\n")  # 4 GPUs: 90%, or 69% of 2
    advice = plan("slow-baseline.csv", "--gpus=4", f"--min-efficiency={floor}")["recommendation"]
    assert advice["gpus"] == gpus and "above the ideal" in advice["doubts"][0]


def test_noise_that_could_overturn_it_asks_for_more_launches_of_this_very_curve(plan):
    typed = "python -m scaling.run -m gpus=1,2 precision=fp32,bf16 'model.name=a b'"
    for rate in (140, 160, 185):
        add_launch("study", 1, 100, command=typed)
        add_launch("study", 2, rate, command=typed)
    found = plan("study", "--gpus=2")
    assert found["recommendation"]["withheld"]
    assert shlex.split(found["next_launch"]["command"])[3:] == [
        *("-m", "precision=fp32", "model.name=a b", "gpus=[1,2]", "repeats=6", "resume=true")
    ]
    assert plan("study", "--gpus=2", "--min-efficiency=0.3")["recommendation"]["gpus"] == 2


def test_the_next_launch_quotes_a_swept_value_that_hydra_would_refuse_bare(plan):
    typed = """python -m scaling.run -m gpus=1,2 model.command="'été.py',b.py" """
    model = ModelSpec("script", f"a:{SCRIPT_FUNCTION}", {"command": "été.py"})
    for rate in (140, 160, 185):
        add_launch("study", 1, 100, command=typed, model=model)
        add_launch("study", 2, rate, command=typed, model=model)
    assert "model.command='été.py'" in shlex.split(plan("study", "--gpus=2")["next_launch"]["command"])


def test_the_next_launch_is_the_cheapest_that_tells_more(plan, table):
    assert plan(table, "--gpus=64", "--gpus-per-node=4", "--min-efficiency=0.55")["next_launch"]["gpus"] == 16
    assert plan(table, "--epochs=10", "--deadline=3h")["next_launch"] is None  # 4 GPUs, whatever 16 may do
    one_gpu(command="python -m scaling.run gpus=1 cluster=slurm cluster.partition=a100 batch_size=10")
    command = plan("study", "--gpus=32")["next_launch"]["command"]
    assert (
        command == "python -m scaling.run cluster=slurm cluster.partition=a100 model=link gpus=8 repeats=1 study=link"
    )


def test_gathers_within_a_node_whose_link_is_unknown_are_not_predicted(plan):
    transfers = [Transfer("all_gather", "forward", [10**8], "node", True)]
    transfers += [Transfer("all_reduce", "backward", [10**8], "nodes", False)]
    add_launch("study", 1, 100, own_s=0.1, diagnosis={"buckets": [], "traffic": Traffic(transfers, "node")})
    flags = ["--gpus=16", "--gpus-per-node=8", "--bandwidth=100Gbit"]
    without, given = (plan("study", *flags, *more) for more in ([], ["--local-bandwidth=100Gbit"]))
    assert without["predictions"][0]["speedup"] is None and "--local-bandwidth" in without["predictions"][0]["reason"]
    assert 1 < given["predictions"][0]["speedup"] < 16
