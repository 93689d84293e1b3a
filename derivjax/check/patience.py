"""Interrupts a call that will not end: an iteration that converges at the example may never do so elsewhere."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from typing import Any


class Patience:
    """A limit on processor time, set by how long the example took. It needs the main thread of a Unix process."""

    def __init__(self, usual: float) -> None:
        self._seconds, self._grace = 100 * usual, 2.0

    def _interrupt(self, *_: Any) -> None:
        self._grace = 0.1  # now that the function is known to hang
        raise TimeoutError("it did not finish")

    @contextlib.contextmanager
    def limit(self) -> Iterator[None]:
        if not hasattr(signal, "SIGVTALRM") or threading.current_thread() is not threading.main_thread():
            yield
            return
        previous = signal.signal(signal.SIGVTALRM, self._interrupt)
        timer = signal.setitimer(signal.ITIMER_VIRTUAL, self._seconds + self._grace)
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, *timer)
            signal.signal(signal.SIGVTALRM, previous)
