"""What each node has, as a short-lived process that imports torch sees it."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from scaling.errors import UsageError
from scaling.execution.slurm.allocation import Allocation
from scaling.rank.probes.cuda_build import Build
from scaling.record.serial import load, save
from scaling.record.spec import ModelSpec

IMPORT_WAY_OUT = " Mend that, and keep training code inside the function."
FOLDER_NOT_SEEN = "cannot see the probe's folder"


@dataclass(frozen=True)
class Gpu:
    name: str
    capability: int  # the major number: 7 is Volta, 8 is Ampere


@dataclass(frozen=True)
class Machine:
    gpus: list[Gpu]
    cores: int
    cpu_name: str
    name: str = "this machine"
    position: int = 0  # among the allocation's nodes
    allotted_gpus: int = 0  # by SLURM, whether or not CUDA finds them
    driver: str | None = None
    versions: dict[str, str | None] = field(default_factory=dict)
    build: Build | None = None
    cuda_problem: str | None = None  # why torch cannot use a driver that is there
    torchaudio_problem: str | None = None
    model_problem: str | None = None
    missing_paths: list[str] = field(default_factory=list)
    cpu_precisions: list[str] = field(default_factory=list)  # of fp16 and bf16, those that it has instructions for


@dataclass(frozen=True)
class ProbeRequest:
    models: list[ModelSpec]  # each factory is imported, and its arguments are checked
    paths: list[str]  # that should exist


def probe(request: ProbeRequest, timeout_s: float, allocation: Allocation | None, output_dir: Path) -> list[Machine]:
    """This machine, or each node of the allocation. Those answer through `output_dir`, which shows that they see it."""
    prefix: Sequence[str] = []
    environment, nodes, parent = dict(os.environ), 1, None
    if allocation and allocation.needs_srun:
        (prefix, environment), nodes, parent = allocation.srun(allocation.nodes), allocation.nodes, output_dir
        output_dir.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".probe-", dir=parent) as folder:
        save(Path(folder, "request.json"), request)
        try:
            done = subprocess.run(
                [*prefix, sys.executable, "-m", "scaling.probe", folder],
                # A user's module may read torchrun's variables on import.
                env=environment | {"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "1"},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=timeout_s,
            )
        except subprocess.TimeoutExpired as error:
            raise UsageError(
                f"Importing torch and the model took over {timeout_s:g} s. Keep training code inside the factory's "
                "function, or raise startup_timeout_s."
            ) from error
        machines = [load(path, Machine) for path in Path(folder).glob("machine-*.json")]
    if len(machines) < nodes:
        raise UsageError(_explain(done.stderr.decode(errors="replace"), done.returncode, output_dir))
    return sorted(machines, key=lambda machine: machine.position)


def _explain(errors: str, exit_code: int, output_dir: Path) -> str:
    lines = [line for line in errors.strip().splitlines() if "Exited with exit code" not in line]
    if blind := [line.removesuffix(FOLDER_NOT_SEEN).strip() for line in lines if line.endswith(FOLDER_NOT_SEEN)]:
        return f"{', '.join(blind)} cannot see {output_dir}. Set output_dir to a folder that all nodes share."
    last = lines[-1] if lines else f"exit code {exit_code}"
    if last.startswith(("srun:", "slurmstepd:")):
        return f"{last}. Check that the job is still running, and that every node sees {sys.executable}."
    return f"Importing torch and the model crashed: {last}. In a new venv, run: pip install torch torchaudio"
