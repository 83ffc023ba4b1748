"""Where efficiency went: causes planted in real launches, and made-up launches with exact answers."""

import json
import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from scaling.analysis.curves.build import summarize_study
from scaling.rank.probes.environment import infiniband_gbit
from scaling.record.result import GpuReadings, GpuSample
from scaling.record.store import load_runs
from tests.support import REPOSITORY, add_launch, cli, command, custom, summary_of

PLANTED = ["gpus=[1,2]", "batch_size=8", "warmup=3", "steps=16"]
NOTHING_LOST = dict.fromkeys(("input", "compute", "straggler", "communication", "other"), 0.0)


def curve_of(study="study"):
    (curve,) = summarize_study(load_runs(Path(study))).curves
    return curve


def codes(study="study"):
    return [finding.code for finding in curve_of(study).findings]


def test_a_slow_rank_and_a_slow_loader_are_told_apart_and_traced():
    done = cli("run", *PLANTED, "profile=true", *custom("planted", slow_rank_s=0.16, load_s=0.08))
    assert done.returncode == 0, done.stderr
    curve = curve_of("outputs/default")
    step_s = curve.points[1].step_s
    expected = NOTHING_LOST | {"straggler": 0.16 / step_s, "input": 0.08 / step_s}
    assert curve.points[1].lost == pytest.approx(expected, abs=0.05)
    assert codes("outputs/default") == ["slow_rank", "input_bound"]
    assert "rank 1 (" in curve.findings[0].message and curve.findings[0].message in done.stdout
    assert curve.points[0].phases_s["backward"] == pytest.approx(0.05, abs=0.02)

    run = load_runs(Path("outputs/default")).runs[-1]
    for rank in run.result.ranks:
        assert rank.diagnosis.total_s <= 0.5 * (rank.window.warmup_s + rank.window.window_s)
        trace = json.loads(run.files.trace(rank.rank).read_text())
        assert trace["distributedInfo"]["rank"] == rank.rank
        assert sum(event["name"].startswith("ProfilerStep#") for event in trace["traceEvents"]) == 3


def test_a_slow_link_and_slower_computing_are_told_apart(slurm):
    shape = [REPOSITORY / "scripts" / "slurm-sandbox.sh", "shape", slurm.folder]
    run = command("run", *PLANTED, "network_gbit=10", *custom("planted", megabytes=5, all_ranks_s=0.08))
    subprocess.run([*shape, "200mbit"], check=True)
    try:
        subprocess.run(["salloc", "-N2", "--gres=gpu:1", *run], check=True, timeout=600)
    finally:
        subprocess.run([*shape, "off"], check=True)
    point = curve_of("outputs/default").points[1]
    computing = 0.08 / point.step_s
    expected = NOTHING_LOST | {"compute": computing, "communication": 1 - point.efficiency - computing}
    assert point.lost == pytest.approx(expected, abs=0.05)
    assert codes("outputs/default") == ["communication_bound", "compute_slowdown", "slow_link"]
    assert 8 * point.all_reduce.bus_bytes_per_s == pytest.approx(200e6, rel=0.25)


def test_a_failure_in_the_extra_passes_leaves_the_rate():
    done = cli("run", "gpus=2", "batch_size=8", "warmup=2", "steps=6", *custom("planted", fail_at=9))
    assert done.returncode == 0, done.stderr
    (point,) = summary_of("outputs/default")["curves"][0]["points"]
    assert 80 < point["samples_per_s"] < 160 and point["lost"]["other"] is None
    assert "the planted failure" in done.stdout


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


def test_only_active_infiniband_ports_count(tmp_path):
    for name, state, rate in (("a", "4: ACTIVE", "100 Gb/sec (4X EDR)"), ("b", "1: DOWN", "400 Gb/sec (4X NDR)")):
        (port := tmp_path / name / "ports" / "1").mkdir(parents=True)
        (port / "state").write_text(f"{state}\n")
        (port / "rate").write_text(f"{rate}\n")
    assert (infiniband_gbit(tmp_path), infiniband_gbit(tmp_path / "none")) == (100, None)
