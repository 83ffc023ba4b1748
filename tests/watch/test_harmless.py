"""A watched job is the user's real job: it has the same output and exit code, and gets its signals, whatever we do."""

import contextlib
import json
import os
import pty
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from scaling.record.watched.log import WatchSettings, job_folders
from scaling.watch.command import SPREAD_S
from scaling.watch.session import open_session
from tests.support import REPOSITORY, wait_for

WATCH = [sys.executable, "-m", "scaling.watch", "--output-dir", "."]
JOB = str(REPOSITORY / "tests" / "scripts" / "job.py")
NO_MOUNTS = 77
# It prints each signal that it gets, until its input ends.
LISTENER = """
import os, signal
for number in (signal.SIGTERM, signal.SIGINT, signal.SIGUSR1, signal.SIGHUP, signal.SIGRTMIN):
    signal.signal(number, lambda number, frame: os.write(1, b"%d\\n" % number))
os.write(1, b"ready\\n")
os.read(0, 1)
"""
CAPTURING = """
import torch
model = torch.nn.Linear(8, 8).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
batch = torch.ones(4, 8, device="cuda")
def step():
    optimizer.zero_grad()
    model(batch).sum().backward()
    optimizer.step()
with torch.cuda.stream(torch.cuda.Stream()):
    for _ in range(3):
        step()
with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
    step()
graph.replay()
step()
torch.cuda.synchronize()
print("replayed")
"""


def forked_jobs(module, folder):
    """Return how each of a module's jobs went with and without watching."""
    command = [sys.executable, "-m", "tests.watch.forks", f"tests.watch.{module}", folder]
    done = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def ending_of(outcome):
    return outcome["exit_code"], outcome["stdout"].splitlines(), outcome["stderr"]


def stored_text(study):
    """Return the text of all files in a study but the copy of our code."""
    files = [path for path in Path(study).rglob("*") if path.is_file() and "_scaling" not in path.parts]
    return "".join(path.read_text(errors="replace") for path in files)


@pytest.mark.slow
def test_a_jobs_habits_work_as_they_do_unwatched(tmp_path):
    outcomes = forked_jobs("habits", tmp_path)
    for name, outcome in outcomes.items():
        assert outcome["unwatched"]["exit_code"] == 0, outcome["unwatched"]["stderr"]
        assert ending_of(outcome["watched"]) == ending_of(outcome["unwatched"]), name
        assert outcome["watched"]["steps"] == outcome["expected_steps"], name
    assert "[True, True, True, True, True]" in outcomes["frees_its_model"]["watched"]["stdout"]
    stored = stored_text(outcomes["has_keys_everywhere"]["watched"]["study"])
    assert "were refused" in stored and "NCCL_AUTH_TOKEN" in stored and "--out=runs/***" in stored
    assert "KEY-" not in stored


@pytest.mark.slow
def test_compiled_jobs_keep_their_graphs_and_losses(tmp_path):
    # The search for the model begins or ends between two calls of these, and the backward pass gains our hook.
    compiled_once_more = ("a_loss_function_after_eager_steps", "a_teacher_that_runs_first", "the_backward_pass")
    for name, outcome in forked_jobs("compiling", tmp_path).items():
        exit_code, lines, stderr = ending_of(outcome["watched"])
        if name in compiled_once_more:
            last_graph = max(index for index, line in enumerate(lines) if line.startswith("graph:"))
            del lines[last_graph]
        assert outcome["unwatched"]["exit_code"] == 0, outcome["unwatched"]["stderr"]
        assert (exit_code, lines, stderr) == ending_of(outcome["unwatched"]), name
        assert outcome["watched"]["steps"] == outcome["expected_steps"], name


@pytest.mark.slow
@pytest.mark.parametrize("module", ["faults", "faults_beside_a_peer"])
def test_a_fault_of_ours_or_of_the_disk_costs_the_job_one_line(tmp_path, module):
    outcomes = forked_jobs(module, tmp_path)
    untried = [name for name, outcome in outcomes.items() if outcome["watched"]["exit_code"] == NO_MOUNTS]
    for name, outcome in outcomes.items():
        if name in untried:
            continue
        exit_code, lines, stderr = ending_of(outcome["watched"])
        assert (exit_code, lines, "") == ending_of(outcome["unwatched"]), (name, stderr)
        assert exit_code == 0
        assert stderr.startswith("scaling.watch: ") and stderr.count("\n") == 1, (name, stderr)
        assert ("planted" in stderr) == name.startswith(("before-", "after-")), (name, stderr)
        assert Path(outcome["watched"]["study"]).exists() == ("deleted" not in name), name
    if untried:
        pytest.skip(f"mounting a file system needs root, so these were left out: {', '.join(untried)}")


@pytest.mark.slow
def test_a_step_can_be_captured_in_a_cuda_graph(gpu_sandbox):
    done = subprocess.run([*WATCH, "--", sys.executable, "-c", CAPTURING], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "replayed\n"), done.stderr
    assert "scaling.watch: recorded" in done.stderr and done.stderr.count("scaling.watch") == 1


@contextlib.contextmanager
def started(command, **options):
    """Start a command in a session of its own, and end all of that when the block ends."""
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True} | options
    with subprocess.Popen(command, start_new_session=True, **options) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def family_when_ready(watch):
    """Wait until the listener and both bystanders run, and return them."""
    assert watch.stdout.readline() == "ready\n"
    parent = psutil.Process(watch.pid)
    wait_for(lambda: [child.name() for child in parent.children()].count("cat") == 2)
    return parent.children()


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def wait_until_watch_has_acted(bystanders):
    """Wait until `watch` has dealt with a signal, for which it replaces its bystanders."""
    wait_for(lambda: not any(bystander.is_running() for bystander in bystanders))
    time.sleep(SPREAD_S / 4)


@pytest.mark.slow
@pytest.mark.parametrize("prelude", ["", "import os; os.setpgrp()"], ids=["in our group", "in a group of its own"])
def test_each_signal_reaches_the_job_once(prelude):
    def to_all(pid, number):  # as a scheduler does
        for process in [*psutil.Process(pid).children(), psutil.Process(pid)]:
            process.send_signal(number)

    sent = [(os.kill, number) for number in (signal.SIGTERM, signal.SIGINT, signal.SIGUSR1, signal.SIGHUP)]
    sent += [(os.killpg, number) for _, number in sent]
    sent += [(to_all, signal.SIGTERM), (os.killpg, signal.SIGRTMIN)]
    with started([*WATCH, "--", sys.executable, "-c", prelude + LISTENER]) as watch:
        family_when_ready(watch)
        for send, number in sent:
            bystanders = [child for child in psutil.Process(watch.pid).children() if child.name() == "cat"]
            send(watch.pid, number)
            assert watch.stdout.readline() == f"{number:d}\n"
            wait_until_watch_has_acted(bystanders)
        family = psutil.Process(watch.pid).children()
        assert watch.communicate()[0] == "" and watch.returncode == 0
        assert not any(process.is_running() for process in family)


@pytest.mark.slow
def test_ctrl_c_on_a_terminal_reaches_the_job_once():
    keyboard, terminal = pty.openpty()
    # The leader of a session takes the first terminal that it opens for its own.
    line = f"exec {shlex.join([*WATCH, '--', sys.executable, '-c', LISTENER])} <> {os.ttyname(terminal)}"
    with started(["bash", "-c", line]) as watch:
        bystanders = [child for child in family_when_ready(watch) if child.name() == "cat"]
        os.write(keyboard, b"\x03")
        wait_until_watch_has_acted(bystanders)
        os.write(keyboard, b"\n")
        assert watch.communicate()[0] == f"{signal.SIGINT:d}\n" and watch.returncode == 0
    os.close(keyboard)
    os.close(terminal)


def test_killing_watch_kills_the_command_and_leaves_nothing():
    with started([*WATCH, "--", "sh", "-c", "echo ready; exec sleep 600"]) as watch:
        family = family_when_ready(watch)
        watch.kill()
        wait_for(lambda: all(is_gone(process) for process in family), timeout_s=20)


@pytest.mark.parametrize(("ending", "exit_code"), [("exit 7", 7), ("kill -TERM $$", -signal.SIGTERM)])
def test_a_script_under_nohup_keeps_its_files_and_its_ending(ending, exit_code):
    reading, writing = os.pipe()
    script = Path("job.sh")  # It has no first line that names its shell.
    script.write_text(f"kill -HUP $$ $PPID; cat; echo inherited > /dev/fd/{writing}; {ending}\n")
    script.chmod(0o755)
    done = subprocess.run(["nohup", *WATCH, "--", "./job.sh"], input=b"input", capture_output=True, pass_fds=[writing])
    os.close(writing)
    assert (done.returncode, done.stdout, os.read(reading, 100)) == (exit_code, b"input", b"inherited\n")
    os.close(reading)


def test_no_key_of_the_command_is_stored_or_printed():
    label = "KEY-of-flag at https://me:KEY-of-url@host"
    done = subprocess.run([*WATCH, "--label", label, "--", "true", "--token", "KEY-of-flag"], capture_output=True)
    assert b"nothing was recorded" in done.stderr and b"KEY-" not in done.stderr
    assert "*** at https://me:***@host" in stored_text("default") and "KEY-" not in stored_text("default")


def test_a_plain_python_loads_only_sitecustomize_and_still_runs_the_sites_own():
    def printed(environment):
        command = [sys.executable, "-c", "import sys; print(*sys.modules)"]
        return set(subprocess.check_output(command, env=environment, text=True).split())

    outer, inner = (open_session(Path(name).absolute(), WatchSettings()) for name in ("outer", "inner"))
    assert printed(outer.added_to(os.environ)) - printed(os.environ) <= {"sitecustomize"}
    Path("site").mkdir()
    Path("site/sitecustomize.py").write_text("print('own-site')")
    with_site = os.environ | {"PYTHONPATH": "site"}
    assert "own-site" in printed(with_site)
    assert printed(inner.added_to(outer.added_to(with_site))) == printed(with_site)


@pytest.mark.slow
def test_a_job_under_watch_twice_is_recorded_once_and_keeps_that_when_all_is_killed():
    def steps_recorded():
        files = [folder / "0.json" for folder in job_folders(Path("default"))]
        return [json.loads(file.read_text())["position"]["steps_done"] for file in files if file.exists()]

    Path("own").mkdir()
    Path("own/scaling.py").write_text("IS_THE_JOBS = True")
    Path("own/train.py").write_text(f"from scaling import IS_THE_JOBS\nimport runpy\nrunpy.run_path({JOB!r})")
    job = [sys.executable, "own/train.py", "--steps", "8000"]
    with started(["bash", "-c", f'eval "$({shlex.join(WATCH)} --env)"; {shlex.join([*WATCH, "--", *job])}']):
        wait_for(lambda: sum(steps_recorded()) > 10)
    (steps,) = steps_recorded()
    assert 10 < steps < 8000
