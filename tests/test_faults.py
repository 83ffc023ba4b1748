"""A fault costs one launch, names its cause, and leaves no process behind."""

import signal
import subprocess
from pathlib import Path

import psutil
import pytest

from scaling.study.store import load_study
from tests.support import cli, command, custom, summary_of, wait_for


def alive(pids="pids"):
    found = [int(path.name) for path in Path(pids).iterdir()]
    assert found
    return [
        process
        for process in psutil.process_iter(["status"])
        if process.pid in found and process.info["status"] != "zombie"
    ]


def test_each_fault_costs_its_own_launch_and_the_sweep_goes_on():
    workload = custom("sleeper", fault="raise,oom,kill,hang,diverge,none", pids="pids")
    done = cli("run", "-m", "gpus=2", "warmup=1", "steps=4", "timeout_s=5", *workload)
    assert done.returncode == 1
    summary = summary_of("outputs/default")
    expected = [
        ("failed", "rank 1: ValueError: the real cause"),
        ("oom", "Try batch_size=16"),
        ("failed", "rank 1 was killed"),
        ("timeout", "did not finish within 5 s"),
        ("failed", "The loss was nan"),
    ]
    for run, (status, reason) in zip(summary["excluded"], expected, strict=True):
        assert run["status"] == status and reason in run["reason"]
        assert run["reason"] in done.stderr
    assert [curve["work"]["model.fault"] for curve in summary["curves"]] == ["none"]
    assert "ChildFailedError" not in done.stderr
    assert alive() == []


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_leaves_no_rank_alive_and_no_cut_off_timing(number):
    arguments = command("run", "gpus=2", "steps=100000", *custom("sleeper", pids="pids"))
    with subprocess.Popen(arguments, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)) as parent:
        try:
            wait_for(lambda: len(list(Path().glob("pids/*"))) == 2)
            family = psutil.Process(parent.pid).children(recursive=True)
        finally:
            parent.send_signal(number)
    wait_for(lambda: not any(process.is_running() and process.status() != "zombie" for process in family), 30)
    (run,) = load_study(Path("outputs/default")).runs
    if number == signal.SIGKILL:
        assert run.result.ranks == []
    else:
        assert (parent.returncode, run.result.status) == (128 + number, "interrupted")
