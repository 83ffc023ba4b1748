import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from scaling.analysis.imported import summarize_table
from scaling.errors import UsageError
from scaling.report.exports import as_csv, as_json
from scaling.study.table import read_table


def summarize(content):
    Path("table.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return summarize_table(read_table(Path("table.csv")))


def test_the_paddle_table_gives_its_published_speedups(call, shared):
    done = call("summarize", shared / "tables" / "paddle_ds2_k40m.csv", "--json")
    (curve,) = json.loads(done.stdout)["curves"]
    assert [point["speedup"] for point in curve["points"]] == pytest.approx([1, 1.97, 3.74, 6.21, 10.70], abs=0.01)
    assert {(point["samples_per_s"], point["speedup_ci"]) for point in curve["points"]} == {(None, None)}
    assert "imported table" in curve["notes"]
    assert Path("outputs/paddle_ds2_k40m-summary/speedup.png").is_file()
    assert not Path("outputs/mlflow.db").exists()


def test_the_superlinear_table_draws_a_finding(shared):
    (curve,) = summarize_table(read_table(shared / "tables" / "lambda_h100_bert_base_superlinear.csv")).curves
    assert [finding.code for finding in curve.findings] == ["superlinear"]


@given(st.dictionaries(st.integers(1, 1024), st.floats(0.001, 1e6), min_size=1, max_size=8))
def test_the_three_measures_agree_in_any_row_order(rates):
    expected = [rates[gpus] / rates[min(rates)] for gpus in sorted(rates)]
    for measure, value in (("samples_per_s", lambda r: r), ("seconds", lambda r: 9 / r), ("speedup", lambda r: r / 3)):
        summary = summarize(f"gpus,{measure}\n" + "".join(f"{gpus},{value(rate)}\n" for gpus, rate in rates.items()))
        for curve in (*summary.curves, *summarize(as_csv(summary)).curves):  # our own CSV reads back
            assert [point.speedup for point in curve.points] == pytest.approx(expected)


@given(st.one_of(st.binary(max_size=60), st.text('0123456789,.\n-e" x', max_size=40).map("gpus,seconds\n".__add__)))
def test_any_file_gives_a_summary_or_a_message(content):
    try:
        summary = summarize(content)
    except UsageError as error:
        assert "table.csv" in str(error)
    else:
        assert json.loads(as_json(summary))["curves"][0]["points"][0]["speedup"] == 1


def test_repeated_rows_are_repeats_and_labels_are_curves():
    a, b = summarize("label,gpus,seconds\na,1,100\na,1,102\na,2,50\na,2,51\nb,2,10\nb,4,8\n").curves
    assert (a.points[1].launches, a.points[1].speedup) == (2, pytest.approx(2))
    assert a.points[1].speedup_ci[0] < 2 < a.points[1].speedup_ci[1]
    assert (b.label, b.baseline_gpus, b.points[1].efficiency) == ("b", 2, 0.625)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("gpus,seconds\n", "no rows"),
        ("n,t\n1,2\n", "line 1: the header is"),
        ("gpus,seconds\n1,10\n2,0\n", "line 3: seconds is '0'"),
        ("gpus,seconds\n1,nan\n", "line 2: seconds is 'nan'"),
        ("gpus,seconds\n1.5,10\n", "whole number"),
        ("gpus,seconds\n1,3,499\n", "cell with no header"),
        ("model,gpus,seconds\na,1,10\nb,1,20\n", "another 'model'"),
    ],
)
def test_a_table_that_could_be_misread_is_refused(content, message):
    with pytest.raises(UsageError, match=message):
        summarize(content)
