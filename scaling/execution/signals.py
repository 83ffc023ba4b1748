"""Turns Ctrl-C, SIGTERM and a closed terminal into a request to stop, so that children can be ended in order."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from dataclasses import dataclass


@dataclass
class Stop:
    """Holds the signal that asked this process to stop, once one has come."""

    signal_number: int | None = None

    def requested(self) -> bool:
        return self.signal_number is not None


@contextlib.contextmanager
def stop_on_signals() -> Iterator[Stop]:
    """Yield a Stop that notes Ctrl-C, SIGTERM and SIGHUP in place of their usual handlers, until the block ends."""
    stop = Stop()

    def handle(number: int, frame: object) -> None:
        stop.signal_number = number

    # A signal that is ignored stays so, as nohup asks.
    numbers = [n for n in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP) if signal.getsignal(n) != signal.SIG_IGN]
    if threading.current_thread() is not threading.main_thread():  # which alone can take a signal
        numbers = []
    previous = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield stop
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
