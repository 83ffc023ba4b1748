"""The summary of made-up studies, whose right figures are known."""

import csv
import dataclasses
import json
import os
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest
from mlflow import MlflowClient

from scaling.analysis.curves.build import summarize_study
from scaling.analysis.curves.mfu import known_peak
from scaling.record.jobs import load_study
from scaling.record.model_kinds import SCRIPT_FUNCTION
from scaling.record.result import InputTotals, ScriptFacts, StepMarks
from scaling.record.spec import ModelSpec, PublishedCurve
from scaling.report import plots
from tests.support import SPEC, add_curve, add_launch, summarized, summary_of


def test_the_json_has_the_right_figures_under_the_fixed_names(call):
    done = call("summarize", add_curve("study"), "--json", "--no-mlflow")
    summary = json.loads(done.stdout)
    assert summary == summary_of("study")
    (curve,) = summary["curves"]
    assert (curve["label"], curve["device"], curve["parameters"]) == ("toy, weak, fp32", "cpu", 1234)
    assert (curve["baseline_gpus"], curve["data"]["utterances"], curve["data"]["audio_s"]) == (1, 1000, 6500)
    assert {"CPU ranks", "synthetic data"} < set(curve["notes"])
    assert curve["findings"] == summary["excluded"] == []
    point = curve["points"][2]
    expected = {
        **{"gpus": 4, "nodes": 1, "launches": 3, "samples_per_s": 320, "step_s": 40 / 320, "speedup": 3.2},
        **{"efficiency": 0.8, "audio_s_per_s": 320 * 6.3, "padding_share": 0.1, "epoch_s": 1000 / 320},
    }
    assert {name: point[name] for name in expected} == pytest.approx(expected, rel=1e-4)
    assert point["speedup_ci"] == pytest.approx([3.128, 3.273], abs=0.001)
    assert point["lost"] == dict.fromkeys(["input", "compute", "straggler", "communication", "other"])


@pytest.mark.plots
def test_every_output_says_cpu_ranks_and_synthetic(call):
    done = call("summarize", add_curve("study"), "--no-mlflow", "--out", "out")
    names = ["summary.json", "summary.csv", "summary.md", *(f"{name}.svg" for name in plots.NAMES)]
    for text in (done.stdout, *(Path("out", name).read_text() for name in names)):
        assert "CPU ranks" in text and "synthetic data" in text and "GPUs" not in text
    assert "3.13 to 3.27" in done.stdout
    assert f"Plot: {Path('out/speedup.png').absolute()}\n\nThe answer (CPU ranks; synthetic data)\n" in done.stdout
    for name in plots.NAMES:
        assert Path("out", f"{name}.png").read_bytes().startswith(b"\x89PNG")
        assert ElementTree.parse(f"out/{name}.svg").getroot().tag.endswith("svg")


def test_the_plots_draw_the_summarys_figures():
    study = add_curve("study", published=PublishedCurve("Theirs", "a paper", [1, 4], [10.0, 4.0]))
    summary = summarize_study(load_study(study))
    axes = plots.draw(summary, "speedup").axes[0]
    lines = {line.get_label().strip(): list(line.get_ydata()) for line in axes.lines}
    assert lines["Ideal"] == [1, 4]
    assert lines["toy, weak, fp32 (CPU ranks, synthetic data)"] == pytest.approx([1, 1.9, 3.2])
    assert lines["Theirs (published figures)"] == pytest.approx([1, 2.5])
    assert axes.collections[-1].get_segments()[0][:, 1] == pytest.approx(summary.curves[0].points[2].speedup_ci)
    assert [text.get_text() for text in plots.draw(summary, "epoch_time").axes[0].texts] == ["10.0", "5.26", "3.13"]
    assert [curve.kind for curve in summary.curves] == ["measured"]


@pytest.mark.parametrize(
    ("change", "field"),
    [
        ({"model": ModelSpec("other", "toy:build", {})}, "model"),
        ({"model": ModelSpec("toy", "toy:build", {"width": 9}), "facts": {"parameters": 9}}, "model.width"),
        ({"facts": {"code_hash": "edited"}}, "code_hash"),
        ({"data": dataclasses.replace(SPEC.training.data, fingerprint="other")}, "data.fingerprint"),
        ({"batch_size": 20, "micro_batch": 20}, "batch_size"),
        ({"global_batch_size": 20}, "global_batch_size"),
        ({"precision": "bf16"}, "precision"),
        ({"threads": 2}, "threads"),
        ({"loader_workers": 0}, "loader_workers"),
        ({"ddp": dataclasses.replace(SPEC.training.ddp, compression="fp16")}, "ddp.compression"),
        ({"environment": {"variables": {"NCCL_P2P_DISABLE": "1"}}}, "NCCL_P2P_DISABLE"),
        ({"environment": {"device_name": "Other CPU"}}, "device_name"),
        ({"environment": {"driver": "999"}}, "driver"),
        ({"environment": {"versions": {"torch": "2.7.0"}}}, "torch"),
    ],
)
def test_other_work_makes_another_curve_and_the_field_is_named(change, field):
    add_launch("study", 1, 100)
    add_launch("study", 2, 190, **change)
    first, second = summarized().curves
    assert first.label != second.label
    assert f"since it differs in {field} (" in second.notes[-1]
    assert second.notes[-1].count(" against ") == 1


def test_steps_warm_up_seed_host_and_logging_do_not_split_a_curve():
    add_launch("study", 1, 100)
    elsewhere = {"host": "other", "variables": {"NCCL_DEBUG": "INFO", "SLURM_JOB_ID": "7"}}
    add_launch("study", 8, 700, steps=9, warmup=5, seed=3, environment=elsewhere)
    (curve,) = summarized().curves
    assert (curve.points[1].speedup, curve.points[1].speedup_ci) == (pytest.approx(7), None)


@pytest.mark.parametrize(
    ("change", "note"),
    [
        ({"environment": {"cores": 1}}, "more ranks than cores from 2 CPU ranks on"),
        ({"window": {"input": InputTotals(0.2, 0, 2)}}, "up to 50% of the timed batches were loaded beforehand"),
        ({"window": {"input": InputTotals(0.2, 3, 0)}}, "restarted up to 3 times"),
        ({"window": {"loss_scale_fell": True}}, "skipped the optimizer"),
        ({"warmup": 0}, "start-up costs fell into the timed steps"),
        ({"precision": "bf16", "facts": {"dtypes": {"LSTM": "float16"}}}, "LSTM ran in float16"),
        ({"micro_batch": 5}, "held 5 samples on average, not the 10 asked for"),
        ({"facts": {"samples_per_epoch": 16}}, "made 10.0 passes"),
    ],
)
def test_caveats_appear_when_they_apply(change, note):
    assert note in " ".join(summarized(add_curve("study", **change)).curves[0].notes)
    assert note not in " ".join(summarized(add_curve("plain")).curves[0].notes)


def test_only_whole_launches_enter_a_curve_and_the_rest_are_listed():
    good = add_launch("study", 1, 100)
    for status in ("failed", "oom", "timeout", "interrupted", "running"):
        add_launch("study", 2, status=status)
    lost = add_launch("study", 2, status="running")
    lost.spec.write_text(json.dumps(json.loads(lost.spec.read_text()) | {"created_unix_s": 1}))
    os.truncate(add_launch("study", 2, 190).result, 200)
    newer = add_launch("study", 2, 190).result
    newer.write_text(json.dumps(json.loads(newer.read_text()) | {"format_version": 99}))
    partial = add_launch("study", 2, 190).result
    partial.write_text(json.dumps((fields := json.loads(partial.read_text())) | {"ranks": fields["ranks"][:1]}))
    shutil.copytree(good.folder, f"{good.folder} copy")

    summary = summarized()
    assert [(point.gpus, point.launches) for point in summary.curves[0].points] == [(1, 1)]
    statuses = sorted(run.status for run in summary.excluded)
    assert statuses == ["failed", "interrupted", "lost", "oom", "running", "timeout", *["unreadable"] * 4]
    assert any("upgrade scaling" in run.reason for run in summary.excluded)


def test_a_users_text_stays_text(call):
    name = "=1+1 [red]<b>$x_{$|"
    done = call("summarize", add_curve("study", model=ModelSpec(name, "toy:build", {})), "--no-mlflow")
    assert name in done.stdout
    assert next(csv.DictReader(Path("study/summary.csv").read_text().splitlines()))["label"].startswith(f"'{name}")
    assert r"=1+1 \[red\]\<b\>\$x\_{\$\|" in Path("study/summary.md").read_text()


def test_several_sources_are_drawn_together_and_never_pooled(call):
    Path("theirs.csv").write_text("gpus,speedup\n1,1\n64,50\n")
    done = call("summarize", add_curve("a"), add_curve("b"), "theirs.csv", "--json", "--no-mlflow")
    curves = json.loads(done.stdout)["curves"]
    assert [curve["label"] for curve in curves] == ["a: toy, weak, fp32", "b: toy, weak, fp32", "theirs"]
    assert [curve["points"][0]["launches"] for curve in curves] == [3, 3, 1]


def test_a_study_with_no_finished_launch_still_says_what_happened(call):
    add_launch("study", 1, status="oom")
    done = call("summarize", "study", "--no-mlflow")
    assert "made-up reason for oom" in done.stdout and "no plot" in done.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nowhere"], "does not exist"),
        (["outputs"], "Studies in it: outputs/one"),
        (["summary.csv", "--out", "."], "would overwrite summary.csv"),
        (["outputs/one", "--out", "summary.csv"], "--out DIR"),
    ],
)
def test_a_wrong_source_or_target_says_why(call, arguments, message):
    add_launch("outputs/one", 1, 100)
    Path("summary.csv").write_text("gpus,seconds\n1,2\n")
    done = call("summarize", *arguments)
    assert done.returncode == 2 and message in done.stderr
    assert Path("summary.csv").read_text() == "gpus,seconds\n1,2\n"


def test_one_count_spread_over_nodes_in_two_ways_is_a_finding():
    add_launch("study", 8, 700)
    add_launch("study", 8, 500, nodes=2, ranks_per_node=[4, 4])
    (finding,) = summarized().curves[0].findings
    assert finding.code == "mixed_layouts" and "4+4 and 8" in finding.message


@pytest.mark.parametrize(("second_rate", "codes"), [(94, ["baselines_differ"]), (99.5, [])])
def test_jobs_whose_baselines_disagree_are_a_finding(second_rate, codes):
    for noise in (0.99, 1, 1.01):
        add_launch("study", 1, 100 * noise, slurm_job_id="1")
        add_launch("study", 1, second_rate * noise, slurm_job_id="2")
    assert [finding.code for finding in summarized().curves[0].findings] == codes


@pytest.mark.parametrize(
    ("name", "changes", "expected"),
    [
        ("NVIDIA H100 80GB HBM3", {"precision": "bf16"}, 100 / 989.4),
        ("NVIDIA A100-SXM4-40GB", {"precision": "tf32"}, 100 / 156),
        ("NVIDIA A100-SXM4-40GB MIG 3g.20gb", {}, None),
        ("Made-up GPU", {}, None),
        ("Made-up GPU", {"peak_flops_per_s": 400e12}, 0.25),
    ],
)
def test_mfu_needs_a_peak_that_is_known(call, name, changes, expected):
    # 80 samples at 80 a second: each of the two ranks does 100 TFLOP in that second.
    add_launch("study", 2, 80, environment={"device_name": name}, window={"work": {"flops": 100e12}}, **changes)
    printed = call("summarize", "study", "--no-mlflow").stdout
    assert summary_of("study")["curves"][0]["points"][0]["mfu"] == pytest.approx(expected)
    assert ("MFU" in printed) == (expected is not None)


def test_an_mfu_above_100_percent_is_withheld_at_every_count(call):
    a100 = {"device_name": "NVIDIA A100-SXM4-40GB"}  # Its peak in fp32 is 19.5 TFLOP/s.
    add_launch("study", 1, 40, environment=a100, window={"work": {"flops": 23e12}})
    add_launch("study", 2, 40, environment=a100, window={"work": {"flops": 23e12}})
    printed = call("summarize", "study", "--notes").stdout
    assert [point["mfu"] for point in summary_of("study")["curves"][0]["points"]] == [None, None]
    assert "there is no MFU, since it would be above 100%" in printed and "118" not in printed
    store = MlflowClient(f"sqlite:///{Path.cwd()}/mlflow.db")
    runs = store.search_runs([store.get_experiment_by_name("study").experiment_id])
    assert len(runs) == 3 and all(run.data.metrics.get("mfu", 0) <= 1 for run in runs)


def test_convolutions_that_ran_in_tf32_are_held_against_its_peak():
    script = ScriptFacts("fp32", 10, 1, True, 1, 0, False, cudnn_tf32=True)
    model = ModelSpec(
        "resnet", f"train.py:{SCRIPT_FUNCTION}", {"command": "train.py", "batch_dim": 0, "check_batch": True}
    )
    a100 = {"device_name": "NVIDIA A100-SXM4-40GB"}
    add_launch(
        "study", 1, 40, environment=a100, facts={"script": script}, window={"work": {"flops": 23e12}}, model=model
    )
    (curve,) = summarized().curves
    assert curve.points[0].mfu == pytest.approx(23 / 156)
    assert any("ran in TF32" in note for note in curve.notes)


@pytest.mark.parametrize(
    ("device", "marked_input_s", "waited"),
    [("cuda", 0.001, False), ("cuda", 0.1, True), ("cuda", None, False), ("cpu", None, True)],
)
def test_a_wait_for_input_is_judged_in_the_devices_time(device, marked_input_s, waited):
    window = {"input": InputTotals(wait_s=0.9, restarts=2, prefetch_batches=2)}  # of a window of 1 s, in 4 steps
    if marked_input_s:
        window["marks"] = StepMarks([marked_input_s] * 4, [0.25 - marked_input_s] * 4, [0.0] * 4, {}, [])
    add_launch("study", 1, 40, window=window, device=device)
    assert sum("training waited" in note for note in summarized().curves[0].notes) == 2 * waited


def launch_on(drivers, rate):
    """`drivers` is by host, and each host has one rank."""
    files = add_launch("study", len(drivers), rate)
    result = json.loads(files.result.read_text())
    for rank, (host, driver) in zip(result["ranks"], drivers.items(), strict=True):
        rank["environment"] |= {"host": host, "driver": driver}
    files.result.write_text(json.dumps(result))


@pytest.mark.parametrize(
    ("launches", "curves"),
    [
        ([{"a": "550"}, {"a": "550", "b": "560"}], [[1, 2]]),
        ([{"a": "550"}, {"b": "560"}, {"b": "560", "a": "550"}], [[1, 2]]),  # the second job's own baseline
        ([{"a": "550"}, {"b": "560", "c": "560"}], [[1, 2]]),
        ([{"a": "550"}, {"a": "560", "b": "560"}], [[1], [2]]),  # an upgrade
        ([{"a": "550"}, {"a": "550", "b": "550"}, {"c": "560"}, {"c": "560", "d": "560"}], [[1, 2], [1, 2]]),
    ],
)
def test_nodes_with_different_drivers_make_one_curve_and_an_upgrade_two(call, launches, curves):
    for drivers in launches:
        launch_on(drivers, 100 if len(drivers) == 1 else 190)
    found = json.loads(call("summarize", "study", "--json", "--no-mlflow").stdout)["curves"]
    assert [[point["gpus"] for point in curve["points"]] for curve in found] == curves
    assert [finding["code"] for finding in found[0]["findings"]] == ["mixed_drivers"] * (len(curves) == 1)


@pytest.mark.parametrize(
    ("name", "tflops"),
    [("H100 NVL", 835.5), ("H200 NVL", 835.5), ("GH200 480GB", 989.4), ("GH200 144G HBM3e", 989.4), ("B200", 2250)],
)
def test_the_newer_gpus_have_their_dense_peaks(name, tflops):
    assert known_peak(f"NVIDIA {name}", "bf16") == pytest.approx(tflops * 1e12)
    assert known_peak(f"NVIDIA {name} MIG 1g.12gb", "bf16") is None
