"""Running the user's command as if we were not there: with our files, our signals, and its exit code for ours."""

import contextlib
import ctypes
import errno
import os
import resource
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence

# These end no process, cannot be caught, or would tell of a fault in this process.
NOT_PASSED_ON = (
    *(signal.SIGCHLD, signal.SIGCONT, signal.SIGURG, signal.SIGWINCH, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU),
    *(signal.SIGKILL, signal.SIGSTOP),
    *(signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGSEGV, signal.SIGSYS, signal.SIGTRAP),
)
SPREAD_S = 0.2  # A signal to a whole job reaches each of its processes within this time.
BYSTANDER_END_S = 5.0
PR_SET_PDEATHSIG = 1  # of Linux's prctl


def run_to_its_end(command: Sequence[str], environment: Mapping[str, str]) -> int:
    """Run a command, and return its exit code, or minus the number of the signal that ended it.

    It gets each signal once. Ctrl-C and a scheduler signal all processes of a job, and a second SIGTERM may cut its
    last checkpoint short. So a signal is passed on only if it has not also reached an idle process beside the command.
    """
    received: list[int] = []
    for number in signal.valid_signals().difference(NOT_PASSED_ON):
        if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup, which the command then inherits
            signal.signal(number, lambda number, frame: received.append(number))
    wakeup = _Wakeup()
    job = _start(command, environment)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGCHLD])  # Our parent may have blocked it.
    bystanders = _Bystanders()
    while job.poll() is None:
        if not received and not bystanders.has_lost_one():
            wakeup.wait()
            continue
        time.sleep(SPREAD_S)
        earlier_bystanders = bystanders
        bystanders = _Bystanders()
        numbers = received.copy()
        del received[: len(numbers)]
        has_reached_job = earlier_bystanders.end(beside=job) in numbers
        if not has_reached_job:
            for pending in dict.fromkeys(numbers):
                with contextlib.suppress(PermissionError):  # as under sudo
                    job.send_signal(pending)
    bystanders.end(beside=job)
    return job.returncode


def _start(command: Sequence[str], environment: Mapping[str, str]) -> "subprocess.Popen[bytes]":
    """Start a command as a shell would. On Linux, a SIGKILL that ends this process also ends the command."""
    prctl = getattr(ctypes.CDLL(None), "prctl", None)

    def end_with_parent() -> None:
        if prctl:
            prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))

    def start(words: Sequence[str]) -> "subprocess.Popen[bytes]":
        # Its files stay open, since mpiexec and srun hand a rank its connection as one.
        return subprocess.Popen(words, env=environment, close_fds=False, preexec_fn=end_with_parent)

    try:
        return start(command)
    except OSError as error:
        lacks_shebang = error.errno == errno.ENOEXEC
        if not lacks_shebang:
            raise
    return start([shutil.which("bash") or "/bin/sh", shutil.which(command[0]) or command[0], *command[1:]])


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


class _Bystanders:
    """Two idle processes that any of the signals ends, and that else live as long as we do.

    One is in our process group, and one is outside it. A command such as `timeout` leaves our group, and is then
    reached by a scheduler's signal but not by Ctrl-C.
    """

    def __init__(self) -> None:
        self._inside = _start_bystander(in_our_group=True)
        self._outside = _start_bystander(in_our_group=False)

    def has_lost_one(self) -> bool:
        """Return whether a signal has ended either of them."""
        exit_codes = [bystander.poll() for bystander in (self._inside, self._outside) if bystander]
        return any(exit_code and exit_code < 0 for exit_code in exit_codes)

    def end(self, beside: "subprocess.Popen[bytes]") -> int | None:
        """End both. Return the signal that had reached the one that is placed as that process is, or None."""
        signal_inside = _end(self._inside)
        signal_outside = _end(self._outside)
        with contextlib.suppress(OSError):  # It has ended.
            if os.getpgid(beside.pid) != os.getpgrp():
                return signal_outside
        return signal_inside


def _start_bystander(*, in_our_group: bool) -> "subprocess.Popen[bytes] | None":
    """Start a process that waits for the end of its input. Return None if that fails."""
    try:
        bystander = subprocess.Popen(
            [shutil.which("cat") or "/bin/cat"],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=not in_our_group,
        )
    except OSError:
        return None
    with contextlib.suppress(AttributeError, OSError):  # Only Linux can do this.
        resource.prlimit(bystander.pid, resource.RLIMIT_CORE, (0, 0))
    return bystander


def _end(bystander: "subprocess.Popen[bytes] | None") -> int | None:
    """End a bystander, and return the signal that had reached it, or None.

    It is ended by closing its input. On a busy machine it may not yet have acted on its signal, and does so first.
    """
    if not bystander:
        return None
    try:
        bystander.communicate(timeout=BYSTANDER_END_S)
    except subprocess.TimeoutExpired:  # It has been suspended.
        bystander.kill()
        bystander.wait()
    return -bystander.returncode if bystander.returncode < 0 else None
