"""The three ways in which a node starts its ranks: with our torchrun, with the user's launcher, or one by one."""

import dataclasses
import gc
import os
import subprocess
import sys
import time

from scaling.errors import UsageError, one_line
from scaling.execution import rendezvous
from scaling.execution.task import Task
from scaling.hook.folder import OUR_STARTER
from scaling.record.result import NodeReport
from scaling.record.script import NodePlaceholders, launcher_in, launcher_line, script_line
from scaling.record.spec import Spec
from scaling.record.store import RunFiles

POLL_S = 0.05
EXIT_UNLESS_GUARDED = "import os, posix, sys; sys.exit(os.open is posix.open)"  # The guard replaces the first.
TIMEOUT_MARGIN_S = 60  # torchrun waits longer than the launcher, whose message says which node is missing.


def run_ranks(files: RunFiles, spec: Spec, task: Task, log_folder: str) -> NodeReport:
    """Run a task's ranks until all have ended or one has failed, and return a report with any error or exit codes."""
    report = NodeReport(task.node, rendezvous.own_names())
    try:
        if not spec.model.is_built_in:
            _check_that_python_loads_the_guard()
        if launcher_in(spec.model):
            exit_codes = _run_users_launcher(files, spec, task)
        elif spec.place.runtime.is_task_per_rank:
            exit_codes = _run_one_by_one(files, spec, task)
        else:
            exit_codes = _run_torchrun(files, spec, task, log_folder)
    except UsageError as error:
        return dataclasses.replace(report, error=str(error))
    except Exception as error:
        return dataclasses.replace(report, error=one_line(error))
    return dataclasses.replace(report, exit_codes={str(rank): code for rank, code in exit_codes.items()})


def _check_that_python_loads_the_guard() -> None:
    """Raise UsageError unless a new process of this Python starts under the guard. The user's code would run bare."""
    if subprocess.call([sys.executable, "-c", EXIT_UNLESS_GUARDED]):
        raise UsageError(
            f"{sys.executable} does not load the first sitecustomize on PYTHONPATH, so it cannot guard your files. "
            "Name another Python with cluster.python."
        )


def _rank_line(files: RunFiles, spec: Spec) -> list[str]:
    """Return the arguments of a rank's Python: the user's script, or else our worker."""
    if spec.model.kind.runs_as_command:
        return script_line(spec, files.folder)
    return [str(OUR_STARTER), "scaling.worker", str(files.folder)]


def _run_torchrun(files: RunFiles, spec: Spec, task: Task, log_folder: str) -> dict[int, int]:
    """Run torchrun in this process, and return the exit code of each rank that failed."""
    # torchrun is imported before a port is chosen, so that it takes the port without delay.
    gc.disable()  # Collections find no garbage in torch's import, and take a quarter of its time.
    from torch.distributed import run as torchrun
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError

    gc.freeze()
    gc.enable()
    flags = [
        f"--nnodes={spec.place.nodes}",
        f"--nproc-per-node={len(task.ranks)}",
        f"--rdzv-id={spec.origin.run_id}",
        "--max-restarts=0",
        f"--log-dir={log_folder}",
        *_rendezvous_flags(files, spec, task),
    ]
    options = torchrun.parse_args([*flags, "--no-python", sys.executable])
    # The rank's arguments are kept from torchrun's parser, which takes some for its own, and from its `$` macros.
    options.training_script_args = [word.replace("$", "$$") for word in ("-u", *_rank_line(files, spec))]
    try:
        torchrun.run(options)
    except ChildFailedError as error:
        return {rank: failure.exitcode for rank, failure in error.failures.items()}
    return {}


def _rendezvous_flags(files: RunFiles, spec: Spec, task: Task) -> list[str]:
    """Wait for the launch's other nodes, and return the flags with which torchrun on this node reaches the first."""
    if spec.place.nodes == 1:  # Port 0 is any free one.
        address = rendezvous.use_loopback()
        return ["--rdzv-backend=c10d", f"--rdzv-endpoint={address}:0", f"--local-addr={address}"]
    master = rendezvous.meet(files, spec, task)
    timeout_s = round(spec.timing.startup_timeout_s) + TIMEOUT_MARGIN_S
    return [
        f"--node-rank={task.node}",
        f"--master-addr={master.address}",
        f"--master-port={master.port}",
        f"--rdzv-conf=timeout={timeout_s}",
    ]


def _run_users_launcher(files: RunFiles, spec: Spec, task: Task) -> dict[int, int]:
    """Run the launcher that `model.command` starts with. It tells no rank's exit code, so raise if it fails."""
    master = rendezvous.meet(files, spec, task)
    node = NodePlaceholders(node_rank=task.node, master_addr=master.address, master_port=master.port)
    exit_code = subprocess.call([sys.executable, "-u", *launcher_line(spec, files.folder, node)])
    if exit_code:
        raise UsageError(f"it exited with code {exit_code}.")
    return {}


def _run_one_by_one(files: RunFiles, spec: Spec, task: Task) -> dict[int, int]:
    """Start each of a task's ranks with the variables that torchrun would give it. Return the failed ones' codes."""
    master = rendezvous.meet(files, spec, task)
    processes = {}
    for rank in task.ranks:
        variables = {
            "RANK": rank,
            "LOCAL_RANK": rank - task.ranks_of_node.start,
            "GROUP_RANK": task.node,
            "WORLD_SIZE": spec.gpus,
            "LOCAL_WORLD_SIZE": len(task.ranks_of_node),
            "MASTER_ADDR": master.address,
            "MASTER_PORT": master.port,
        }
        environment = os.environ | {name: str(value) for name, value in variables.items()}
        processes[rank] = subprocess.Popen([sys.executable, "-u", *_rank_line(files, spec)], env=environment)
    while True:
        exit_codes = {rank: process.poll() for rank, process in processes.items()}
        failed = {rank: code for rank, code in exit_codes.items() if code}
        if failed or None not in exit_codes.values():
            return failed
        time.sleep(POLL_S)
