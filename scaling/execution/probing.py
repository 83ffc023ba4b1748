"""Starting the probe on each node, and reading its answers."""

import re
import shlex
import sys
from pathlib import Path

from scaling.errors import UsageError
from scaling.execution.cleanup import helper_folder
from scaling.execution.helper import run_helper
from scaling.execution.node_command import hook_for, keeping_task_variables, node_command, starter_for
from scaling.execution.schedulers.protocol import Allocation, Starter, Step
from scaling.rank.tether import NO_INPUT
from scaling.record import secrets
from scaling.record.machine import FOLDER_NOT_SEEN, Machine, ProbeRequest
from scaling.record.runtime import Runtime
from scaling.record.serial import load, save

NAME_A_PYTHON = "Set cluster.python to a Python that has torch 2.6 or later, such as cluster.python=python3."


def probe(request: ProbeRequest, timeout_s: float, allocation: Allocation | None, output_dir: Path) -> list[Machine]:
    """Run the probe on this machine, or on each node of the allocation, and return its findings in the nodes' order.

    The probe is a short process that imports torch and the models. Other nodes answer through a file in `output_dir`,
    which also shows that they see it. Raise UsageError if any node does not answer.
    """
    runtime = request.runtime
    nodes = allocation.nodes if allocation else 1
    starter = starter_for(allocation, Step(nodes, runtime=runtime))
    shared_folder = None
    if starter.prefix or runtime.is_foreign:  # Another machine or a container may not see our temporary folder.
        shared_folder = output_dir
        shared_folder.mkdir(parents=True, exist_ok=True)
    with helper_folder(shared_folder) as folder:
        save(folder / "request.json", request)
        hook = hook_for(request.models, runtime, folder)
        on_node = node_command("scaling.probe", [str(folder)], runtime, hook)
        command = [*starter.prefix, *keeping_task_variables(on_node, runtime)]
        try:
            exit_code = run_helper(command, folder, starter.environment, request.models, request.guard, timeout_s, hook)
        except (FileNotFoundError, PermissionError) as error:
            if not runtime.python or error.filename != runtime.python:
                raise
            raise UsageError(
                f"cluster.python={runtime.python} cannot be run: {error.strerror}. {NAME_A_PYTHON}"
            ) from error
        except TimeoutError as error:
            raise UsageError(
                f"Importing torch and the model took over {timeout_s:g} s. Keep training code inside the factory's "
                "function, or raise startup_timeout_s."
            ) from error
        machines = [load(path, Machine) for path in folder.glob("machine-*.json")]
        if len(machines) < nodes:
            output = secrets.clean_text((folder / "log").read_text(errors="replace"))
            raise UsageError(_explain_failure(output, exit_code, starter, runtime, output_dir))
    return sorted(machines, key=lambda machine: machine.position)


def _explain_failure(output: str, exit_code: int, starter: Starter, runtime: Runtime, output_dir: Path) -> str:
    """Return the message for a probe that some node did not answer, from the probe's output."""
    # The scheduler's remark that a task has exited would hide the line before it, which says why.
    lines = [line for line in output.strip().splitlines() if "Exited with exit code" not in line]
    blind_nodes = [line.removesuffix(FOLDER_NOT_SEEN).strip() for line in lines if line.endswith(FOLDER_NOT_SEEN)]
    last = lines[-1] if lines else f"exit code {exit_code}"
    if runtime.is_foreign:
        return _explain_foreign_failure(output, last, runtime, output_dir)
    if blind_nodes:
        return f"{', '.join(blind_nodes)} cannot see {output_dir}. Set output_dir to a folder that all nodes share."
    if last.startswith(starter.error_prefixes):
        return f"{last}. Check that the job is still running, and that every node sees {sys.executable}."
    return f"Importing torch and the model crashed: {last}. In a new venv, run: pip install torch torchaudio"


def _explain_foreign_failure(output: str, last_line: str, runtime: Runtime, output_dir: Path) -> str:
    """Return the message for a probe that failed in the site's own environment, with the line that mends it."""
    python = runtime.python or sys.executable
    ranks_python = f"The ranks' Python, {python},"
    if "can't open file" in output or FOLDER_NOT_SEEN in output:
        folder = output_dir.resolve()
        return f"{ranks_python} cannot see {folder}. {_how_to_bind(folder, runtime)}, or choose another output_dir."
    if "cannot see the working folder" in output:
        return f"{ranks_python} cannot see the working folder. {_how_to_bind(Path.cwd(), runtime)}."
    if "Read-only file system" in output:
        return f"{ranks_python} cannot write to {output_dir}. Mount it writable, or choose another output_dir."
    if "No module named 'torch'" in output:
        return f"{ranks_python} has no torch. {NAME_A_PYTHON}"
    if too_old := re.search(r"(Python|torch) \S+ is too old", output):
        return (
            f"{ranks_python} cannot be used: {too_old[0]}. Set cluster.python to Python 3.10 and torch 2.6, or later."
        )
    if NO_INPUT in output:
        return "cluster.wrapper does not pass its standard input on. For docker and podman, add --interactive."
    if re.search(f"{re.escape(python)}.*(no such file|not found)", output, re.IGNORECASE):
        return f"{ranks_python} was not found: {last_line}. {NAME_A_PYTHON}"
    keys = " and ".join(key for key in runtime.changed_keys() if key != "cluster.launcher")
    return f"{ranks_python} did not start or crashed: {last_line.rstrip('.')}. Check {keys}."


def _how_to_bind(folder: Path, runtime: Runtime) -> str:
    """Return the advice for a folder that the ranks' Python does not see, without a full stop."""
    if runtime.wrapper:
        return f"Mount it at the same path in cluster.wrapper, as with Apptainer's --bind {shlex.quote(str(folder))}"
    return "Mount it at the same path on every node, and in any container"
