"""Gives up on a check that does not end, even if it is stuck in compiled code."""

import concurrent.futures
import contextvars
import threading
from collections.abc import Callable
from typing import TypeVar

from derivjax.check.frontends.timeout import interrupt, waiting_thread

Result = TypeVar("Result")

_TO_UNWIND = 2.0  # seconds that an interrupted check gets to put back what it has changed


def within(seconds: float, work: Callable[[], Result]) -> Result:
    """Does the work on a thread of its own. Raises TimeoutError, and leaves the thread behind if it will not stop."""
    future: concurrent.futures.Future[Result] = concurrent.futures.Future()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)
        except BaseException as error:  # such as `sys.exit` or `pytest.skip` in the user's code
            future.set_exception(RuntimeError(f"{type(error).__name__}: {error}"))

    context = contextvars.copy_context()
    context.run(waiting_thread.set, threading.get_ident())
    thread = threading.Thread(target=context.run, args=(run,), name="derivjax check", daemon=True)
    thread.start()
    try:
        if not concurrent.futures.wait([future], seconds).done:
            raise TimeoutError(f"it did not finish in {seconds:g} seconds")
    finally:
        if not future.done():
            interrupt(thread)
        thread.join(_TO_UNWIND)
    return future.result()
