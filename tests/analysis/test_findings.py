"""Where efficiency went, and what to try, in made-up launches with exact answers."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from scaling.record.result import GpuReadings, GpuSample, InputTotals, StepMarks
from tests.config.support import SERVER, plan
from tests.support import add_launch, summarized

NOTHING_LOST = dict.fromkeys(("input", "compute", "straggler", "communication", "other"), 0.0)


def curve_of(study="study"):
    (curve,) = summarized(study).curves
    return curve


def codes(study="study"):
    return [finding.code for finding in curve_of(study).findings]


def test_strong_scaling_compares_each_phase_with_its_share_of_the_baselines():
    add_launch("study", 1, 40, own_s=1.0, global_batch_size=40, batch_size=40, micro_batch=40)
    add_launch(
        "study", 4, 80, own_s=[0.35, 0.35, 0.35, 0.4], link=1e9, global_batch_size=40, batch_size=40, micro_batch=10
    )
    # A step of 0.5 s, of which 0.25 s would be ideal.
    expected = NOTHING_LOST | {"compute": 0.2, "straggler": 0.1, "communication": 0.2}
    assert curve_of().points[1].lost == pytest.approx(expected)
    assert set(codes()) == {"small_batch", "communication_bound", "slow_rank"}


@given(st.lists(st.tuples(st.floats(1, 500), st.floats(0.001, 1)), min_size=4, max_size=4), st.booleans())
def test_the_shares_add_up_to_what_was_lost(tmp_path_factory, launches, strong):
    study = tmp_path_factory.mktemp("study")
    for gpus, (rate, own_s) in zip((2, 2, 4, 4), launches, strict=True):
        sizes = {"global_batch_size": 40, "batch_size": 20, "micro_batch": 40 // gpus} if strong else {}
        add_launch(study, gpus, rate, own_s=own_s, **sizes)
    for point in curve_of(study).points:
        assert sum(point.lost.values()) == pytest.approx(1 - point.efficiency, abs=1e-6)


def healthy(gpus=(1, 2, 4), noises=(0.995, 1.005, 1.0), **changes):
    for noise in noises:
        for count in gpus:
            add_launch("study", count, 100 * count * noise * (0.97 if count > 1 else 1), own_s=0.1, **changes)


def readings(reasons, mhz=1400.0, utilization=0.95):
    return {"gpu": GpuReadings(None, [GpuSample(1.0, utilization, None, 300.0, 70.0, mhz, None, reasons)] * 4)}


def test_a_healthy_study_has_no_finding_even_at_its_power_cap():
    healthy(device="cuda", window=readings(["power_cap"]))
    assert codes() == []
    assert any("page cache" in note for note in curve_of().notes)


@pytest.mark.parametrize(
    ("code", "changes"),
    [
        ("throttling", {"window": readings(["software_thermal"])}),
        ("small_batch", {"window": readings([], utilization=0.3)}),
        ("padding", {"window": {"work": {"audio_s": 200.0, "padded_audio_s": 280.0}}}),
        ("drift", {"steps": 30, "window": {"step_s": [0.08 + step / 750 for step in range(30)]}}),
        ("drift", {"noises": (1.0, 0.94, 0.88)}),
        ("noisy", {"noises": (0.8, 1.2, 1.0)}),
        ("slow_link", {"environment": {"nvlinks": 12}, "link": 8e9}),
    ],
)
def test_each_symptom_draws_its_finding(code, changes):
    healthy(**changes)
    assert codes() == [code]


def test_a_cliff_at_the_node_boundary_on_a_network_that_should_be_faster():
    healthy()
    across = {"nodes": 2, "ranks_per_node": [4, 4], "environment": {"infiniband_gbit": 200.0}}
    add_launch("study", 8, 400, own_s=0.1, link=1.2e9, **across)
    assert codes() == ["communication_bound", "node_cliff", "slow_link"]
    assert "ddp.compression=fp16" in curve_of().findings[0].message
    assert curve_of().points[-1].all_reduce.bus_bytes_per_s == pytest.approx(1.2e9, rel=1e-3)


def test_a_loss_with_many_small_causes_is_inconclusive():
    add_launch("study", 1, 100, own_s=0.1)
    add_launch("study", 2, 20 / 0.114, own_s=[0.105, 0.11])
    assert codes() == ["inconclusive"]


def test_a_fast_link_is_not_blamed_for_a_long_wait():
    add_launch("study", 1, 100, own_s=0.1)
    add_launch("study", 2, 100, own_s=0.1, link=1e11)
    assert codes() == ["inconclusive"]


def troubled(*overrides):
    """A real request's launches, with a slow rank, a slow link, slow computing, padding and noise."""
    for spec in plan(SERVER, "gpus=[1,2,4]", *overrides):
        noise, own_s = (0.8, 1.2, 1.0)[spec.origin.repeat % 3], [0.13] * (spec.gpus - 1) + [0.2]
        rate = spec.training.micro_batch * spec.training.accumulation * spec.gpus / (0.1 if spec.gpus == 1 else 0.4)
        window = {"work": {"audio_s": 200.0, "padded_audio_s": 280.0}, **readings([], utilization=0.3)}
        timed = {"own_s": 0.1 if spec.gpus == 1 else own_s, "link": 1e9, "window": window}
        add_launch("outputs/default", spec.gpus, rate * noise, spec=spec, **timed)
    return curve_of("outputs/default")


@pytest.mark.parametrize(
    "overrides",
    [
        [],
        ["repeats=4", "data.max_buckets=8"],
        ["ddp.compression=fp16", "precision=fp16"],
        ["ddp.compression=powersgd", "precision=fp32", "ddp.static_graph=true", "threads=1", "loader_workers=1"],
        ["global_batch_size=128", "batch_size=128"],
        ["device=cpu", "accumulation=2", "batch_size=max"],
        ["model=script", "model.command=train.py"],
        ["model=script", "model.command='train.py {accumulation}'"],
    ],
)
def test_each_remedy_passes_the_config_and_leads_to_other_launches(overrides):
    def launches(*more):
        specs = plan(SERVER, "gpus=[1,2,4]", *overrides, *more)
        return [(spec.training, spec.timing, spec.origin.config["data"]) for spec in specs]

    Path("train.py").touch()
    remedies = [remedy for finding in troubled(*overrides).findings for remedy in finding.remedies]
    assert remedies
    for remedy in remedies:
        assert launches(*remedy.overrides) not in ([], launches()), remedy
        assert remedy.gain is None or remedy.gain > 1.01


def test_more_launches_are_asked_for_than_there_are():
    (noisy,) = [finding for finding in troubled().findings if finding.code == "noisy"]
    assert noisy.remedies[0].overrides == ["repeats=6", "resume=true"] and "Try repeats=6 resume=true." in noisy.message


def test_a_script_is_not_told_to_use_a_key_that_it_would_never_see():
    Path("train.py").touch()
    findings = troubled("model=script", "model.command=train.py").findings
    (slow,) = [finding for finding in findings if finding.code == "communication_bound"]
    assert slow.remedies == [] and "no_sync" in slow.message


def add_steps(own_s, input_s=0.0, link_s=0.001, totals_s=None, repeats=(0.998, 1.0, 1.002), window=None, **changes):
    """Launches with these times by rank and step. A step lasts until its last rank is ready, and the all-reduce."""
    for noise in repeats:
        own, waits = noise * np.array(own_s), np.broadcast_to(input_s, np.shape(own_s))
        step_s = (own + waits).max(axis=0) + link_s
        files = add_launch(
            "study", len(own), 10 * len(own) / step_s.mean(), steps=len(step_s), window=window, **changes
        )
        result = json.loads(files.result.read_text())
        for rank, its_own, its_waits in zip(result["ranks"], own, waits, strict=True):
            marks = StepMarks(list(its_waits), list(its_own), list(step_s - its_own - its_waits), totals_s or {}, [])
            rank["window"] |= {"step_s": list(step_s), "window_s": step_s.sum(), "marks": vars(marks)}
        files.result.write_text(json.dumps(result))


STEPS = np.arange(100)
STEADY = np.full(100, 0.1)


@pytest.mark.parametrize(
    ("times", "part", "code", "words"),
    [
        ({"own_s": [STEADY, 1.5 * STEADY]}, "straggler", "slow_rank", "rank 1 (node)"),
        ({"own_s": [STEADY + 0.05 * (rank == STEPS % 2) for rank in (0, 1)]}, "straggler", "uneven_steps", "No rank"),
        ({"own_s": [STEADY + 0.05 * (rank == STEPS // 80) for rank in (0, 1)]}, "straggler", "uneven_steps", "No rank"),
        ({"own_s": [STEADY + 1.25 * (STEPS % 25 == 11), STEADY]}, "straggler", "pauses", "on rank 0, every 25 steps"),
        ({"own_s": [STEADY] * 2, "input_s": 1.25 * (STEPS % 25 == 24)}, "input", "input_bound", "rare, long stalls"),
        ({"own_s": [STEADY] * 2, "input_s": 0.05}, "input", "input_bound", "loader_workers=2 (up to 50% faster)"),
        (
            {"own_s": [STEADY] * 2, "input_s": 0.05, "window": {"input": InputTotals(5, 25, 0, 4.9, 1)}},
            *("input", "input_bound", "persistent_workers=True (up to 48% faster)"),
        ),
        (
            {"own_s": [STEADY] * 2, "link_s": 0.051, "totals_s": {"buffers": 5.0}},
            *("communication", "communication_bound", "broadcast_buffers=False"),
        ),
    ],
)
def test_a_third_that_is_lost_goes_to_its_cause(times, part, code, words):
    add_steps([STEADY])
    add_steps(**times)
    point, (finding,) = curve_of().points[1], curve_of().findings
    assert point.lost == pytest.approx(NOTHING_LOST | {part: 1 / 3}, abs=0.003)
    assert [name for name, (low, high) in point.lost_ci.items() if low > 1e-9] == [part]
    assert finding.code == code and words in finding.message


def test_a_share_that_cannot_be_told_from_zero_is_in_brackets(call):
    add_steps([STEADY])
    add_steps([STEADY, 1.5 * STEADY])
    (row,) = [line for line in call("summarize", "study", "--no-mlflow").stdout.splitlines() if "±" in line]
    assert "(0.0 ±0.3)" in row and " 33.1 ±0.2 " in row


def test_compression_is_not_offered_for_gradients_of_a_few_bytes():
    add_steps([STEADY], facts={"parameters": 72})
    add_steps([STEADY] * 2, link_s=0.051, facts={"parameters": 72})
    (remedy,) = curve_of().findings[0].remedies
    assert (remedy.overrides, remedy.gain) == (["accumulation=4"], pytest.approx(0.151 / (0.1 + 0.051 / 4), rel=1e-3))


def test_a_longer_warmup_is_offered_only_for_a_start_that_fades():
    add_steps([0.1 + 0.05 * np.exp(-STEPS / 20)])
    assert [remedy.overrides for remedy in curve_of().findings[0].remedies] == [["warmup=52"]]
    shutil.rmtree("study")
    add_steps([0.1 + STEPS / 2000])
    assert [(finding.code, finding.remedies) for finding in curve_of().findings] == [("drift", [])]


def test_a_pause_that_only_warm_up_met_makes_the_window_too_short():
    add_steps([STEADY])
    assert any("no launch paused in its first 102 steps" in note for note in curve_of().notes)
    add_steps([STEADY] * 2, window={"earlier_step_s": [0.1] * 30 + [5.0] + [0.1] * 9})
    (finding,) = curve_of().findings
    assert finding.code == "short_window" and finding.remedies[0].overrides == ["steps=2800", "study=study-long"]
