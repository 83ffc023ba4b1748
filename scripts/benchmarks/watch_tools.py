"""The commands that start one script bare, under `scaling.watch`, and under TraceML."""

import importlib.metadata
import os
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from scaling.errors import UsageError

BARE = "bare"
WATCH = "watch"
TRACEML = "traceml"
TRACEML_VARIABLE = "SCALING_TRACEML"  # the folder that `pip install --target` put it into
TRACEML_RUN = "run"  # its subfolder for a job


def traceml_version() -> str | None:
    """Return the version of TraceML in the folder that the variable names, or None if there is none."""
    folder = os.environ.get(TRACEML_VARIABLE)
    if not folder:
        return None
    found = importlib.metadata.distributions(name="traceml-ai", path=[folder])
    return next((package.version for package in found), None)


def start(
    tool: str, ranks: int, script: Sequence[str], folder: Path, variables: Mapping[str, str] | None = None
) -> "subprocess.Popen[str]":
    """Start a script and its arguments under a tool, which writes into `folder`. TraceML's script is told so."""
    environment = {**os.environ, "OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo", **(variables or {})}
    place = [f"--nproc-per-node={ranks}", "--master-addr=127.0.0.1", f"--master-port={_free_port()}"]
    command = [sys.executable, "-m", "torch.distributed.run", *place, *script]
    if tool == WATCH:
        study = [f"--output-dir={folder.parent}", f"--study={folder.name}"]
        command = [sys.executable, "-m", "scaling.watch", *study, "--", *command]
    elif tool == TRACEML:
        environment["PYTHONPATH"] = str(Path(os.environ[TRACEML_VARIABLE]).absolute())
        path, *arguments = script
        command = [sys.executable, "-m", "traceml_ai.launcher.cli", "run", path, *place]
        command += ["--aggregator-bind-host=127.0.0.1", f"--aggregator-port={_free_port()}"]
        command += [f"--logs-dir={folder}", f"--run-name={TRACEML_RUN}", "--args", *arguments, TRACEML]
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def outputs_of(jobs: Sequence["subprocess.Popen[str]"], timeout_s: float) -> list[str]:
    """Wait for the jobs, and return what each has printed. If one fails, end the others and raise UsageError."""
    outputs = []
    try:
        for job in jobs:
            output, _ = job.communicate(timeout=timeout_s)
            if job.returncode:
                raise UsageError(f"A job exited with {job.returncode}:\n{output}")
            outputs.append(output)
    finally:
        for job in jobs:
            job.terminate()
    return outputs


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        port: int = server.getsockname()[1]
        return port
