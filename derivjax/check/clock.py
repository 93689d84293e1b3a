"""The time that a check of an operation may take. Work is limited by counting calls; this guards against slow ones,
as of an interpreted kernel or a solver. Outside `running`, no time ever passes."""

import contextlib
import contextvars
import math
import time
from collections.abc import Iterator

# Seconds from the start of the check, after which nothing new of each kind is begun.
_QUICK, _RUN, _DIAGNOSIS, _ANYTHING = 3.0, 15.0, 20.0, 25.0
_LATER_RUN = 8.0  # that a run may take which confirms an edit or a domain

_start: contextvars.ContextVar[tuple[float, float, float] | None] = contextvars.ContextVar("start", default=None)


@contextlib.contextmanager
def running(*, is_limited: bool, pace: float = 1.0) -> Iterator[None]:
    """At a higher `pace`, every limit comes so many times sooner."""
    token = _start.set((time.monotonic(), time.process_time(), pace) if is_limited else None)
    try:
        yield
    finally:
        _start.reset(token)


def elapsed() -> float:
    """The lesser of real time and processor time, so that neither a busy machine nor many threads shorten a check."""
    start = _start.get()
    if start is None:
        return 0.0
    real, processor, pace = start
    return pace * min(time.monotonic() - real, time.process_time() - processor)


def end_of_run() -> float:
    """For one that begins now."""
    if _start.get() is None:
        return math.inf
    return max(_RUN, min(elapsed() + _LATER_RUN, _ANYTHING))


def is_slow() -> bool:
    """Whether the check has taken long enough that costly points should be left out."""
    return elapsed() > _QUICK


def is_late() -> bool:
    """Whether a failure must go without more of a diagnosis."""
    return elapsed() > _DIAGNOSIS


def is_over() -> bool:
    return elapsed() > _ANYTHING
