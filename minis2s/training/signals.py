"""Delay a request to stop, such as Ctrl-C, so that it cannot interrupt an update or a save."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Yield a list, to which each signal's number is added as it arrives."""
    received: list[int] = []
    before = {
        number: signal.signal(number, lambda number, _: received.append(number))
        for number in _stop_signals()
    }
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _stop_signals() -> list[signal.Signals]:
    if threading.current_thread() is not threading.main_thread():
        return []  # only the main thread may handle signals
    signals = [signal.SIGINT, signal.SIGTERM]
    # Open MPI kills its ranks soon after a SIGTERM, but only passes SIGUSR1 on. Windows lacks it,
    # and a program that calls us may have its own use for it.
    if hasattr(signal, "SIGUSR1") and signal.getsignal(signal.SIGUSR1) == signal.SIG_DFL:
        signals.append(signal.SIGUSR1)
    return signals
