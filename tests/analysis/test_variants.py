"""Variants side by side, their labels and units, and the request that is made of them."""

import csv
import json
import shutil
import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from scaling.config.amounts import read_amount, read_margin
from scaling.record.result import ScriptFacts
from scaling.record.spec import DdpSpec, ModelSpec
from tests.support import add_launch, summarized, summary_of

# The slower one scales better, and by its trend would be the faster on 16 nodes.
RATES = {"plain": (1000, 1900, 3500, 6400), "sharded": (900, 1780, 3400, 6380)}


@pytest.fixture
def table():
    rows = [f"{name},{2**power},4,{1000 * rate}" for name, its in RATES.items() for power, rate in enumerate(its)]
    Path("lm.csv").write_text("\n".join(["label,nodes,gpus_per_node,tokens/s", *rows]))
    return "lm.csv"


def add_script(arguments, rate, shape=(128,), counts=(1, 2), per_sample=None, parameters=1234, **changes):
    args = {"command": f"lm.py --data /corpora/c4 --lr 3e-4 {arguments}", "batch_dim": 0, "check_batch": True}
    model = ModelSpec("lm", "/lm.py:__main__", args, per_sample or {})
    script = ScriptFacts("fp32", 10, 1, True, 1, 0, False, strategy="ddp", sample_shape=list(shape))
    for noise in (0.99, 1, 1.01):
        for gpus in counts:
            seen = {
                "facts": {"script": script, "parameters": parameters},
                "window": {"work": {"tokens": 40 * shape[0]}},
            }
            add_launch("study", gpus, rate * gpus**0.9 * noise, model=model, data=None, **seen, **changes)


def test_a_label_is_the_users_or_else_what_differs(plan):
    for arguments in ("", "--compile --opt adam", "--compile --opt=lion"):
        add_script(arguments, 100)
    add_script("--opt sgd", 100, label="plain SGD")
    labels = [curve.label for curve in summarized().curves]
    assert labels == ["default", "compile, opt adam", "compile, opt=lion", "plain SGD"]
    assert plan("study", f"--curve={summarized().curves[1].full_label}")["label"] == labels[1]


def test_one_label_names_earlier_launches_too_and_two_keep_them_apart():
    add_launch("study", 1, 100)
    add_launch("study", 2, 190, label="before")
    assert [(curve.label, len(curve.points)) for curve in summarized().curves] == [("before", 2)]
    add_launch("study", 2, 150, label="after")
    add_launch("study", 2, 150, label="after", ddp=DdpSpec(compression="fp16"))
    assert len({curve.label for curve in summarized().curves}) == 4


def test_the_fastest_variant_is_named_only_among_the_same_work_and_beyond_the_noise(call, plan):
    add_script("--a", 100)
    add_script("--b", 130)
    add_script("--c", 130.1, counts=[2])
    add_script("--short", 900, shape=(16,))
    add_script("--small", 900, parameters=5, counts=[1])
    done = call("summarize", "study", "--no-mlflow")
    found = summary_of("study")["fastest"]
    assert [(one["gpus"], one["label"], one["is_clear"]) for one in found] == [(1, "b", True), (2, "c", False)]
    assert "“c” and “b” cannot be told apart" in done.stdout and "Samples/s" not in done.stdout
    rows = list(csv.DictReader(Path("study/summary.csv").read_text().splitlines()))
    assert (rows[0]["parameters"], float(rows[1]["tokens_per_s_per_gpu"])) == ("1234", pytest.approx(11_943, rel=1e-3))
    assert rows[0]["model.command"].endswith("--a") and "precision" not in rows[0]

    compared = json.loads(call("compare", "study", "--json").stdout)
    assert [len({row["workload"] for row in compared["rows"]}), compared["rows"][0]["tokens_per_s"]] == [
        3,
        pytest.approx(12_800, rel=1e-3),
    ]


def test_the_last_stated_tokens_and_flops_hold_for_the_whole_curve():
    add_script("", 100, counts=[1])
    add_script("", 100, counts=[2], per_sample={"tokens": 50, "flops": 2e9}, peak_flops_per_s=1e12)
    (curve,) = summarized().curves
    assert (curve.points[0].tokens_per_s, curve.points[0].mfu) == pytest.approx((5000, 0.2), rel=1e-3)
    add_script("", 100, counts=[2], per_sample={"tokens": 0})
    assert summarized().curves[0].unit == "samples"


def test_the_plan_takes_the_faster_variant_and_not_the_one_that_scales_better(plan, table):
    found = plan(table)
    assert found["recommendation"]["label"] == found["label"] == "plain"
    assert {option["label"] for option in found["options"]} == set(RATES)
    # On 8 nodes, the slower one keeps 89% of its own baseline, but neither keeps 85% of the better one.
    advice = plan(table, "--min-efficiency=0.86")["recommendation"]
    assert (advice["label"], advice["gpus"]) == ("plain", 16)


def test_a_plan_passes_over_last_months_code(plan):
    for code, rate in (("old", 200), ("new", 100)):
        for gpus in (1, 2):
            add_launch("study", gpus, rate * gpus, facts={"code_hash": code})
    assert plan("study")["known"][0]["samples_per_s"] == pytest.approx(100)


@pytest.mark.plots
def test_a_request_is_in_whole_nodes_and_stays_in_the_report(plan, call, table):
    found = plan(table, "--tokens=300B", "--runs=5", "--margin=10%", "--gpus=6,16", "--deadline=24h")
    advice, partial = found["recommendation"], next(one for one in found["options"] if one["gpus"] == 6)
    assert advice["node_hours"] == pytest.approx(4 * 300e9 / 3.5e6 / 3600 * 5 * 1.1)
    assert partial["node_hours"] == pytest.approx(2 * partial["wall_s"] / 3600 * 5.5)
    assert (
        "4 nodes \u00d7 23.810 h \u00d7 5 runs \u00d7 1.1 for a margin of 10% = at least 523.8 node-hours"
        in advice["request"]
    )

    Path(table).write_text(Path(table).read_text().replace("3500000", "3600000"))
    assert "Tokens/s" in call("summarize", table).stdout
    folder = Path("outputs/lm-summary")
    for name in ("report.html", "application.md", "application.tex"):
        text = (folder / name).read_text()
        assert "We request at least 509.3 node-hours" in text and "Time to solution" in text and "Samples/s" not in text
    assert Image.open(folder / "throughput.png").info["dpi"] == pytest.approx((300, 300), abs=0.01)


@pytest.mark.plots
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_application_compiles_with_strong_and_weak_curves_and_any_label(plan):
    environment = {"memory_bytes": 2**22}
    add_script("", 100, label=r"[a] 50% of $x_1$ & \input{y} ~^<|> #é", environment=environment)
    add_script("", 90, global_batch_size=20, environment=environment)
    plan("study", "--tokens=1B", "--margin=10%")
    text = Path("study/application.md").read_text()
    for expected in ("weak scaling", "strong scaling", "1.05 MB of 4.19 MB (25%)", "DistributedDataParallel", "fp32"):
        assert expected in text
    Path("study/tables.tex").write_text(r"\documentclass{article}\begin{document}\input{summary}\end{document}")
    for name in ("application", "tables"):
        done = subprocess.run(["pdflatex", "-interaction=nonstopmode", name], cwd="study", capture_output=True)
        assert done.returncode == 0, done.stdout[-2000:]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--runs=5"], "needs the work"),
        (["--tokens=300X"], "such as 300B"),
        (["--tokens=1B", "--margin=10"], "Write 10% or 0.1"),
        (["--tokens=1B", "--samples=5"], "cannot go together"),
    ],
)
def test_a_wrong_request_gets_the_way_out_and_writes_nothing(call, table, flags, message):
    done = call("plan", table, *flags)
    assert done.returncode == 2 and message in done.stderr and not Path("outputs").exists()


@given(st.integers(1, 999), st.sampled_from(["", "k", "M", "B", "b", " G", "T"]))
def test_amounts(number, suffix):
    power = {"": 0, "K": 3, "M": 6, "B": 9, "G": 9, "T": 12}[suffix.strip().upper()]
    assert read_amount(f"{number}{suffix}") == number * 10**power
    assert (read_margin(f"{number}%"), read_margin("0"), read_margin("0.25")) == (number / 100, 0, 0.25)


def test_two_noisy_variants_do_not_stand_in_for_each_other(plan):
    # One GPU takes 10 hours. Two take 5.6 in either variant, but miss the deadline at the slow end of each interval.
    for label, accumulation in (("first", 1), ("second", 2)):
        for noise in (0.7, 1.4, 1.0):
            add_launch("study", 1, 100, label=label, accumulation=accumulation)
            add_launch("study", 2, 180 * noise, label=label, accumulation=accumulation)
    advice = plan("study", "--samples=3.6M", "--deadline=11h", "--runs=1", "--gpus=2")["recommendation"]
    assert (advice["gpus"], advice["withheld"]) == (None, True)
