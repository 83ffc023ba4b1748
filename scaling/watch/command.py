"""Running the user's command as if we were not there: with our files, our signals, and its exit code for ours."""

import contextlib
import os
import resource
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence

PASSED_ON = (
    *(signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM),
    *(signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM, signal.SIGXCPU),
)
SPREAD_S = 0.2  # A signal to a whole job reaches each of its processes within this time.


def run_to_its_end(command: Sequence[str], environment: Mapping[str, str]) -> int:
    """Run a command, and return its exit code, or minus the number of the signal that ended it.

    It gets each signal once. Ctrl-C and a scheduler signal all processes of a job, and a second SIGTERM may cut its
    last checkpoint short. So a signal is passed on only if it has not also reached an idle process beside the command.
    """
    received: list[int] = []
    for number in PASSED_ON:
        if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup, which the command then inherits
            signal.signal(number, lambda number, frame: received.append(number))
    # Its files stay open, since mpiexec and srun hand a rank its connection as one.
    job = subprocess.Popen(command, env=environment, close_fds=False)
    wakeup = _Wakeup()
    bystander = _start_bystander()
    while job.poll() is None:
        if not received:
            wakeup.wait()
            continue
        time.sleep(SPREAD_S)
        numbers = list(dict.fromkeys(received))
        received.clear()
        had_reached_all = bystander is not None and bystander.poll() is not None
        _end(bystander)
        bystander = _start_bystander()
        if not had_reached_all:
            for pending in numbers:
                job.send_signal(pending)
    _end(bystander)
    return job.returncode


def exit_as(exit_code: int) -> int:
    """Return a command's exit code as ours. If a signal ended the command, end this process with the same signal."""
    if exit_code >= 0:
        return exit_code
    number = -exit_code
    sys.stderr.flush()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # Our core would overwrite the job's.
    with contextlib.suppress(OSError, ValueError):  # SIGKILL has no handler to reset.
        signal.signal(number, signal.SIG_DFL)
    os.kill(os.getpid(), number)
    return 128 + number


class _Wakeup:
    """Waits without polling until a signal arrives or a child process ends."""

    def __init__(self) -> None:
        self._reading, writing = os.pipe()
        os.set_blocking(writing, False)
        signal.signal(signal.SIGCHLD, lambda number, frame: None)
        signal.set_wakeup_fd(writing, warn_on_full_buffer=False)

    def wait(self) -> None:
        os.read(self._reading, 1024)


def _start_bystander() -> "subprocess.Popen[bytes] | None":
    """Start a process that any of the signals ends, and that else lives as long as we do. None if that fails."""
    try:
        bystander = subprocess.Popen(
            ["cat"], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
    except OSError:
        return None
    with contextlib.suppress(AttributeError, OSError):  # Only Linux can do this.
        resource.prlimit(bystander.pid, resource.RLIMIT_CORE, (0, 0))
    return bystander


def _end(bystander: "subprocess.Popen[bytes] | None") -> None:
    if bystander:
        bystander.kill()
        bystander.communicate()
