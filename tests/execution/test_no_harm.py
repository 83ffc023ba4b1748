"""Whole commands leave the user's files, keys and processes as they were, however they end."""

import json
import os
import shutil
import signal
import socket
import stat
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
import torch

from scaling.execution.cleanup import create_scratch
from scaling.execution.doomed import is_doomed
from scaling.record.result import ALWAYS, AT_THIS_COUNT, Result
from scaling.record.serial import load, save
from scaling.record.spec import Spec
from scaling.record.store import SILENCE_S, Run, load_runs
from tests.guard.support import snapshot, write_files
from tests.support import REPOSITORY, SPEC, add_launch, cli, command, script, statuses, wait_for

QUICK = ["cluster=local", "warmup=2", "steps=8"]
KEY = "planted-key-7731"


@pytest.fixture
def project():
    """A folder with real work in it. Returns its snapshot."""
    shutil.copy(REPOSITORY / "tests" / "scripts" / "saving.py", "train.py")
    write_files({"trained/metrics.csv": "real", "trained/step-000900000/model.pt": "real"})
    torch.save({"step": 900_000}, "trained/last.pt")
    return snapshot()


def files_with(text):
    return [path for path in Path("outputs").rglob("*") if path.is_file() and text.encode() in path.read_bytes()]


def is_alive(process):
    return process.is_running() and process.status() != psutil.STATUS_ZOMBIE


@pytest.mark.slow
def test_each_launch_starts_from_the_users_checkpoint_and_leaves_it(project):
    done = cli("run", "gpus=2", *QUICK, *script("train.py"), "repeats=2")
    assert done.returncode == 0 and "discarded.txt" in done.stderr, done.stderr
    assert snapshot() == project
    runs = load_runs(Path("outputs/default")).runs
    assert [run.files.log.read_text().count("started at 900000") for run in runs] == [2, 2]
    assert f"deleted {Path.cwd()}/trained/step-000900000" in runs[0].files.discarded.read_text().splitlines()
    assert not list(Path("outputs").rglob("*.pt"))


@pytest.mark.slow
@pytest.mark.parametrize(("out", "victims"), [("trained", "all"), ("{run_dir}", "all"), ("{run_dir}", "the command")])
def test_a_sigkill_during_a_save_harms_nothing_and_leaves_no_key(project, call, out, victims):
    keys = ["gpus=1", *QUICK, *script(f"train.py --hang --out {out} --api-key={KEY}")]
    with subprocess.Popen(command("run", *keys)) as parent:
        try:
            wait_for(lambda: any("hanging" in log.read_text() for log in Path().glob("outputs/*/runs/*/launch.log")))
            (folder,) = Path("outputs/default/runs").iterdir()
            assert stat.S_IMODE(folder.stat().st_mode) == 0o700 and files_with(KEY)
            started = psutil.Process(parent.pid).children(recursive=True)
            for process in started if victims == "all" else ():
                process.suspend()  # so that none cleans up after another
        finally:
            parent.kill()
    for process in started if victims == "all" else ():
        process.kill()
    wait_for(lambda: not any(map(is_alive, started)))
    assert snapshot() == project
    if victims == "all":
        call("plan", "another-study")
    else:
        assert torch.load(folder / "step-000000002" / "model.pt")["args"] == ["--api-key=" + "*" * len(KEY)]
    assert files_with(KEY) == [] and not list(folder.glob(".scaling-*"))
    assert folder.stat().st_mode == folder.parent.stat().st_mode


def test_a_failure_at_an_import_is_launched_once(call):
    Path("train.py").write_text("import not_installed")
    done = call("run", "gpus=[1,2]", *QUICK, *script("train.py"), "repeats=3")
    assert done.returncode == 1 and "No module named 'not_installed'" in done.stderr and "Skipping 5" in done.stderr
    assert statuses() == [(1, "failed")]


@pytest.mark.parametrize(
    ("earlier", "last", "doomed_counts"),
    [
        ([], Result("failed", "no module", 0, recurs=ALWAYS), [1, 2, 4]),
        ([(1, "ok")], Result("failed", "no module", 0, recurs=ALWAYS), [2]),
        ([], Result("failed", "a wrong argument", 0, recurs=AT_THIS_COUNT), [2]),
        ([(2, "ok")], Result("failed", "a wrong argument", 0, recurs=AT_THIS_COUNT), []),
        ([], Result("failed", "the same", 0), []),
        ([(2, "failed")], Result("failed", "the same", 0), [2]),
        ([(2, "failed")], Result("failed", "another", 0), []),
        ([(2, "timeout")], Result("timeout", "the same", 0), []),
    ],
)
def test_only_launches_that_would_fail_alike_are_skipped(earlier, last, doomed_counts):
    runs = [Run(None, SPEC.but(gpus=gpus), Result(status, "the same", 0)) for gpus, status in earlier]
    failed = Run(None, SPEC.but(gpus=2), last)
    assert [gpus for gpus in (1, 2, 4) if is_doomed(SPEC.but(gpus=gpus), failed, runs)] == doomed_counts
    assert not is_doomed(SPEC.but(gpus=2, batch_size=3), failed, runs)


HANGING_FACTORY = """
import os, pathlib, time
pathlib.Path("real").write_text("changed at its import")
def build(ctx):
    pathlib.Path("pids", str(os.getpid())).touch()
    time.sleep(600)
"""


@pytest.mark.slow
@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL, "timeout"])
def test_fit_leaves_no_process_and_no_folder(call, monkeypatch, ending):
    write_files({"mine.py": HANGING_FACTORY, "real": "real", "pids/.keep": "", "tmp/.keep": ""})
    monkeypatch.setenv("TMPDIR", str(Path("tmp").absolute()))
    keys = ["model=custom", "model.factory=mine.py:build", "gpus=1", "guard.writable=[pids]"]
    keys += ["startup_timeout_s=2"] if ending == "timeout" else []
    with subprocess.Popen(command("fit", *keys), stderr=subprocess.PIPE, text=True) as parent:
        started = []
        if ending != "timeout":
            wait_for(lambda: list(Path("pids").glob("[0-9]*")))
            started = psutil.Process(parent.pid).children(recursive=True)
            parent.send_signal(ending)
        said = parent.communicate(timeout=60)[1]
    wait_for(lambda: not any(map(is_alive, started)), 10)
    if ending == signal.SIGKILL:
        call("plan", "another-study")
    assert "Traceback" not in said and (ending != "timeout" or "Sizing took over 2 s" in said)
    assert Path("real").read_text() == "real" and not list(Path("tmp").glob(".[hs]*"))


CALLER = """
import json, logging, os, sys
logging.basicConfig(filename="mine.log", filemode="w", level=logging.INFO)
logging.disable(logging.DEBUG)
mine = logging.getLogger("mine")

def state():
    root = logging.getLogger()
    return [dict(os.environ), repr(root.handlers), root.level, root.manager.disable, mine.disabled, sys.argv]

before = state()
from scaling import api
api.run(sys.argv[1:])
api.summarize("outputs/default")
mine.info("still here")
print(json.dumps([before, state()]))
"""


@pytest.mark.slow
def test_a_call_leaves_the_callers_environment_and_logging(project):
    add_launch("outputs/default", 1, 100)
    keys = ["gpus=1", *QUICK, *script(f"train.py --api-key={KEY}"), "dry_run=true"]
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("MLFLOW_", "KMP_"))}
    before, after = json.loads(subprocess.check_output([sys.executable, "-c", CALLER, *keys], env=environment))
    assert after == before and Path("outputs/mlflow.db").exists()
    assert Path("mine.log").read_text().endswith("INFO:mine:still here\n")


def test_a_launch_on_another_machine_is_cleaned_up_only_once_it_is_surely_lost_and_never_through_a_copy(call):
    files = add_launch("study", 1, status="running")
    scratch = create_scratch(files.folder, private=True)
    other = Path("elsewhere", scratch.name).absolute()
    write_files(
        {other / "last.pt": KEY, files.folder / "last.pt": KEY, scratch / "others" / "1": json.dumps(str(other))}
    )
    owner = scratch / "owner.json"
    owner.write_text(owner.read_text().replace(json.dumps(socket.gethostname()), '"another-node"'))
    save(files.spec, load(files.spec, Spec).but(created_unix_s=time.time() - 2 * SILENCE_S))
    call("summarize", "study", "--no-mlflow")
    assert statuses("study") == [(1, "lost")] and scratch.exists()

    save(files.result, Result("lost", "its job was requeued", time.time()))
    call("summarize", shutil.copytree("study", "copy"), "--no-mlflow")
    assert other.exists() and not list(Path("copy").rglob("last.pt"))
    call("summarize", "study", "--no-mlflow")
    assert not list(Path().rglob("last.pt")) and not scratch.exists()
