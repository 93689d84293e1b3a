"""A line on the standard error stream that shows a long check to be alive."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator

from derivjax.check.display import printable

QUIET_SECONDS = 5.0  # before the first word, and between lines where they cannot be overwritten


@contextlib.contextmanager
def progress(title: str, noun: str = "points") -> Iterator[Callable[[], None]]:
    """Gives a function to call after each point."""
    start, count, width = time.monotonic(), 0, 0
    due = start + QUIET_SECONDS
    in_place = sys.stderr is not None and (sys.stderr.isatty() or "ipykernel" in sys.modules)

    def tick() -> None:
        nonlocal count, due, width
        count, now = count + 1, time.monotonic()
        if now >= due and sys.stderr is not None:
            line = printable(f"{title}: {count} {noun} in {now - start:.0f} s")
            print(line, end="\r" if in_place else "\n", file=sys.stderr, flush=True)
            if in_place:
                due, width = now + 0.2, len(line)
            else:
                due = now + 4 * QUIET_SECONDS

    try:
        yield tick
    finally:
        if width:
            print(" " * width, end="\r", file=sys.stderr, flush=True)
