"""On one machine: a fault costs one launch, names its cause, and leaves no process behind."""

import json
import os
import shlex
import signal
import subprocess
from pathlib import Path

import psutil
import pytest

from tests.support import cli, command, custom, held, ranks_alive, statuses, summary_of, wait_for

QUICK = ["warmup=1", "steps=4"]


@pytest.mark.slow
def test_each_fault_costs_its_own_launch_and_the_sweep_goes_on():
    # With steps this short, the frozen rank stops before its heartbeat has told of any.
    workload = custom("sleeper", sleep_s=0.001, fault="raise,oom,kill,freeze,diverge,none", pids="pids")
    done = cli("run", "-m", "gpus=2", "timeout_s=6", *QUICK, *workload)
    assert done.returncode == 1
    summary = summary_of("outputs/default")
    expected = [
        ("failed", "rank 1: ValueError: the real cause"),
        ("oom", "Try batch_size=16"),
        ("failed", "rank 1 was killed"),
        ("timeout", "did not finish within 6 s: rank 1 is silent"),
        ("failed", "rank 1: The loss was not finite in timed step 2"),
    ]
    for run, (status, reason) in zip(summary["excluded"], expected, strict=True):
        assert run["status"] == status and reason in run["reason"]
        assert run["reason"] in done.stderr
    assert [curve["work"]["model.fault"] for curve in summary["curves"]] == ["none"]
    assert "ChildFailedError" not in done.stderr
    assert ranks_alive() == []


def interrupt(overrides, number):
    """Signals a sweep once two ranks are in their first step, and waits until all that it started is gone."""
    as_from_a_terminal = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with subprocess.Popen(command("run", *overrides), **as_from_a_terminal) as parent:
        try:
            wait_for(lambda: held() == 2)
            family = psutil.Process(parent.pid).children(recursive=True)
        finally:
            parent.send_signal(number)
    assert len(family) >= 3
    wait_for(lambda: not any(process.is_running() and process.status() != "zombie" for process in family), 30)
    return parent.returncode


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_no_rank_alive_and_no_cut_off_timing(number):
    assert interrupt(["gpus=2", *QUICK, *custom("gated", hold_gpus=2)], number) == 128 + number
    assert statuses() == [(2, "interrupted")]


@pytest.mark.slow
def test_after_sigkill_finished_launches_are_intact_and_resume_runs_the_rest():
    overrides = ["gpus=[1,2]", *QUICK, *custom("gated", hold_gpus=2)]
    interrupt(overrides, signal.SIGKILL)
    assert statuses() == [(1, "ok"), (2, "lost")]
    Path("go").touch()
    assert cli("run", *overrides, "resume=true").returncode == 0
    assert statuses() == [(1, "ok"), (2, "lost"), (2, "ok")]
    assert [point["launches"] for point in summary_of("outputs/default")["curves"][0]["points"]] == [1, 1]
    assert "Nothing is missing" in cli("run", *overrides, "resume=true").stderr
    assert len(statuses()) == 3


@pytest.mark.slow
def test_a_full_disk_ends_the_sweep_and_keeps_what_was_finished():
    if os.geteuid() != 0 or subprocess.run(["unshare", "-m", "true"]).returncode:
        pytest.skip("mounting a small disk needs root, with the right to make namespaces")
    workload = custom("sleeper", fault="fill", fault_gpus=2, pids="pids")
    run = shlex.join(command("run", "gpus=[1,2]", "output_dir=disk", *QUICK, *workload, "repeats=2"))
    script = (
        f"mkdir disk && mount -t tmpfs -o size=5m none disk && {{ {run}; code=$?; cp -r disk outputs; exit $code; }}"
    )
    done = subprocess.run(["unshare", "-m", "sh", "-c", script], capture_output=True, text=True, timeout=300)
    assert done.returncode == 1
    assert "No space left on device" in done.stderr and "resume=true" in done.stderr
    assert "Traceback" not in done.stderr
    assert [gpus for gpus, status in statuses() if status == "ok"] == [1]
    assert ranks_alive() == []


@pytest.mark.slow
def test_two_studies_run_at_once_on_one_store_and_each_records_the_other():
    overrides = ["gpus=2", *QUICK, *custom("gated", hold_gpus=2), "mlflow.enabled=true"]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    sweeps = [subprocess.Popen(command("run", *overrides, f"study={name}"), **options) for name in "ab"]
    try:
        wait_for(lambda: held() == 4)
    finally:
        Path("go").touch()
    for sweep in sweeps:
        assert "MLflow: python -m scaling.ui" in sweep.communicate(timeout=300)[0]
    for name, other in ("ab", "ba"):
        (stored,) = Path("outputs", name).glob("runs/*/result.json")
        window = json.loads(stored.read_text())["ranks"][0]["window"]
        assert window["neighbours"][0].startswith(f"{other}/runs/") and window["core_wait_s"] >= 0
