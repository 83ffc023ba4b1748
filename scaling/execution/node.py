"""What each node of a launch runs: `scaling.node RUN_DIR [--node N]`. It starts the node's ranks, and ends them.

It runs in the ranks' Python, inside any container, so it needs only torch and the standard library.
"""

import argparse
import contextlib
import os
import select
import shutil
import signal
import sys
import tempfile
import threading
import time
from pathlib import Path

from scaling.errors import UsageError
from scaling.execution import proc
from scaling.execution.cleanup import clean_up, delete_other_scratch, scratch_in
from scaling.execution.guarding import guard_settings
from scaling.execution.outcome import task_report_path
from scaling.execution.starting_ranks import run_ranks
from scaling.execution.task import NOT_OF_THIS_LAUNCH, find_task
from scaling.hook.folder import install_launch_hook
from scaling.rank.heartbeat import NODE_PID_VARIABLE
from scaling.rank.probes import network, rocm
from scaling.rank.sources.script import attach
from scaling.rank.tether import receive_variables
from scaling.record import secrets
from scaling.record.result import Result
from scaling.record.serial import RecordError, load, save
from scaling.record.spec import Spec
from scaling.record.store import RunFiles

STDIN = 0  # the file descriptor
EXIT_WAIT_S = 1.0  # for killed ranks
POLL_S = 0.02
_ENDING = threading.Lock()  # so that this process does not exit while its other thread cleans up


def main(argv: list[str]) -> int:
    """Run this node's ranks of a launch to their end, and return the exit code."""
    parser = argparse.ArgumentParser(prog="python -m scaling.node", description="Starts one node's ranks of a launch.")
    parser.add_argument("run_dir", type=Path)
    parser.add_argument("--node", type=int, help="this node's number, from 0 (default: the scheduler's)")
    parser.add_argument("--hook", type=Path, help="the folder from which the ranks load the guard")
    parser.add_argument("--tethered", action="store_true", help="end when standard input does")
    arguments = parser.parse_args(argv)
    if arguments.tethered:
        receive_variables()
    files = RunFiles(arguments.run_dir.absolute())
    try:
        spec = load(files.spec, Spec)
    except RecordError as error:
        raise UsageError(f"{files.folder}: {error}. Every node must see output_dir at the same path.") from error
    task = find_task(spec, arguments.node)
    if files.result.exists():
        raise UsageError(NOT_OF_THIS_LAUNCH.format(task.node))

    _set_environment(files, spec, task.node, arguments.hook)
    with tempfile.TemporaryDirectory() as log_folder:
        if spec.device == "cuda" and spec.place.nodes > 1:
            os.environ.update(network.log_variables(network.current_settings(), log_folder))
        # The launcher ends this node through standard input. We keep a copy of that, and the ranks get an empty one.
        tether = os.dup(STDIN) if arguments.tethered else None
        os.dup2(os.open(os.devnull, os.O_RDONLY), STDIN)
        threading.Thread(target=_end_with_launcher, args=(files, spec, tether, log_folder), daemon=True).start()
        try:
            report = run_ranks(files, spec, task, log_folder)
        finally:
            with _ENDING:  # If the thread above has begun to end the process, this waits for it.
                _end_ranks(files)
    if report.error or report.exit_codes:
        print(report.error or f"Ranks failed, with these exit codes: {report.exit_codes}", file=sys.stderr)
        save(task_report_path(files, task.ranks.start), report)
        return 1
    return 0


def _set_environment(files: RunFiles, spec: Spec, node: int, hook: Path | None) -> None:
    """Set the variables that this node's ranks inherit: their threads, their GPUs and the guard's settings."""
    # torchrun limits threads only for two ranks or more, which would give the baseline more than the rest.
    for variable in ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        os.environ[variable] = str(spec.training.threads)
    _hide_unused_gpus(spec, ranks=spec.layout[node])
    os.environ[NODE_PID_VARIABLE] = str(os.getpid())
    if not spec.model.is_built_in:
        scratch = scratch_in(files.folder)
        if scratch is None:
            raise UsageError("This launch has ended. Use the command that scaling.run printed last.")
        hook = hook or install_launch_hook(files.study_dir, with_package=False)
        os.environ.update(guard_settings(scratch, hook, [spec.model], spec.training.guard, files).added_to(os.environ))
    if spec.model.kind.runs_as_command:
        os.environ.update(attach.variables_for(spec.model.location, files.folder))


def _hide_unused_gpus(spec: Spec, ranks: int) -> None:
    """Set CUDA_VISIBLE_DEVICES, if this node's ranks would otherwise take GPUs that are not meant for them."""
    takes_visible_gpus = spec.model.kind.sets_up_devices  # as a script does that uses Lightning, for one
    if spec.device == "cpu":
        uses_powersgd = spec.training.ddp.compression == "powersgd"  # PyTorch's hook for it uses any GPU that it sees.
        if takes_visible_gpus or uses_powersgd:
            os.environ.update(rocm.hip_visibility(os.environ, 0))
            os.environ["CUDA_VISIBLE_DEVICES"] = ""
    elif takes_visible_gpus:
        os.environ.update(rocm.hip_visibility(os.environ, ranks))
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        gpu_ids = visible.split(",") if visible else [str(index) for index in range(ranks)]
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(gpu_ids[:ranks])


def _end_ranks(files: RunFiles) -> None:
    """Kill all of this process's descendants, and delete the launch's scratch folders on this node's own disks.

    The ranks have nothing to save, so they get no time to exit.
    """
    pids = proc.descendants()
    for pid in pids:
        with contextlib.suppress(OSError):
            os.kill(pid, signal.SIGKILL)
    deadline = time.monotonic() + EXIT_WAIT_S
    while any(proc.status_of(pid) for pid in pids) and time.monotonic() < deadline:
        time.sleep(POLL_S)
    if scratch := scratch_in(files.folder):
        delete_other_scratch(scratch)


def _end_with_launcher(files: RunFiles, spec: Spec, tether: int | None, log_folder: str) -> None:
    """Wait until the launch is over or its launcher has gone, and then end the ranks and this process.

    `tether` is the descriptor of a pipe from the launcher. The launcher writes to the pipe to end the launch, and the
    system closes it if the launcher dies, even of SIGKILL. It is None on a node that was started by hand, which only
    waits for the result file.
    """
    while not files.result.exists():
        if _wait_for_input(tether, timeout_s=1.0):
            break
    _ENDING.acquire()  # This lock is never released, so the main thread cannot exit during the clean-up below.
    launcher_died = tether is not None and _is_closed(tether)
    if launcher_died and not files.result.exists():
        with contextlib.suppress(OSError):
            save(files.result, Result("lost", "its launcher was killed", time.time()))
    _end_ranks(files)
    shutil.rmtree(log_folder, ignore_errors=True)
    if launcher_died and not spec.model.is_built_in:  # The launcher would have cleaned up after the user's code.
        clean_up(files, secrets.known_values())
    os._exit(_exit_code_of(files))


def _exit_code_of(files: RunFiles) -> int:
    """Return 0 if a launch's stored result is "ok", and 1 if it is not or there is none.

    The first node may store a successful result while the ranks of another are still exiting.
    """
    try:
        result = load(files.result, Result)
    except RecordError:
        return 1
    return 0 if result.status == "ok" else 1


def _is_closed(descriptor: int) -> bool:
    """Return whether a pipe's other end has been closed with nothing left to read. It does not wait."""
    return _wait_for_input(descriptor, timeout_s=0) and os.read(descriptor, 1) == b""


def _wait_for_input(descriptor: int | None, timeout_s: float) -> bool:
    """Return whether a file descriptor can be read, or was closed, within the time. With None, only sleep."""
    watched = [] if descriptor is None else [descriptor]
    readable, _, _ = select.select(watched, [], [], timeout_s)
    return bool(readable)
