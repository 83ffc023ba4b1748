"""Starting the probe on each node, and reading its answers."""

import sys
from collections.abc import Sequence
from pathlib import Path

from scaling.errors import UsageError
from scaling.execution.cleanup import helper_folder
from scaling.execution.helper import run_helper
from scaling.execution.schedulers.slurm.allocation import Allocation
from scaling.record import secrets
from scaling.record.machine import FOLDER_NOT_SEEN, Machine, ProbeRequest
from scaling.record.serial import load, save


def probe(request: ProbeRequest, timeout_s: float, allocation: Allocation | None, output_dir: Path) -> list[Machine]:
    """This machine, or each node of the allocation. Those answer through `output_dir`, which shows that they see it."""
    prefix: Sequence[str] = []
    environment, nodes, parent = secrets.environment(), 1, None
    if allocation and allocation.needs_srun:
        (prefix, environment), nodes, parent = allocation.srun(allocation.nodes), allocation.nodes, output_dir
        output_dir.mkdir(parents=True, exist_ok=True)
    with helper_folder(parent) as folder:
        save(folder / "request.json", request)
        command = [*prefix, sys.executable, "-m", "scaling.probe", str(folder)]
        try:
            exit_code = run_helper(command, folder, environment, request.models, request.guard, timeout_s)
        except TimeoutError as error:
            raise UsageError(
                f"Importing torch and the model took over {timeout_s:g} s. Keep training code inside the factory's "
                "function, or raise startup_timeout_s."
            ) from error
        machines = [load(path, Machine) for path in folder.glob("machine-*.json")]
        if len(machines) < nodes:
            output = secrets.clean_text((folder / "log").read_text(errors="replace"))
            raise UsageError(_explain(output, exit_code, output_dir))
    return sorted(machines, key=lambda machine: machine.position)


def _explain(errors: str, exit_code: int, output_dir: Path) -> str:
    lines = [line for line in errors.strip().splitlines() if "Exited with exit code" not in line]
    if blind := [line.removesuffix(FOLDER_NOT_SEEN).strip() for line in lines if line.endswith(FOLDER_NOT_SEEN)]:
        return f"{', '.join(blind)} cannot see {output_dir}. Set output_dir to a folder that all nodes share."
    last = lines[-1] if lines else f"exit code {exit_code}"
    if last.startswith(("srun:", "slurmstepd:")):
        return f"{last}. Check that the job is still running, and that every node sees {sys.executable}."
    return f"Importing torch and the model crashed: {last}. In a new venv, run: pip install torch torchaudio"
