"""Forecasts from tables: on made-up clusters whose answers are known, and on real ones."""

import math
import statistics
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from scaling.analysis.forecast import law
from tests import clusters

STEPS_S = {1: 1.0, 2: 1.02, 4: 1.05, 8: 2.0, 16: 2.1}  # on nodes of 4


def table(header, row, counts=STEPS_S):
    Path("table.csv").write_text("\n".join([header, *(row(gpus, STEPS_S[gpus]) for gpus in counts)]))
    return "table.csv"


def test_the_law_holds_on_real_clusters_that_it_was_not_calibrated_on(shared):
    steps = clusters.cases(shared, "steps")
    assert clusters.calibrate(steps) == law.CALIBRATED
    fits = clusters.calibrations(steps, "Its cluster")
    cases = clusters.cases(shared, "steps and sync_s")
    score = clusters.score(case.result(fits[case.cluster, case.model]) for case in cases)
    assert score.cases > 800 and score.error <= 0.15 and score.held >= 0.8 and score.width <= 0.65


def test_the_law_predicts_the_largest_count_of_smooth_tables(plan, shared):
    errors = [abs(test.error) for test in clusters.smooth_tables(shared) if test.held]
    assert len(errors) == 8 and statistics.fmean(errors) <= 0.06 and max(errors) <= 0.2
    lambda_table = plan(shared / "tables" / "lambda_h100_bert_base_superlinear.csv")
    assert [finding["code"] for finding in lambda_table["findings"]] == ["superlinear"]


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
    assert predicted["nodes"] == 4 and predicted["samples_per_s"] == pytest.approx(32 * 16 / (1.05 + 0.95 * 4 / 3))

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


def test_only_the_wait_for_the_all_reduce_grows_across_nodes(plan):
    name = table("gpus,batch_size,step_s,sync_s", lambda n, s: f"{n},32,{s},{0.3 * (n > 4)}", [1, 2, 4, 8])
    (predicted,) = plan(name, "--gpus=64", "--gpus-per-node=4")["predictions"]
    assert predicted["step_s"] == pytest.approx(1.7 + 0.3 * 6 / 3)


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
    st.lists(st.tuples(st.floats(0.6, 20), st.none() | st.floats(0, 0.99)), min_size=1, max_size=5),
    st.sampled_from([1, 2, 8]),
    st.integers(1, 4096),
    st.sampled_from([None, 1, 4, 8]),
    st.booleans(),
)
def test_the_law_stays_inside_its_interval_and_never_expects_a_gain(costs, baseline, factor, per_node, strong):
    counts = [baseline << power for power in range(len(costs) + 1)]
    seen = [
        law.Seen(n, cost, None, wait and wait * cost) for n, (cost, wait) in zip(counts, [(1, 0), *costs], strict=True)
    ]
    found = law.cost(seen, gpus := baseline * factor, per_node, strong)
    assert (found is None) == (per_node is not None and counts[-1] <= per_node < gpus)
    if found:
        assert 0 < found.least <= found.likely * (1 + 1e-9) and found.likely <= found.most * (1 + 1e-9) < math.inf
        assert gpus <= counts[-1] or found.likely >= 1
