"""Starting the probe on each node, and reading its answers."""

import sys
from pathlib import Path

from scaling.errors import UsageError
from scaling.execution.cleanup import helper_folder
from scaling.execution.helper import run_helper
from scaling.execution.node_command import python_command, starter_for
from scaling.execution.schedulers.protocol import Allocation, Starter
from scaling.record import secrets
from scaling.record.machine import FOLDER_NOT_SEEN, Machine, ProbeRequest
from scaling.record.serial import load, save


def probe(request: ProbeRequest, timeout_s: float, allocation: Allocation | None, output_dir: Path) -> list[Machine]:
    """Run the probe on this machine, or on each node of the allocation, and return its findings in the nodes' order.

    The probe is a short process that imports torch and the models. Other nodes answer through a file in `output_dir`,
    which also shows that they see it. Raise UsageError if any node does not answer.
    """
    nodes = allocation.nodes if allocation else 1
    starter = starter_for(allocation, nodes)
    shared_folder = None
    if starter.prefix:  # The probe may run on other machines, which cannot see our temporary folder.
        shared_folder = output_dir
        shared_folder.mkdir(parents=True, exist_ok=True)
    with helper_folder(shared_folder) as folder:
        save(folder / "request.json", request)
        command = [*starter.prefix, *python_command("scaling.probe", [str(folder)])]
        try:
            exit_code = run_helper(command, folder, starter.environment, request.models, request.guard, timeout_s)
        except TimeoutError as error:
            raise UsageError(
                f"Importing torch and the model took over {timeout_s:g} s. Keep training code inside the factory's "
                "function, or raise startup_timeout_s."
            ) from error
        machines = [load(path, Machine) for path in folder.glob("machine-*.json")]
        if len(machines) < nodes:
            output = secrets.clean_text((folder / "log").read_text(errors="replace"))
            raise UsageError(_explain_failure(output, exit_code, starter, output_dir))
    return sorted(machines, key=lambda machine: machine.position)


def _explain_failure(output: str, exit_code: int, starter: Starter, output_dir: Path) -> str:
    """Return the message for a probe that some node did not answer, from the probe's output."""
    # The scheduler's remark that a task has exited would hide the line before it, which says why.
    lines = [line for line in output.strip().splitlines() if "Exited with exit code" not in line]
    blind_nodes = [line.removesuffix(FOLDER_NOT_SEEN).strip() for line in lines if line.endswith(FOLDER_NOT_SEEN)]
    if blind_nodes:
        return f"{', '.join(blind_nodes)} cannot see {output_dir}. Set output_dir to a folder that all nodes share."
    last = lines[-1] if lines else f"exit code {exit_code}"
    if last.startswith(starter.error_prefixes):
        return f"{last}. Check that the job is still running, and that every node sees {sys.executable}."
    return f"Importing torch and the model crashed: {last}. In a new venv, run: pip install torch torchaudio"
