"""What this machine has, as a short-lived process that imports torch sees it."""

import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from scaling.errors import UsageError
from scaling.study.records import load, save
from scaling.study.spec import ModelSpec


@dataclass(frozen=True)
class Gpu:
    name: str
    capability: int  # the major number: 7 is Volta, 8 is Ampere


@dataclass(frozen=True)
class Machine:
    gpus: list[Gpu]
    cores: int
    cpu_name: str
    cuda_problem: str | None = None  # why torch cannot use a driver that is there


@dataclass(frozen=True)
class ProbeRequest:
    models: list[ModelSpec]


@dataclass(frozen=True)
class ProbeAnswer:
    machine: Machine | None
    error: str | None


def probe(models: list[ModelSpec], timeout_s: float) -> Machine:
    """Describes the machine, and checks that each model's factory can be imported and called."""
    # A user's module may read torchrun's variables on import.
    environment = {**os.environ, "RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "1"}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "probe.json"
        save(path, ProbeRequest(models), durable=False)
        try:
            done = subprocess.run(
                [sys.executable, "-m", "scaling.probe", str(path)],
                env=environment,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=timeout_s,
            )
        except subprocess.TimeoutExpired as error:
            raise UsageError(
                f"Importing torch and the model took over {timeout_s:g} s. Keep training code inside the factory's "
                "function, or raise startup_timeout_s."
            ) from error
        if done.returncode != 0:
            lines = done.stderr.decode(errors="replace").strip().splitlines() or [f"exit code {done.returncode}"]
            raise UsageError(
                f"Importing torch and the model crashed: {lines[-1]}. In a new venv, run: pip install torch torchaudio"
            )
        answer = load(path, ProbeAnswer)
    if answer.machine is None:
        raise UsageError(answer.error)
    return answer.machine
