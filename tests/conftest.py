import compileall
import importlib.util
import json
import os
import shutil
import signal
import subprocess
import tempfile
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, settings

from scaling import entry
from scaling.console import run_command
from tests.container import ContainerUnavailable, build_container
from tests.quick_plots import lay_out_only
from tests.sandbox.gpus import SandboxUnavailable, build_sandbox, variables_for
from tests.sandbox.logs import log_lines
from tests.support import REPOSITORY, wait_for

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--device", choices=("cpu", "cuda"), default="cpu", help="for the tests in tests/gpu")
    parser.addoption("--all", action="store_true", help="also run the tests that are marked as slow")


def pytest_collection_modifyitems(config, items):
    """Leave out the slow tests, unless --all is given or files are named. Start the files that have most of them."""
    slow = [item for item in items if item.get_closest_marker("slow")]
    if not config.getoption("--all") and config.args_source != pytest.Config.ArgsSource.ARGS:
        config.hook.pytest_deselected(items=slow)
        items[:] = [item for item in items if not item.get_closest_marker("slow")]
    slow_by_file = Counter(item.path for item in slow)
    items.sort(key=lambda item: -slow_by_file[item.path])


def pytest_configure(config):
    """Unless --device=cuda is given, the tests see no GPU. They see nothing of the user's cluster, cache or MLflow."""
    signal.signal(signal.SIGINT, signal.default_int_handler)  # in the background, a shell has it ignored
    if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:  # Under nohup. Children inherit that, but not a handler.
        signal.signal(signal.SIGHUP, lambda *_: None)
    cache = tempfile.TemporaryDirectory()
    config.add_cleanup(cache.cleanup)
    compileall.compile_dir(REPOSITORY / "scaling", quiet=2)  # once, and not again in each process that a test starts
    hidden = ["NCCL_"] if config.getoption("--device") == "cpu" else []  # a site may need its own
    for name in list(os.environ):
        if name.startswith(("MLFLOW_", "SLURM", "SBATCH_", "SCALING_SITE", *hidden, "LIBRISPEECH_", "FORCE_COLOR")):
            del os.environ[name]
    os.environ.update(SCALING_CACHE_DIR=cache.name, MLFLOW_DISABLE_TELEMETRY="true")
    os.environ["TMPDIR"] = cache.name  # so that the launches of another test run are not taken for neighbours
    os.environ["OMP_NUM_THREADS"] = "1"  # on a busy machine, threads that spin for one another take minutes
    if config.getoption("--device") == "cpu":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    if os.environ.get("SCALING_TEST_DATA"):
        os.environ["SCALING_TEST_DATA"] = str(Path(os.environ["SCALING_TEST_DATA"]).resolve())


def pytest_runtest_logreport(report):
    """For scripts/gpu-check: a line as each test ends, so that one which hangs loses nothing before it."""
    if (path := os.environ.get("SCALING_TEST_REPORT")) and (report.when == "call" or not report.passed):
        reason = report.longrepr[2].removeprefix("Skipped: ") if report.skipped else report.longreprtext[-4000:]
        check = {"name": report.head_line, "outcome": report.outcome, "reason": reason or None}
        with Path(path).open("a") as file:
            print(json.dumps(check | {"figures": dict(report.user_properties)}), file=file)


@pytest.fixture(autouse=True)
def _own_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def _wide_terminal(monkeypatch):
    """Keeps each sentence on one line, where a test can find it. tests/report/test_terminal.py tests the wrapping."""
    monkeypatch.setenv("COLUMNS", "2000")


@pytest.fixture(autouse=True)
def _quick_plots(request, monkeypatch):
    if not request.node.get_closest_marker("plots") and importlib.util.find_spec("matplotlib"):
        monkeypatch.setattr("scaling.report.plots.render", lay_out_only)
        monkeypatch.setenv("SCALING_TEST_QUICK_PLOTS", "1")


@pytest.fixture(scope="session")
def shared():
    if not os.environ.get("SCALING_TEST_DATA"):
        pytest.skip("SCALING_TEST_DATA is unset: it names the folder with real audio and published tables")
    return Path(os.environ["SCALING_TEST_DATA"])


@pytest.fixture(scope="session")
def sandbox():
    """A real SLURM: a head and two nodes of 8 made-up GPUs, with no route out."""
    search = f"{os.environ['PATH']}:/usr/sbin:/sbin"
    if missing := [
        name for name in ("slurmctld", "slurmd", "sbatch", "munged", "ip") if not shutil.which(name, path=search)
    ]:
        pytest.skip(f"the SLURM sandbox needs {', '.join(missing)}: see scripts/slurm-sandbox.sh")
    if os.geteuid() != 0 or subprocess.run(["unshare", "-nmu", "true"]).returncode:
        pytest.skip("the SLURM sandbox needs root, with the right to make namespaces")
    script = str(REPOSITORY / "scripts" / "slurm-sandbox.sh")
    with tempfile.TemporaryDirectory(prefix="slurm", dir="/tmp") as folder:  # munge needs a path that all may enter
        Path(folder).chmod(0o755)
        subprocess.run([script, "up", folder], check=True, cwd="/")
        yield SimpleNamespace(folder=folder, on=lambda host, *command: [script, "exec", folder, host, *command])
        subprocess.run([script, "down", folder], check=True, cwd="/")


@pytest.fixture
def slurm(sandbox, monkeypatch):
    """Puts the sandbox's commands on PATH, and leaves its queue empty."""
    monkeypatch.setenv("SLURM_CONF", f"{sandbox.folder}/slurm.conf")
    monkeypatch.setenv("PATH", f"{sandbox.folder}/bin:{os.environ['PATH']}")
    yield sandbox
    subprocess.run(["scancel", "--partition=gpu"], check=True)
    wait_for(lambda: not subprocess.check_output(["squeue", "--noheader"]))


@pytest.fixture(scope="session")
def container(tmp_path_factory):
    """A real Apptainer container, whose Python has torch and not our package. See tests/container.py."""
    try:
        return build_container(tmp_path_factory.mktemp("image"))
    except ContainerUnavailable as error:
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def gpu_sandbox_variables():
    try:
        return build_sandbox()
    except SandboxUnavailable as error:
        pytest.skip(str(error))


@pytest.fixture
def gpu_sandbox(gpu_sandbox_variables, tmp_path_factory, monkeypatch):
    """Gives the processes that a test starts 8 GPUs of their own. Call it to set knobs, as in (slow="1:1.5")."""
    for name, value in variables_for(tmp_path_factory.mktemp("gpus"), gpu_sandbox_variables).items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    def set_knobs(**knobs):
        for name, value in knobs.items():
            monkeypatch.setenv(f"GPU_SANDBOX_{name.upper()}", str(value))

    yield set_knobs
    assert not [line for line in log_lines() if line.kind == "FAULT"]


@pytest.fixture
def call(capsys):
    """Runs a command in this process. A traceback fails the test."""

    def call(command, *arguments):
        capsys.readouterr()
        code = run_command(entry.command(command), [str(item) for item in arguments])
        out, err = capsys.readouterr()
        return SimpleNamespace(returncode=code, stdout=out, stderr=err)

    return call


@pytest.fixture
def plan(call):
    def plan(*arguments):
        done = call("plan", *arguments, "--json")
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    return plan
