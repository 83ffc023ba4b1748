"""Launches in a site's own environment: a real container, the user's own launcher, and one task a rank."""

import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from scaling.execution.cleanup import create_scratch
from scaling.execution.guarding import guard_settings
from scaling.execution.starting_ranks import run_ranks
from scaling.execution.task import find_task
from scaling.hook.folder import install_hook, install_launch_hook
from scaling.record.spec import GuardSpec, ModelSpec
from scaling.record.store import RunFiles, load_runs
from tests.container import build_container
from tests.execution.test_faults import interrupt
from tests.support import REPOSITORY, SPEC, cli, custom, script, statuses

QUICK = ["warmup=2", "steps=4"]
SCRIPTS = REPOSITORY / "tests" / "scripts"
# It goes before tests/scripts/plain.py.
IN_CONTAINER = """
import importlib.util, os, pathlib, subprocess, sys
import scaling
assert scaling.MINE and not any(map(importlib.util.find_spec, ("numpy", "psutil", "pynvml")))
if sys.argv[1:] == ["child"]:
    pathlib.Path("by-child").touch()
    sys.exit(7)
assert subprocess.run([sys.executable, __file__, "child"]).returncode == 7 and os.path.exists("by-child")
assert sys.argv.pop() == "--password=" + "swordfish"[::-1] * 2 and sys.argv.pop() == "--log=$$"
"""


def in_container(container, *flags):
    """Return the overrides that run the ranks in the container, on this machine."""
    return [
        "cluster=local",
        f"cluster.wrapper='{shlex.join(container.wrapper(*flags))}'",
        f"cluster.python={container.python}",
    ]


def runs():
    return load_runs(Path("outputs/default")).runs


@pytest.mark.slow
def test_a_script_is_measured_and_guarded_in_a_container_that_has_only_torch(container, monkeypatch):
    monkeypatch.setenv("NCCL_ALGO", "Ring")  # The container drops it, so the study must not store it.
    Path("recipe").mkdir()
    Path("recipe/scaling.py").write_text("MINE = True")
    Path("recipe/train.py").write_text(IN_CONTAINER + (SCRIPTS / "plain.py").read_text())
    password = "swordfish"[::-1] * 2
    line = f"recipe/train.py --sleep 0.05 --clock {{run_dir}} --log=$$ --password={password}"
    keys = [*script(line), "gpus=2", "warmup=2", "steps=30"]  # long enough that one wait for a core counts for little
    done = cli("run", *keys, *in_container(container, "--cleanenv"))
    assert done.returncode == 0, done.stderr
    (run,) = runs()
    ends = json.loads((run.files.folder / "clock.json").read_text())
    assert run.result.ranks[0].window.window_s == pytest.approx(ends[31] - ends[1], rel=0.1)
    assert list(run.spec.origin.software) == ["torch"]
    assert not Path("by-child").exists() and "by-child" in run.files.discarded.read_text()
    assert not any(password.encode() in path.read_bytes() for path in Path("outputs").rglob("*") if path.is_file())
    assert "Nothing is missing" in cli("run", *keys, *in_container(container, "--cleanenv"), "resume=true").stderr


@pytest.mark.slow
def test_sigkill_leaves_nothing_of_a_factory_in_a_container(container):
    Path("held.py").write_text(
        "import pathlib, time\n"
        "from scaling.workloads import Workload\n"
        "def build(ctx):\n"
        "    pathlib.Path(f'held-{ctx.rank}').touch()\n"
        "    time.sleep(300)\n"
    )
    keys = [*custom("unused"), "model.factory=held.py:build", "gpus=2", "cluster.launcher=srun"]
    interrupt([*keys, *in_container(container, "--cleanenv")], signal.SIGKILL)
    assert statuses() == [(2, "lost")]
    assert list(Path("outputs").glob("default/runs/*/.scaling-*")) == []


@pytest.mark.slow
def test_a_container_that_will_not_do_is_refused_with_the_line_that_mends_it(container, call, tmp_path):
    Path("train.py").touch()
    without_torch = build_container(tmp_path / "bare", packages=())
    for keys, message in [
        (in_container(without_torch), "/opt/site/bin/python, has no torch. Set cluster.python"),
        (in_container(container, "--contain"), f"Apptainer's --bind {tmp_path}/outputs"),
        (in_container(container, "--contain", f"--bind={tmp_path}/outputs"), f"cannot see {tmp_path}/train.py"),
        ([*in_container(container), "cluster.python=/no/python"], "/no/python, was not found"),
    ]:
        done = call("run", *script("train.py"), *keys)
        assert done.returncode == 2 and message in done.stderr, done.stderr


@pytest.mark.parametrize(
    ("key", "message"),
    [
        ("cluster.python=no-python", "cluster.python=no-python cannot be run"),
        ("cluster.wrapper=no-box exec", "no-box: not found. Check cluster.wrapper"),
        ("cluster.wrapper=[sh,deaf.sh]", "does not pass its standard input on"),
    ],
)
def test_a_wrapper_or_python_that_cannot_start_is_named(call, key, message):
    Path("train.py").touch()
    Path("deaf.sh").write_text('exec "$@" </dev/null')
    done = call("run", *script("train.py"), "cluster=local", key)
    assert done.returncode == 2 and message in done.stderr, done.stderr


def test_a_guarded_python_is_not_also_watched_and_still_runs_the_sites_own_start_up(tmp_path):
    Path("site").mkdir()
    Path("site/sitecustomize.py").write_text("print('the site')")
    Path("run").mkdir()
    hook = install_launch_hook(tmp_path, with_package=False)
    watching = install_hook(tmp_path, {"watch.json": "{}"})
    guard = guard_settings(create_scratch(Path("run")), hook, [], GuardSpec(), run=None)
    code = "import sys; open('file', 'w'); print([f for f in sys.meta_path if type(f).__name__ == 'AfterImport'])"
    for folders in ([hook, watching], [watching, hook]):
        environment = os.environ | guard.variable() | {"PYTHONPATH": os.pathsep.join(map(str, [*folders, "site"]))}
        assert subprocess.check_output([sys.executable, "-c", code], env=environment, text=True) == "the site\n[]\n"
    # As through ssh, which a launcher may give PYTHONPATH alone.
    done = subprocess.run([sys.executable, "-c", code], env={"PYTHONPATH": str(hook)}, capture_output=True, text=True)
    assert done.returncode == 1 and "cannot guard your files" in done.stderr
    assert not Path("file").exists()


@pytest.mark.slow
def test_a_launchers_flags_take_effect_and_a_wrong_count_names_the_placeholders():
    shutil.copy(SCRIPTS / "with_accelerate.py", "train.py")
    lines = [
        "accelerate launch --cpu --num_processes {gpus} --mixed_precision bf16 train.py log",
        "torchrun --nproc-per-node 2 --master-port {master_port} train.py log",
    ]
    done = cli("run", "-m", "cluster=local", "gpus=1", "warmup=1", "steps=3", *script(*lines))
    right, wrong = runs()
    assert (right.result.status, right.spec.training.precision) == ("ok", "bf16"), done.stderr
    assert "torchrun started a job of 2 rank(s), and gpus=1" in wrong.result.reason
    assert "--nproc-per-node {gpus_per_node}" in wrong.result.reason
    assert not Path("log").exists()


@pytest.mark.slow
def test_a_submitted_job_starts_one_task_a_rank_in_the_container_on_unequal_nodes(slurm, container):
    Path("site.yaml").write_text(
        f"wrapper: {shlex.join(container.wrapper('--cleanenv'))}\npython: {container.python}\n"
        "launcher: srun\nsrun_flags: [--job-name=ranks]\ngpus_per_node: 2\n"
    )
    shutil.copy(SCRIPTS / "plain.py", "train.py")
    keys = ["gpus=3", "cluster=slurm", "cluster.site=site.yaml", "cluster.wait=true", *QUICK, *script("train.py")]
    done = cli("run", *keys)
    assert done.returncode == 0, done.stderr
    (run,) = runs()
    assert [rank.environment.host for rank in run.result.ranks] == ["node1", "node1", "node2"]
    assert run.result.ranks[0].environment.versions["torchaudio"] is None  # as it is in the container alone
    assert run.spec.origin.software["torch"]


def test_no_rank_starts_in_a_python_that_would_not_load_the_guard(monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    spec = SPEC.but(model=ModelSpec("train", "/train.py:__main__", {"command": "train.py"}))
    report = run_ranks(RunFiles(Path("run")), spec, find_task(spec, node=0), log_folder="")
    assert "cannot guard your files" in report.error
