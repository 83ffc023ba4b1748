"""A process and all that it started. Ranks have process groups of their own, so a group kill would miss them."""

import contextlib
import signal
import time

import psutil

GRACE_S = 5.0  # between SIGTERM and SIGKILL
POLL_S = 0.05


class ProcessTree:
    """A process and its descendants, which are remembered so that all can be ended even after the root has exited."""

    def __init__(self, pid: int) -> None:
        self._root = psutil.Process(pid)
        self._members = {self._root}

    def refresh(self) -> None:
        """Remember the root's present descendants. Once a process's parent has exited, it can no longer be found."""
        with contextlib.suppress(psutil.Error):
            self._members.update(self._root.children(recursive=True))

    def end(self) -> None:
        """End every process of the tree: with SIGTERM, and with SIGKILL for any that outlives the grace period."""
        self.refresh()
        self._signal_and_wait(signal.SIGTERM)
        self._signal_and_wait(signal.SIGKILL)

    def _signal_and_wait(self, signal_number: signal.Signals) -> None:
        """Send a signal to each living process of the tree, and wait up to `GRACE_S` for all of them to exit."""
        for member in self._alive():
            with contextlib.suppress(psutil.Error):
                member.send_signal(signal_number)  # psutil checks that the id still belongs to the same process.
        deadline = time.monotonic() + GRACE_S
        while self._alive() and time.monotonic() < deadline:
            time.sleep(POLL_S)

    def _alive(self) -> list[psutil.Process]:
        """Return the processes of the tree that are still running, without zombies."""
        alive = []
        for member in self._members:
            with contextlib.suppress(psutil.Error):
                if member.is_running() and member.status() != psutil.STATUS_ZOMBIE:
                    alive.append(member)
        return alive
