"""One launch on this machine: start torchrun, watch the ranks, and leave none of them running."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable

from scaling.launchers.family import Family
from scaling.launchers.outcome import judge, read_reports
from scaling.study.result import Result
from scaling.study.spec import Spec
from scaling.study.store import RunFiles

POLL_S = 0.25


def launch(files: RunFiles, spec: Spec, stopped: Callable[[], bool], on_progress: Callable[[int], None]) -> Result:
    """`on_progress` is given the steps that every rank has finished."""
    with files.log.open("ab") as log:
        process = subprocess.Popen(
            torchrun_command(files, spec),
            env=rank_environment(spec),
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=subprocess.STDOUT,
            start_new_session=True,  # Ctrl-C comes to us alone, and we end the ranks
        )
    family = Family(process.pid)
    try:
        cut_short = _watch(process, family, files, spec, stopped, on_progress)
    finally:
        family.end()
        process.wait()
    return judge(files, spec, process.returncode, cut_short)


def torchrun_command(files: RunFiles, spec: Spec) -> list[str]:
    return [
        *(sys.executable, "-m", "torch.distributed.run"),  # torchrun, of this environment whatever PATH says
        *("--nnodes=1", f"--nproc-per-node={spec.gpus}", "--max-restarts=0"),
        # Port 0 is any free one, so two studies can share a node. Loopback works whatever the host's name resolves to.
        *("--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", f"--rdzv-id={spec.run_id}", "--local-addr=127.0.0.1"),
        *("-m", "scaling.worker", str(files.folder)),
    ]


def rank_environment(spec: Spec) -> dict[str, str]:
    environment = dict(os.environ, SCALING_LAUNCHER_PID=str(os.getpid()))
    # torchrun limits threads only for two ranks or more, which would give the baseline more than the rest.
    for name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        environment[name] = str(spec.threads)
    if loopback := {"lo", "lo0"}.intersection(name for _, name in socket.if_nameindex()):
        environment.setdefault("GLOO_SOCKET_IFNAME", min(loopback))
    return environment


def _watch(
    process: subprocess.Popen[bytes],
    family: Family,
    files: RunFiles,
    spec: Spec,
    stopped: Callable[[], bool],
    on_progress: Callable[[int], None],
) -> Result | None:
    """Waits for torchrun to exit, or returns the reason to end it."""
    steps_done, last_progress = 0, time.monotonic()
    while process.poll() is None:
        time.sleep(POLL_S)
        if stopped():
            return Result("interrupted", f"stopped by a signal after {steps_done} steps", time.time())
        if steps_done == 0:  # by then the ranks and their loaders exist; later, the scan would disturb the timing
            family.refresh()
        reports = read_reports(files, spec)
        slowest = min(report.steps_done for report in reports) if len(reports) == spec.gpus else 0
        if slowest > steps_done:
            steps_done, last_progress = slowest, time.monotonic()
        on_progress(steps_done)
        key, limit_s = ("timeout_s", spec.timeout_s) if steps_done else ("startup_timeout_s", spec.startup_timeout_s)
        if time.monotonic() - last_progress > limit_s:
            reason = f"step {steps_done + 1} did not finish within {limit_s:g} s. If it is only slow, raise {key}."
            return Result("timeout", reason, time.time())
    return None
