"""Layouts as the curves of one study, and the plans that are made of them."""

from pathlib import Path

import pytest

from scaling.errors import UsageError
from scaling.record.layout import Layout
from scaling.record.result import ScriptFacts
from scaling.record.rules import with_batches
from scaling.record.script import arguments_of
from scaling.record.spec import ModelSpec
from scaling.record.store import load_runs
from tests.support import add_launch, summarized


def add_layout(arguments, gpus, step_rate, **sizes):
    """Store a launch in which each rank sees `step_rate` samples a second, whether they are its own or not."""
    model = ModelSpec("lm", "/lm.py:__main__", {"command": f"lm.py {arguments}", "batch_dim": 0, "check_batch": True})
    script = ScriptFacts("fp32", 10, 1, True, 1, 0, False, strategy="ddp", layout=Layout(**sizes))
    add_launch("study", gpus, gpus * step_rate, model=model, data=None, facts={"script": script})


def test_layouts_are_variants_and_the_plan_chooses_one_with_its_count(plan):
    for gpus, slowdown in ((4, 1.0), (8, 0.99)):
        add_layout("", gpus, 100 * slowdown)
        add_layout("--tp 2", gpus, 260 * slowdown, tp=2)
        add_layout("--tp 4", gpus, 300 * slowdown, tp=4)
    curves = summarized().curves
    assert [curve.label for curve in curves] == ["data parallel", "tp 2", "tp 4"]
    assert [[point.replicas for point in curve.points] for curve in curves] == [[4, 8], [2, 4], [1, 2]]
    assert [curve.points[0].samples_per_s for curve in curves] == pytest.approx([400, 520, 300])

    answer = plan("study", "--gpus=15,16", "--gpus-per-node=16")
    assert (answer["recommendation"]["label"], answer["recommendation"]["gpus"]) == ("tp 2", 16)
    odd, even = answer["predictions"]
    assert odd["speedup"] is None and "no whole replicas of 2" in odd["reason"]
    assert even["basis"] == "law" and even["global_batch_size"] == 8 * curves[1].batch_size


def test_one_command_with_two_layouts_at_a_count_is_two_curves():
    add_layout("", 4, 100, tp=2)
    add_layout("", 4, 100, tp=4)
    assert [curve.label for curve in summarized().curves] == ["tp 2", "tp 4"]


def test_a_layout_that_follows_the_count_is_predicted_only_once_it_has_stopped_changing(plan, call):
    add_layout("", 1, 100)
    add_layout("", 2, 180, tp=2)
    (curve,) = summarized().curves
    assert (curve.label, curve.scaling) == ("lm, strong, fp32, tp 1 to 2", "strong")
    assert curve.points[1].speedup == pytest.approx(1.8)
    (unknown,) = plan("study", "--gpus=4", "--gpus-per-node=8")["predictions"]
    assert unknown["speedup"] is None and "follows the count" in unknown["reason"]
    assert "ranks that divide the model" in call("plan", "study", "--batch-size=20").stderr

    add_layout("", 4, 180, tp=2)
    (known,) = plan("study", "--gpus=8", "--gpus-per-node=8")["predictions"]
    assert known["speedup"] == pytest.approx(7.2)
    assert known["step_s"] == pytest.approx(known["global_batch_size"] / known["samples_per_s"])


def test_placeholders_go_by_replicas():
    add_layout("--dp {replicas} --batch {batch_size} --all {global_batch_size}", 8, 100)
    (run,) = load_runs(Path("study")).runs
    model = ModelSpec(**vars(run.spec.model) | {"ranks_per_replica": 4})
    spec = with_batches(run.spec.but(model=model, global_batch_size=64))
    assert arguments_of(spec, run.files.folder) == ["--dp", "2", "--batch", "32", "--all", "64"]
    with pytest.raises(UsageError, match="gpus=6 makes no whole replicas"):
        with_batches(spec.on(6, per_node=8))
