"""Forecasts from tables: on made-up clusters whose answers are known, and on real ones."""

import math
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from scaling.analysis.forecast import law, margins
from tests import clusters

STEPS_S = {1: 1.0, 2: 1.02, 4: 1.05, 8: 2.0, 16: 2.1}  # on nodes of 4


def table(header, row, counts=STEPS_S):
    Path("table.csv").write_text("\n".join([header, *(row(gpus, STEPS_S[gpus]) for gpus in counts)]))
    return "table.csv"


def rates(costs):
    """Write a table with those costs by count."""
    Path("costs.csv").write_text("\n".join(["gpus,samples_per_s", *(f"{n},{100 * n / c}" for n, c in costs.items())]))
    return "costs.csv"


def series(costs, gpus_per_node=8, scaling="weak"):
    return law.Series([law.Observation(gpus, cost) for gpus, cost in costs.items()], gpus_per_node, scaling)


def test_the_law_holds_on_sources_that_it_was_not_calibrated_on(shared):
    everything = clusters.all_cases(shared)
    assert clusters.calibrate(everything) == margins.CALIBRATED
    calibrations = clusters.calibrations_without_each_source(everything)
    overall = clusters.score(clusters.predictable(everything), calibrations)
    assert overall.cases > 1000 and overall.held >= 0.85

    largest = [case for case in clusters.published_series(shared) if case.is_largest]
    weak = clusters.score([case for case in largest if case.curve.scaling == "weak"], calibrations)
    strong = clusters.score([case for case in largest if case.curve.scaling == "strong"], calibrations)
    smooth = clusters.score([case for case in clusters.smooth_tables(shared) if case.is_largest], calibrations)
    steps = clusters.score(clusters.predictable(clusters.step_times(shared, all_batch_sizes=True)), calibrations)
    assert weak.mean_error <= 0.03 and weak.median_width < 0.2
    assert strong.mean_error <= 0.1 and smooth.mean_error <= 0.05 and steps.median_error <= 0.13


def test_a_superlinear_table_draws_a_warning(plan, shared):
    found = plan(shared / "tables" / "lambda_h100_bert_base_superlinear.csv")
    assert [finding["code"] for finding in found["findings"]] == ["superlinear"]


def test_the_manuals_example_can_be_worked_out_by_hand():
    slope = math.sqrt((0.1 / 2) * 0.06)
    assert law.extrapolate(series({8: 1.0, 16: 1.04, 32: 1.1}), 128) == pytest.approx(1.1 + 2 * slope)


@pytest.mark.parametrize("power", [1, 1.4, 2])
def test_strong_scaling_follows_its_power(plan, power):
    def cost(gpus):
        return 1 + 0.02 * ((gpus / 8) ** power - 1)

    table = rates({gpus: cost(gpus) for gpus in (8, 16, 32, 64)})
    for flags in (["--scaling=strong"], []):
        (predicted,) = plan(table, "--gpus=256", "--gpus-per-node=8", *flags)["predictions"]
        assert predicted["efficiency"] == pytest.approx(1 / cost(256))


def test_a_cliff_at_the_second_node_is_paid_once(plan):
    table = rates({8: 1, 16: 25, 32: 25})
    (predicted,) = plan(table, "--gpus=64", "--gpus-per-node=8", "--column=samples_per_s=samples_per_s")["predictions"]
    assert predicted["speedup"] == pytest.approx(0.32)


def test_a_falling_curve_does_not_recover(plan):
    costs = {4: 1, 8: 0.96, 16: 1, 32: 1.04, 64: 1.08, 128: 1.15, 256: 1.3, 512: 1.41}
    found = plan(rates(costs), "--gpus=576,640", "--gpus-per-node=4")
    assert 1 / 1.41 > found["predictions"][0]["efficiency"] > found["predictions"][1]["efficiency"]
    assert found["recommendation"]["gpus"] == 256


def test_other_batch_sizes_do_not_make_a_falling_curve_recover(plan):
    added_s = {10: (0, 0.01, 0.02), 12: (0, 0.01, 0.3), 14: (0, 0.01, 0.02)}
    rows = [f"{2**i},{batch},{1 + s}" for batch, by_count in added_s.items() for i, s in enumerate(by_count)]
    Path("sizes.csv").write_text("\n".join(["gpus,batch_size,step_s", *rows]))
    (predicted,) = plan("sizes.csv", "--gpus=8", "--gpus-per-node=8", "--batch-size=12")["predictions"]
    assert predicted["efficiency"] <= 1 / 1.3 + 1e-9


def test_no_prediction_is_recommended_past_a_count_that_misses_the_floor(plan):
    found = plan(rates({8: 1, 16: 1.05, 32: 1.4, 64: 1.1}), "--gpus=128", "--gpus-per-node=8")
    assert found["options"][-1]["efficiency"] > 0.75
    assert found["options"][-1]["misses"] == ["efficiency floor at a smaller count"]
    assert found["recommendation"]["gpus"] == 64


def test_a_clean_series_earns_a_narrow_interval_and_an_erratic_one_a_wide_one():
    clean = margins.cost_range(series({8: 1, 16: 1.02, 32: 1.04, 64: 1.06, 128: 1.08}), 256)
    erratic = margins.cost_range(series({8: 1, 16: 1.15, 32: 1.02, 64: 1.3, 128: 1.08}), 256)
    assert clean.high / clean.low < 1.15 and erratic.high / erratic.low > 1.8


@pytest.mark.parametrize(("cost", "passes"), [(1.01, False), (0.9, True)])
def test_an_interval_passes_the_ideal_only_if_the_series_did(plan, cost, passes):
    (predicted,) = plan(rates({8: 1, 16: cost, 32: cost}), "--gpus=64", "--gpus-per-node=8")["predictions"]
    assert (predicted["speedup_interval"][1] > 8 + 1e-9) == passes


@pytest.mark.parametrize(
    ("header", "row", "flags"),
    [
        ("gpus,nodes,img/s", lambda n, s: f"{n},{math.ceil(n / 4)},{32 * n / s}", []),
        ("gpus,GPUs per node,Batch size,ms/step", lambda n, s: f"{n},4,32,{1000 * s}", []),
        ("gpus,global batch,step_s", lambda n, s: f"{n},{32 * n},{s}", ["--gpus-per-node=4"]),
        ("nodes,gpus_per_node,img/s", lambda n, s: f"{math.ceil(n / 4)},{min(n, 4)},{32 * n / s}", []),
    ],
)
def test_the_jump_at_the_second_node_is_not_a_trend(plan, header, row, flags):
    (predicted,) = plan(table(header, row, [1, 2, 4, 8]), "--gpus=16", *flags)["predictions"]
    assert predicted["nodes"] == 4 and predicted["samples_per_s"] == pytest.approx(32 * 16 / 2.0)

    found = plan(table(header, row, [1, 2, 4]), "--gpus=16", "--gpus-per-node=4")
    assert found["predictions"][0]["speedup"] is None and found["next_launch"]["gpus"] == 8


def test_an_unknown_layout_is_stated_and_widens_the_interval(plan):
    rates = "gpus,samples_per_s", lambda n, s: f"{n},{n / s}"
    found = plan(table(*rates, [1, 2, 4]), "--gpus=8")
    low, high = found["predictions"][0]["speedup_interval"]
    assert low < 8 / 2.0 < high and any("taken to share one node" in note for note in found["notes"])
    assert plan("table.csv", "--gpus=8", "--gpus-per-node=8")["predictions"][0]["speedup_interval"][0] > 1.25 * low

    found = plan(table(*rates, [1, 2, 4, 8]), "--gpus=16")
    assert found["predictions"][0]["speedup"] == pytest.approx(16 / 2.1, rel=0.15)
    assert any("nodes of 4 were assumed" in note for note in found["notes"])


def test_the_self_test_knows_the_nodes_too(plan):
    rates = "gpus,samples_per_s", lambda n, s: f"{n},{n / s}"
    test = plan(table(*rates), "--gpus-per-node=4")["self_test"]
    assert test["gpus"] == 16 and test["held"] and abs(test["error"]) < 0.1
    assert plan(table(*rates, [1, 2, 4, 8]), "--gpus-per-node=4")["self_test"]["gpus"] == 4


@pytest.mark.parametrize(("column", "tolerance"), [("batch_size", 0.001), ("ignored", 0.1)])
def test_a_shrinking_batch_hides_ever_less_of_the_network(plan, column, tolerance):
    rows = [
        f"{n},{1024 // n if column == 'batch_size' else 0},{1 / (1 / n + 0.01 * (n > 4))}" for n in (1, 4, 8, 16, 32)
    ]
    Path("strong.csv").write_text("\n".join([f"gpus,{column},samples_per_s", *rows]))
    (predicted,) = plan("strong.csv", "--gpus=64", "--gpus-per-node=4")["predictions"]
    assert predicted["speedup"] == pytest.approx(1 / (1 / 64 + 0.01), rel=tolerance)


def test_other_batch_sizes_show_the_network_and_the_sizes_between_them(plan, call):
    rows = [
        f"{n},{batch},{0.1 + batch / 100 + 0.5 * (n > 4)}"
        for batch, counts in ((10, (1, 4, 8)), (20, (1, 4, 8)), (40, (1, 4)))
        for n in counts
    ]
    Path("sizes.csv").write_text("\n".join(["gpus,batch_size,step_s", *rows]))
    for batch in (40, 30):
        (predicted,) = plan("sizes.csv", "--gpus=8", "--gpus-per-node=4", f"--batch-size={batch}")["predictions"]
        assert predicted["samples_per_s"] == pytest.approx(8 * batch / (0.6 + batch / 100))
        assert predicted["basis"] == "law"
    assert "outside the table's, 10 to 40" in call("plan", "sizes.csv", "--batch-size=80").stderr


@pytest.mark.parametrize(("last", "speedup"), [(120, 1.2), (1100, 16)])
def test_within_a_node_neither_a_recovery_nor_a_superlinear_gain_is_predicted(plan, last, speedup):
    Path("odd.csv").write_text(f"gpus,samples_per_s\n1,100\n2,150\n4,160\n8,{last}\n")
    assert plan("odd.csv", "--gpus-per-node=16")["predictions"][0]["speedup"] == pytest.approx(speedup)


@given(
    st.lists(st.floats(0.6, 20), min_size=1, max_size=5),
    st.sampled_from([1, 2, 8]),
    st.integers(1, 4096),
    st.sampled_from([None, 1, 4, 8]),
    st.sampled_from([None, "weak", "strong"]),
)
def test_the_law_stays_inside_its_interval_and_never_falls(costs, baseline, factor, per_node, scaling):
    known = series({baseline << power: cost for power, cost in enumerate([1.0, *costs])}, per_node, scaling)
    gpus = baseline * factor
    found = margins.cost_range(known, gpus)
    assert 0 < found.low <= found.likely * (1 + 1e-9) and found.likely <= found.high * (1 + 1e-9) < math.inf
    if gpus > known.last.gpus:
        assert known.last.cost <= found.likely <= law.extrapolate(known, 2 * gpus)
