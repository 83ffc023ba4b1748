"""Where efficiency went, with causes planted in real launches."""

import json
import subprocess
from pathlib import Path

import pytest

from scaling.record.store import load_runs
from tests.analysis.test_findings import NOTHING_LOST, codes, curve_of
from tests.support import REPOSITORY, cli, command, custom, summary_of

# A step computes for 0.3 s. A busy machine adds some 20 ms to it, which must stay well within the tolerances.
PLANTED = ["gpus=[1,2]", "batch_size=24", "warmup=3", "steps=12"]


@pytest.mark.slow
def test_a_slow_rank_and_a_slow_loader_are_told_apart_and_traced():
    done = cli("run", *PLANTED, "profile=true", *custom("planted", slow_rank_s=0.16, load_s=0.24))
    assert done.returncode == 0, done.stderr
    curve = curve_of("outputs/default")
    step_s = curve.points[1].step_s
    expected = NOTHING_LOST | {"straggler": 3 * 0.16 / step_s, "input": 0.24 / step_s}
    assert curve.points[1].lost == pytest.approx(expected, abs=0.05)
    assert codes("outputs/default") == ["slow_rank", "input_bound"]
    assert "rank 1 (" in curve.findings[0].message
    assert curve.findings[0].message in done.stdout.partition("Cause:")[2].replace("\nRemedy: ", "")
    assert curve.points[0].phases_s["backward"] == pytest.approx(0.15, abs=0.02)

    run = load_runs(Path("outputs/default")).runs[-1]
    for rank in run.result.ranks:
        assert rank.diagnosis.total_s <= 0.5 * (rank.window.warmup_s + rank.window.window_s)
        trace = json.loads(run.files.trace(rank.rank).read_text())
        assert trace["distributedInfo"]["rank"] == rank.rank
        assert sum(event["name"].startswith("ProfilerStep#") for event in trace["traceEvents"]) == 3


@pytest.mark.slow
def test_a_slow_link_and_slower_computing_are_told_apart(slurm):
    shape = [REPOSITORY / "scripts" / "slurm-sandbox.sh", "shape", slurm.folder]
    run = command("run", *PLANTED, "network_gbit=10", *custom("planted", megabytes=5, all_ranks_s=0.08))
    subprocess.run([*shape, "70mbit"], check=True)
    try:
        subprocess.run(["salloc", "-N2", "--gres=gpu:1", *run], check=True, timeout=600)
    finally:
        subprocess.run([*shape, "off"], check=True)
    point = curve_of("outputs/default").points[1]
    computing = 3 * 0.08 / point.step_s
    expected = NOTHING_LOST | {"compute": computing, "communication": 1 - point.efficiency - computing}
    assert point.lost == pytest.approx(expected, abs=0.05)
    assert codes("outputs/default") == ["communication_bound", "compute_slowdown", "slow_link"]
    assert 8 * point.all_reduce.bus_bytes_per_s == pytest.approx(70e6, rel=0.25)


@pytest.mark.slow
def test_a_rank_that_is_killed_right_after_the_window_leaves_the_rate_and_the_shares():
    done = cli("run", "gpus=2", "batch_size=24", "warmup=2", "steps=6", *custom("planted", killed_at=9))
    assert done.returncode == 0, done.stderr
    (point,) = summary_of("outputs/default")["curves"][0]["points"]
    assert 80 < point["samples_per_s"] < 160 and point["parts_s"]["compute"] > 0.3 and point["all_reduce"] is None
    assert "rank 1 was killed" in done.stdout
