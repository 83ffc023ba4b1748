"""A process and all that it started. Ranks have process groups of their own, so a group kill would miss them."""

import contextlib
import time

import psutil

GRACE_S = 5.0  # between SIGTERM and SIGKILL


class ProcessTree:
    def __init__(self, pid: int) -> None:
        self._root = psutil.Process(pid)
        self._members = {self._root}

    def refresh(self) -> None:
        """Add the root's present descendants to the tree, while the line of descent still leads to them."""
        with contextlib.suppress(psutil.Error):
            self._members.update(self._root.children(recursive=True))

    def end(self) -> None:
        """End every process of the tree: with SIGTERM, and with SIGKILL for any that outlives the grace period."""
        self.refresh()
        for send in (psutil.Process.terminate, psutil.Process.kill):
            for member in self._alive():
                with contextlib.suppress(psutil.Error):
                    send(member)  # psutil checks that the id still belongs to the same process
            deadline = time.monotonic() + GRACE_S
            while self._alive() and time.monotonic() < deadline:
                time.sleep(0.05)

    def _alive(self) -> list[psutil.Process]:
        """Return the processes of the tree that are still running, without zombies."""
        alive = []
        for member in self._members:
            with contextlib.suppress(psutil.Error):
                if member.is_running() and member.status() != psutil.STATUS_ZOMBIE:
                    alive.append(member)
        return alive
