"""Interrupts a call that will not end: an iteration that converges at the example may never do so elsewhere.

A second thread raises an exception in the one that runs the check. That works on any thread and system, between any two
steps of Python code.
"""

import contextlib
import contextvars
import ctypes
import threading
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

Result = TypeVar("Result")

_POLL = 0.02  # seconds

# The thread that has handed a check to this one, and does nothing until it ends.
waiting_thread: contextvars.ContextVar[int | None] = contextvars.ContextVar("waiting_thread", default=None)


class _Overdue(BaseException):
    """Not an `Exception`, so that the user's handlers let it through."""


class _Interrupted(BaseException):
    """Ends a whole check."""


def _raise_in(thread: threading.Thread, error: type[BaseException]) -> None:
    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread.ident or 0), ctypes.py_object(error))


def interrupt(thread: threading.Thread) -> None:
    """At its next step of Python code."""
    _raise_in(thread, _Interrupted)


class _Watchdog:
    def __init__(self) -> None:
        self.deadline: float | None = None
        self.done, self._lock, self._thread = threading.Event(), threading.Lock(), threading.current_thread()

    def watch(self) -> None:
        while not self.done.wait(_POLL):
            with self._lock:
                if self.deadline is not None and time.monotonic() > self.deadline:
                    self.deadline = time.monotonic() + 1  # again, in case the first is swallowed
                    _raise_in(self._thread, _Overdue)

    def rest(self) -> None:
        with self._lock:
            self.deadline = None


_current: contextvars.ContextVar[_Watchdog | None] = contextvars.ContextVar("watchdog", default=None)


@contextlib.contextmanager
def watchdog() -> Iterator[None]:
    """The scope in which a `Timeout` works."""
    dog = _Watchdog()
    thread, token = threading.Thread(target=dog.watch, name="derivjax watchdog", daemon=True), _current.set(dog)
    thread.start()
    try:
        yield
    finally:
        _current.reset(token)
        dog.done.set()
        thread.join()


class Timeout:
    """A limit on the calls of one function, set by how long it took at the example."""

    def __init__(self, usual: float) -> None:
        self._usual, self._seconds = usual, 2 + 100 * usual

    def call(self, function: Callable[[], Result]) -> Result:
        dog = _current.get()
        if dog is None:
            return function()
        try:
            try:
                dog.deadline = time.monotonic() + self._seconds
                return function()
            finally:
                dog.rest()
        except _Overdue:
            dog.rest()
            self._seconds = 0.05 + 20 * self._usual  # now that the function is known to hang
            raise TimeoutError("it did not finish") from None
