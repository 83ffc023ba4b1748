"""Turns Ctrl-C, SIGTERM and a closed terminal into a request to stop, so that children can be ended in order."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from dataclasses import dataclass

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@dataclass
class Stop:
    """Holds the signal that asked this process to stop, once one has come."""

    signal_number: int | None = None

    def requested(self) -> bool:
        """Return whether a signal has asked this process to stop."""
        return self.signal_number is not None


@contextlib.contextmanager
def stop_on_signals() -> Iterator[Stop]:
    """Until the block ends, record Ctrl-C, SIGTERM and SIGHUP in the Stop that is yielded, and do not exit on them."""
    stop = Stop()

    def handle(number: int, frame: object) -> None:
        stop.signal_number = number

    previous_handlers = {number: signal.signal(number, handle) for number in _signals_to_handle()}
    try:
        yield stop
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)


def _signals_to_handle() -> list[signal.Signals]:
    """Return those of Ctrl-C, SIGTERM and SIGHUP that this thread should set a handler for."""
    if threading.current_thread() is not threading.main_thread():  # Only the main thread can set one.
        return []
    # A signal that is ignored stays so, as nohup asks.
    return [number for number in STOP_SIGNALS if signal.getsignal(number) != signal.SIG_IGN]
